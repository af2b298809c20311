"""Ways to give each job a process of its own, behind one interface."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from baselinekit.measurements import Job, Measurement


class Runner(Protocol):
    def run(self, jobs: Sequence[Job], *, fresh: bool = False) -> Iterator[tuple[Job, Measurement]]:
        """Yield each job as it ends. `fresh` jobs come from a second parent with another hash seed."""

    def why_unavailable(self, device: str) -> str:
        """Why `device` is certainly not here, found without importing anything. Empty if it may be."""

    def close(self) -> None: ...
