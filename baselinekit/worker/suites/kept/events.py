"""What the two ways of hearing functions start and end have in common.

Neither names anything of torch's, so that `torch.compile` finds nothing to compile in their callbacks.
"""

from types import FrameType
from typing import Any, Protocol

UNKNOWN_SIDE = -1
"""It has every bit."""


class Listener(Protocol):
    sides: dict[object, int]
    """A bit for each file that is known so far. It is 0 for a file that is never of interest."""
    wanted: int
    """The bits of the sides that are of interest just now."""

    def crossing_at(self, frame: FrameType) -> Any:
        """A quick look at a frame that starts. If the answer is not None, it is passed to `on_start`."""

    def on_start(self, frame: FrameType, crossing: Any) -> None: ...

    def on_end(self, frame: FrameType, result: object) -> None:
        """For each `on_start`, when the frame returns, yields or raises."""
