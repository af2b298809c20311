"""Following a job's route up to its fixtures, and pausing wherever other jobs could go on from."""

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from baselinekit.authoring.declare import Fixture
from baselinekit.errors import BaselineError
from baselinekit.model.keys import Key
from baselinekit.model.routes import Position, Step, StepKind
from baselinekit.tracing import tracer
from baselinekit.worker.context import KeyContext
from baselinekit.worker.loading import importing
from baselinekit.worker.loading.early_imports import EarlyImports
from baselinekit.worker.process import JobProcess
from baselinekit.worker.sources import package_of

if TYPE_CHECKING:
    from baselinekit.worker.tests.collecting import Suite

WORTH_A_PAUSE = 0.02
"""Seconds of work. A pause costs about as much."""
WORTH_A_TEMPLATE_OF_ITS_OWN = 0.1
"""For early imports, of which a route may have dozens."""


class Loader:
    def __init__(
        self,
        context: KeyContext,
        process: JobProcess,
        early_imports: EarlyImports,
        begin: Callable[[], object],
    ) -> None:
        self._context = context
        self._process = process
        self._early_imports = early_imports
        self._begin = begin
        self._suite: Suite | None = None
        self._fixtures: dict[str, Fixture] = {}

    def load(self) -> list[Fixture]:
        process, done = self._process, 0
        fixtures: list[Fixture] = []
        gc.disable()  # Imports make many objects, and hardly any garbage.
        while done < len(process.assignment.route):
            done += 1
            steps = process.assignment.route[:done]
            process.position = Position(steps, is_within_step=True)
            fixtures += self._take(steps[-1])
            self._fixtures = {each.name: each for each in fixtures}
            self._arrive(Position(steps))
        gc.freeze()
        gc.enable()
        return fixtures

    def fixture_of(self, key: Key) -> Fixture:
        fixture = self._fixtures.get(key.fixture)
        if fixture is None or key not in fixture.keys:
            raise BaselineError(
                f"{self._process.assignment.job.file} did not declare this key on a second import. "
                "Declare the same keys each time."
            )
        return fixture

    def _arrive(self, position: Position) -> None:
        process = self._process
        process.position = position
        is_early_import = position.steps[-1].kind is StepKind.PRELOAD
        if process.seconds_since_pause() > (
            WORTH_A_TEMPLATE_OF_ITS_OWN if is_early_import else WORTH_A_PAUSE
        ):
            process.pause()
        process.report_progress()

    def _take(self, step: Step) -> list[Fixture]:
        if step.kind is StepKind.PRELOAD:
            self._early_imports.bring_forward(step.subject)
        elif step.kind is StepKind.BEGIN:
            self._early_imports.watch_project()
            self._begin()
        elif step.kind is StepKind.START_PYTEST:
            from baselinekit.worker.tests.collecting import Suite

            self._suite = Suite(self._context, self._process)
        elif step.kind is StepKind.ENTER_FOLDER:
            assert self._suite
            self._suite.enter_folder()
        elif step.kind is StepKind.IMPORT:
            if not self._suite or self._suite.session.allows_early_imports():
                self._import(step.subject)
        elif step.kind is StepKind.IMPORT_FOR_KEY:
            with self._early_imports.ahead_of_seeding(package_of(step.subject)):
                self._import(f"import {step.subject}")
        else:
            try:
                return (self._suite.collect if self._suite else self._import_fixtures)(step.subject)
            finally:  # An error too may come of an import that was made early.
                self._early_imports.check_project()
        return []

    def _import(self, statement: str) -> None:
        """The file goes on to make it again, and so meets any error itself."""
        self._context.note_named([statement.split()[1]])
        with tracer.paused():
            # Under a name in the project, since the tracer goes by whose import it is.
            code = compile(statement, f"{self._process.places.root}<leading imports>.py", "exec")
        with suppress(BaseException):
            exec(code, {"__name__": "__main__"})

    def _import_fixtures(self, file: str) -> list[Fixture]:
        """The fixtures of another fixture file that it imports stay that file's."""
        checkout = self._process.assignment.checkout
        module = file.removeprefix(checkout.prefix).removesuffix(".py").replace("/", ".")
        importing.import_file(str(checkout.root / file), module)

        def belongs_to_another_file(fixture: Fixture) -> bool:
            home = self._process.places.in_repository(fixture.module_file) or ""
            with tracer.paused():
                return home != file and checkout.is_fixture_file(home)

        return [fixture for fixture in self._context.fixtures if not belongs_to_another_file(fixture)]
