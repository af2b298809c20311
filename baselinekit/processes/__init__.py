"""Ways to run jobs in other processes, behind one interface."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Protocol

from baselinekit.config import Platform
from baselinekit.model.measurements import Answer, Job


class Start(Enum):
    """What a job's process may inherit."""

    WARM = auto()
    """Also the imports that the daemon has kept from earlier commands, as far as tracing finds them valid."""
    COLD = auto()
    """Of the project, only what this command has imported."""
    FRESH = auto()
    """Nothing of the jobs that started otherwise. It has another hash seed."""


class Runner(Protocol):
    def run(self, jobs: Sequence[Job], start: Start = Start.COLD) -> Iterator[tuple[Job, Answer]]:
        """Yield each job as it ends, with its objects in the runner's objects folder.

        Of the answers that say `had_company`, the caller must check that they are as their jobs expect.
        """

    def why_unavailable(self, platform: Platform) -> str:
        """Why `device` is certainly not here, found without importing anything. Empty if it may be."""

    def close(self) -> None: ...
