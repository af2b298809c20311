"""The time that a hook may take."""

import math
import time
from typing import NamedTuple

_SHORTEST_TURN = 2.0


class Budget(NamedTuple):
    end: float = math.inf
    """On the monotonic clock."""
    seconds_for_a_shadow: float = math.inf
    """Of one test."""

    @property
    def is_limited(self) -> bool:
        return self.end < math.inf

    def seconds_left(self) -> float:
        return max(self.end - time.monotonic(), 0.0)

    def end_of_turn(self) -> float:
        """Jobs that are asked for now may start until then. That leaves time for the shadows which they need."""
        return min(self.end, time.monotonic() + max(self.seconds_left() / 2, _SHORTEST_TURN))
