"""Following a job's route up to its fixtures, and pausing wherever other jobs could go on from."""

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from baselinekit.authoring.fixtures import Fixture
from baselinekit.errors import BaselineError
from baselinekit.model.accounts import Unrecorded
from baselinekit.model.keys import Key
from baselinekit.model.routes import Position, Step, StepKind
from baselinekit.tracing import tracer
from baselinekit.worker.context import KeyContext
from baselinekit.worker.loading import importing
from baselinekit.worker.process import JobProcess
from baselinekit.worker.sources import package_of

if TYPE_CHECKING:
    from baselinekit.worker.suites.collecting import Suite

WORTH_A_PAUSE = 0.02
"""Seconds of work. A pause costs about as much."""
WORTH_A_PAUSE_BEFORE_A_BATCH = 0.25
"""It takes all the file's tests that are asked for, so few other jobs would start from there."""


def undeclared(file: str) -> str:
    return f"{file} did not declare this key on a second import. Declare the same keys each time."


class Loader:
    def __init__(self, context: KeyContext, process: JobProcess, begin: Callable[[], object]) -> None:
        self._context = context
        self._process = process
        self._begin = begin
        self.suite: Suite | None = None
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
        if fixture is None or not (self._process.assignment.batch or key in fixture.keys):
            raise BaselineError(undeclared(self._process.assignment.job.file))
        return fixture

    def tests_without_key(self) -> list[Unrecorded]:
        with tracer.paused():
            return self.suite.session.tests_without_key() if self.suite else []

    def _arrive(self, position: Position) -> None:
        process = self._process
        process.position = position
        is_about_to_test = process.assignment.batch and position.steps[-1].kind is StepKind.LOAD
        if process.seconds_since_pause() > (
            WORTH_A_PAUSE_BEFORE_A_BATCH if is_about_to_test else WORTH_A_PAUSE
        ):
            process.pause()
        process.report_progress()

    def _take(self, step: Step) -> list[Fixture]:
        if step.kind is StepKind.BEGIN:
            self._begin()
        elif step.kind is StepKind.START_PYTEST:
            from baselinekit.worker.suites.collecting import Suite

            self.suite = Suite(self._context, self._process)
        elif step.kind is StepKind.ENTER_FOLDER:
            assert self.suite
            self.suite.enter_folder()
        elif step.kind is StepKind.IMPORT:
            if not self.suite or self.suite.session.allows_leading_imports():
                self._import(step.subject)
        else:
            return (self.suite.collect if self.suite else self._import_fixtures)(step.subject)
        return []

    def _import(self, statement: str) -> None:
        """The file goes on to make it again, and so meets any error itself."""
        self._context.named_packages.add(package_of(statement.split()[1]))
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
