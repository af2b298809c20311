"""A test file's tests as fixtures."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import pytest

from baselinekit.authoring.case import Case
from baselinekit.authoring.fixtures import Fixture
from baselinekit.authoring.named import Named
from baselinekit.model.dependencies import PYTEST_CONFIGS, PYTEST_MODULES
from baselinekit.model.keys import Key
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.tracing.patching import Patches
from baselinekit.worker import devices
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import NothingToKeep
from baselinekit.worker.process import JobProcess
from baselinekit.worker.suites import bytecode, naming
from baselinekit.worker.suites.finding import WayToFile
from baselinekit.worker.suites.kept import inherited, rewriting
from baselinekit.worker.suites.kept.keeper import Keeper
from baselinekit.worker.suites.kept.sites import HOOKS
from baselinekit.worker.suites.named import names_its_outputs
from baselinekit.worker.suites.seeding import GlobalGenerators, make_hypothesis_repeat, seeded, seeded_by_name
from baselinekit.worker.suites.session import PytestSession


class Suite:
    """A pytest plugin. It begins with what all files below the same conftest.py and settings have in common."""

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context = context
        self._process = process
        context.runs_pytest = True
        self._keeper = Keeper(context, process)
        self._generators = GlobalGenerators(context, process.places)
        devices.hide_accelerators(context, process.assignment.platform.device)
        context.when_imported(
            "doctest", lambda doctest: context.replace(doctest, "compile", _compile_example)
        )
        context.when_imported("hypothesis", make_hypothesis_repeat)
        _note_what_pytest_looks_for(WayToFile(process).anchor, process.assignment.checkout.root)
        self.session = PytestSession(context, process)
        self.session.config.pluginmanager.register(self)
        self._items: dict[Key, pytest.Item] = {}
        """In pytest's order."""
        self.following: Key | None = None
        """The test that is to run after the current one."""
        self._watching = ExitStack()
        self._kept: tuple[dict[str, object], str] | Exception | None = None

    def keys_on(self, platform: str) -> list[Key]:
        return [key for key in self._items if key.platform == platform]

    def enter_folder(self) -> None:
        root, file = self._process.assignment.checkout.root, WayToFile(self._process).file
        _note_what_pytest_looks_for(file, root)
        if self.session.config.getoption("importmode") == "prepend":
            # As pytest is about to, so that imports can go first.
            base = next(each for each in file.parents if not (each / "__init__.py").is_file())
            sys.path.insert(0, str(base))

    def collect(self, file: str) -> list[Fixture]:
        checkout = self._process.assignment.checkout
        items = self.session.collect()
        with tracer.paused():
            chosen = checkout.chosen_tests(file)
            self._watch_what_pytest_has_loaded([item for item in items if isinstance(item, pytest.Function)])
        by_fixture: dict[str, dict[Key, pytest.Item]] = defaultdict(dict)
        for platform in checkout.config.test_platforms:
            keys = naming.keys_of(items, file.removeprefix(checkout.prefix), str(checkout.root), platform)
            for key, item in zip(keys, items, strict=True):
                if any(
                    not name or f"{naming.name_in_file(item)}::".startswith(f"{name}::") for name in chosen
                ):
                    by_fixture[key.fixture][key] = self._items[key] = item
        return [self._fixture(name, tests, str(checkout.root / file)) for name, tests in by_fixture.items()]

    def _watch_what_pytest_has_loaded(self, items: Sequence[pytest.Function]) -> None:
        names = {getattr(inspect.unwrap(item.function), "__module__", "") for item in items}
        names |= {base.__module__ for kind in {item.cls for item in items} if kind for base in kind.__mro__}
        plugins = filter(inspect.ismodule, self.session.config.pluginmanager.get_plugins())
        for module in {*map(sys.modules.get, names), *plugins}:
            file = getattr(module, "__file__", None) or ""
            is_projects = file.endswith(".py") and self._process.places.in_repository(file)
            if module and is_projects and HOOKS not in vars(module):
                source = Path(file).read_bytes()
                inherited.watch(module, bytecode.code_of(self._process, source, file, is_watched=True))

    def _fixture(self, name: str, items: dict[Key, pytest.Item], path: str) -> Fixture:
        given = Named()
        first = next(iter(items.values()))
        names_outputs = names_its_outputs(first)
        platforms = self._process.assignment.config.test_platforms
        variants = dict.fromkeys(key.variant for key in items)
        return Fixture(
            name,
            partial(self._run, given),
            path,
            platforms=platforms,
            variants={variant: {} for variant in variants},
            # A long id is cut to what the platform's name leaves room for.
            exclude={
                platform: [each for each in variants if Key.of(platform, name, each) not in items]
                for platform in platforms
            },
            tolerance=lambda _: given.tolerance,
            allow_infinity=True,
            deterministic=False,
            is_test=True,
            is_unedited_test=not names_outputs,
        )

    def _run(self, given: Named, case: Case) -> object:
        item, context = self._items[Key(case.key)], self._context
        given.outputs, given.tolerance = {}, {}
        context.named_outputs, self._kept = given, None
        self._generators.rewind()
        with seeded(case.device), self._watching:
            if not (names_its_outputs(item) or context.is_recording_calls):
                self._watching.enter_context(self._keeping(item))
            self.session.run(item, self._items[self.following] if self.following else None)
        if not context.ignores_failed_tests:
            self.session.reports.raise_failure()
        context.has_failed_as_a_test = self.session.reports.has_failure
        self.session.reports.raise_skip()
        if self._kept and (running := tracer.current()):
            running.see_no_more_calls()
        if isinstance(self._kept, Exception):
            raise self._kept
        outputs, case.precision = self._kept or (given.outputs, case.precision)
        self._kept = None
        if not outputs:
            self.session.reports.raise_failure()
            raise NothingToKeep
        return outputs

    @contextmanager
    def _keeping(self, item: pytest.Item) -> Iterator[None]:
        with self._keeper.watching(item.callspec.params if hasattr(item, "callspec") else {}):
            yield
        try:
            self._kept = self._keeper.outputs(getattr(item, "fixturenames", ()))
        except Exception as error:  # pytest would take it for a failure of the test.
            self._kept = error

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        """The outputs are taken before it, since what it undoes depends on which test comes next."""
        self._watching.close()
        yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        with Patches() as patches, seeded_by_name(fixturedef.argname):
            for forget_later in self._context.before_shared_work:
                forget_later(patches)
            if not self._context.is_recording_calls:
                patches.enter_context(self._keeper.watching_shared_fixture(fixturedef.argname))
            return (yield)


def _compile_example(source: str, name: str, mode: str, flags: int, *_: object) -> CodeType:
    return rewriting.compile_watched(source, name, mode, flags)


def _note_what_pytest_looks_for(file: Path, root: Path) -> None:
    for folder in file.relative_to(root).parents:
        for name in (*PYTEST_MODULES, *PYTEST_CONFIGS):
            tracer.note_path(Event.PROBED, root / folder / name)
