"""A test file's tests as fixtures."""

import inspect
import sys
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import pytest

from baselinekit.authoring.case import Case
from baselinekit.authoring.fixtures import Fixture
from baselinekit.authoring.named import Named
from baselinekit.model.dependencies import PYTEST_CONFIGS, PYTEST_MODULES
from baselinekit.model.keys import Key
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.worker import devices
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import NothingToKeep
from baselinekit.worker.process import JobProcess
from baselinekit.worker.suites import naming
from baselinekit.worker.suites.finding import WayToFile
from baselinekit.worker.suites.kept.keeper import Keeper
from baselinekit.worker.suites.named import names_its_outputs
from baselinekit.worker.suites.seeding import seed_global_generators, seeded
from baselinekit.worker.suites.session import PytestSession


class Suite:
    """It begins with what the job's file has in common with all that are below the same conftest.py and settings."""

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context = context
        self._process = process
        self._keeper = Keeper(context, process)
        seed_global_generators(context, process.places)
        devices.hide_accelerators(context, process.assignment.platform.device)
        _note_what_pytest_looks_for(WayToFile(process).anchor, process.assignment.checkout.root)
        self.session = PytestSession(context, process)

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
        self._context.roots_of_state += [item.callspec.params for item in items if hasattr(item, "callspec")]
        self._context.roots_of_state += filter(
            inspect.ismodule, self.session.config.pluginmanager.get_plugins()
        )
        with tracer.paused():
            chosen = checkout.chosen_tests(file)
        by_fixture: dict[str, dict[Key, pytest.Function]] = defaultdict(dict)
        for platform in checkout.config.test_platforms:
            keys = naming.keys_of(items, file.removeprefix(checkout.prefix), str(checkout.root), platform)
            for key, item in zip(keys, items, strict=True):
                if any(
                    not name or f"{naming.name_in_file(item)}::".startswith(f"{name}::") for name in chosen
                ):
                    by_fixture[key.fixture][key] = item
        return [self._fixture(name, tests, str(checkout.root / file)) for name, tests in by_fixture.items()]

    def _fixture(self, name: str, items: dict[Key, pytest.Function], path: str) -> Fixture:
        given = Named()
        first = next(iter(items.values()))
        names_outputs = names_its_outputs(first)
        platforms = self._process.assignment.config.test_platforms
        variants = dict.fromkeys(key.variant for key in items)
        return Fixture(
            name,
            partial(self._run, items, given),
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

    def _run(self, items: dict[Key, pytest.Function], given: Named, case: Case) -> object:
        item = items[Key(case.key)]
        given.outputs, given.tolerance = {}, {}
        self._context.named_outputs = given
        with seeded(case.device):
            if names_its_outputs(item):
                self._run_to_its_end(item, nullcontext())
                outputs = given.outputs
            else:
                self._run_to_its_end(item, self._keeper.watching(item.function))
                outputs, case.precision = self._keeper.outputs()
        if not outputs:
            raise NothingToKeep
        return outputs

    def _run_to_its_end(self, item: pytest.Function, watching: AbstractContextManager[object]) -> None:
        with watching:
            self.session.run(item)
        if not self._context.ignores_failed_tests:
            self.session.reports.raise_failure()
        self._context.has_failed_as_a_test = self.session.reports.has_failure
        self.session.reports.raise_skip()


def _note_what_pytest_looks_for(file: Path, root: Path) -> None:
    for folder in file.relative_to(root).parents:
        for name in (*PYTEST_MODULES, *PYTEST_CONFIGS):
            tracer.note_path(Event.PROBED, root / folder / name)
