"""Ways to give each job a process of its own, behind one interface."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from baselinekit.config import Platform
from baselinekit.model.measurements import Answer, Job


class Runner(Protocol):
    def run(self, jobs: Sequence[Job], *, fresh_parent: bool = False) -> Iterator[tuple[Job, Answer]]:
        """Yield each job as it ends, with its objects in the runner's objects folder.

        A `fresh_parent` is never the daemon or that of other runs, and has another hash seed.
        """

    def why_unavailable(self, platform: Platform) -> str:
        """Why `device` is certainly not here, found without importing anything. Empty if it may be."""

    def close(self) -> None: ...
