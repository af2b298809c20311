"""pytest inside a job's process: collecting one file, and running one of its tests as a fixture."""

import os
import sys
from collections import defaultdict
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

from baselinekit.authoring.case import Case
from baselinekit.authoring.declare import Fixture
from baselinekit.compare import sketches
from baselinekit.errors import BaselineError
from baselinekit.model.keys import Key
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import NothingToKeep, Skipped
from baselinekit.worker.process import JobProcess
from baselinekit.worker.tests import joining, named, naming
from baselinekit.worker.tests.keeping import Keeper
from baselinekit.worker.tests.named import Named
from baselinekit.worker.tests.seeding import seed_global_generators, seeded

try:
    import pytest
    from _pytest.config import _prepareconfig
except ImportError:
    raise BaselineError(
        "the config names tests, which need pytest. Install it in this environment."
    ) from None

BUDGET = 12_000
"""Bytes for the object of an unedited test."""
# Plain asserts leave the loading of test files to us, and capturing would hold files open, which rules forking out.
_ARGUMENTS = ("--assert=plain", "--capture=no", "-p", "no:faulthandler")
_OF_OTHER_PLUGINS = {
    "baselines": False,
    "no_cov": True,
    "cov_source": [],
    "dist": "no",
    "forked": False,
    "testmon": False,
    "reruns": 0,
    "randomly_seed": 0,
    "lf": False,
    "stepwise": False,
    "doctestmodules": False,
    "usepdb": False,
    "xmlpath": None,
    "htmlpath": None,
}
"""What a project's `addopts` may ask for, and a key's process must not do."""
_FOUND_BY_PYTEST = ("conftest.py", "__init__.py", "pytest.ini")


class _Plugin:
    def __init__(self) -> None:
        self.reports: list[Any] = []
        self.errors: list[BaseException] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        _override(early_config.known_args_namespace)
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.reports.append(report)

    def pytest_exception_interact(self, call: Any) -> None:
        if call.excinfo:
            self.errors.append(call.excinfo.value)

    def raise_failure(self) -> None:
        for error in self.errors:
            raise (error.__cause__ or error) if isinstance(error, pytest.Collector.CollectError) else error
        for report in self.reports:
            if report.failed:
                raise BaselineError(f"it failed: {report.longreprtext.strip()[-300:]}")

    def raise_skip(self) -> None:
        for report in self.reports:
            if report.skipped and hasattr(report, "wasxfail"):
                raise Skipped("pytest expects it to fail")
            if report.skipped and not hasattr(report, "context"):  # A subtest's has one.
                raise Skipped(f"pytest skipped it: {report.longrepr[2].removeprefix('Skipped: ')}")


def _override(options: object) -> None:
    vars(options).update({name: value for name, value in _OF_OTHER_PLUGINS.items() if name in vars(options)})


class Suite:
    def __init__(self, context: KeyContext, process: JobProcess, folder: str) -> None:
        self._context = context
        self._process = process
        self._plugin = _Plugin()
        self._keeper = Keeper()
        self._keeper.install(context)
        seed_global_generators(context, process.places)
        root = process.assignment.checkout.root
        for above in (Path(folder), *Path(folder).parents):
            for name in _FOUND_BY_PYTEST:
                tracer.note_path(Event.PROBED, root / above / name)
        self._config = _configure(
            root / process.assignment.job.file, self._plugin, process.assignment.scratch
        )
        self._session = pytest.Session.from_config(self._config)
        self._config.hook.pytest_sessionstart(session=self._session)
        if (
            self._config.getoption("importmode") == "prepend"
        ):  # As pytest is about to, so that imports can go first.
            base = next(
                each for each in (root / folder / "_").parents if not (each / "__init__.py").is_file()
            )
            sys.path.insert(0, str(base))

    def collect(self, file: str) -> list[Fixture]:
        checkout = self._process.assignment.checkout
        try:
            found = self._session.perform_collect([str(checkout.root / file)])
        except pytest.UsageError:  # It says only that nothing was found.
            found = []
        self._plugin.raise_failure()
        items = [item for item in found if isinstance(item, pytest.Function)]
        if not items:
            self._plugin.raise_skip()
        self._plugin.reports.clear()
        keys = naming.keys_of(items, file.removeprefix(checkout.prefix), str(checkout.root))
        chosen = checkout.chosen_tests(file)
        by_fixture: dict[str, dict[Key, pytest.Function]] = defaultdict(dict)
        for key, item in zip(keys, items, strict=True):
            if any(not name or f"{naming.name_in_file(item)}::".startswith(f"{name}::") for name in chosen):
                by_fixture[key.fixture][key] = item
        return [self._fixture(name, tests, str(checkout.root / file)) for name, tests in by_fixture.items()]

    def _fixture(self, name: str, items: dict[Key, pytest.Function], path: str) -> Fixture:
        first = next(iter(items.values()))
        given = Named()
        names_outputs = _uses_our_fixture(first)
        return Fixture(
            name,
            partial(self._run, items, given),
            path,
            variants={key.variant: {} for key in items},
            tolerance=lambda _: given.tolerance,
            allow_infinity=True,
            deterministic=False,
            budget=sketches.BUDGET if names_outputs else BUDGET,
            is_test=True,
            is_unedited_test=not names_outputs,
        )

    def _run(self, items: dict[Key, pytest.Function], given: Named, case: Case) -> object:
        item, assignment, keeper = items[Key(case.key)], self._process.assignment, self._keeper
        os.environ["PYTEST_DEBUG_TEMPROOT"] = assignment.scratch
        self._context.named_outputs = given
        with (
            seeded(),
            keeper.watching(not _uses_our_fixture(item)),
        ):
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        if not self._context.ignores_failed_tests:
            self._plugin.raise_failure()
        self._plugin.raise_skip()
        if _uses_our_fixture(item):
            outputs = given.outputs
        elif keeper.error:
            raise keeper.error
        else:
            case.precision, outputs = (
                keeper.precision,
                joining.outputs_of(
                    keeper.calls, keeper.backward_passes, whole=self._context.keeps_outputs_whole
                ),
            )
        if not outputs:
            raise NothingToKeep
        return outputs


def _configure(file: Path, plugin: _Plugin, scratch: str) -> pytest.Config:
    """`pytest.main` would not return between collecting and running. Only the file's folder matters yet."""
    try:
        config = _prepareconfig([str(file), *_ARGUMENTS, "-o", f"cache_dir={scratch}/cache"], [plugin])
    except pytest.UsageError as error:
        raise BaselineError(f"pytest cannot start: {error}") from None
    except Exception as error:
        raise getattr(error, "cause", error) from None  # That of a conftest.py.
    _override(config.option)
    if not config.pluginmanager.is_registered(sys.modules.get(named.PLUGIN, named)):
        config.pluginmanager.import_plugin(named.PLUGIN)
    config._do_configure()
    return config


def _definitions(item: pytest.Function) -> dict[str, Any]:
    """The function of each pytest fixture that it uses."""
    return {name: each[-1].func for name, each in item._fixtureinfo.name2fixturedefs.items()}


def _uses_our_fixture(item: pytest.Function) -> bool:
    return getattr(_definitions(item).get(named.FIXTURE), "__module__", "") == named.PLUGIN
