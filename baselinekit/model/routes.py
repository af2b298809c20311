"""The steps that a process takes before it runs a key. Jobs that begin with the same steps share their work."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from baselinekit.model.keys import Key


class StepKind(Enum):
    BEGIN = "begin"
    """Prepare for a platform, and attach the instruments."""
    START_PYTEST = "start pytest"
    """For all the tests that have the same conftest.py files and settings."""
    ENTER_FOLDER = "enter folder"
    """That of the test file."""
    IMPORT = "import"
    """One of the statements that the job's file begins with."""
    LOAD = "load"
    """Import the fixture file, or collect the test file."""


class Step(NamedTuple):
    kind: StepKind
    subject: str


Route = tuple[Step, ...]


def shared_steps(one: Route, other: Route) -> int:
    count = 0
    while count < min(len(one), len(other)) and one[count] == other[count]:
        count += 1
    return count


@dataclass(frozen=True)
class Position:
    """How far a process has come, which tells the jobs that it could still turn to."""

    steps: Route = ()
    is_within_step: bool = False
    """Whether it has only begun the last one."""
    key: Key | None = None
    """Set once it runs a key's own code."""

    @property
    def steps_done(self) -> int:
        return len(self.steps) - self.is_within_step
