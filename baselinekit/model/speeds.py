"""What `bench` found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from baselinekit.model.keys import Key
from baselinekit.model.measurements import Timing


@dataclass(frozen=True)
class Ratio:
    """New time over old, with an interval for its median."""

    value: float
    low: float
    high: float
    verdict: str
    """`slower`, `faster` or `same`."""

    def is_vague(self, threshold: float) -> bool:
        """Whether `same` may only mean that the machine was too noisy to tell."""
        return self.verdict == "same" and max(self.high, 1 / self.low) > 1 + 2 * threshold


@dataclass(frozen=True)
class Speed:
    key: Key
    points: Sequence[Timing]
    """The fastest first."""
    environment: Mapping[str, str]
    ratio: Ratio | None = None
    against_seconds: float | None = None

    @property
    def seconds(self) -> float:
        return median(self.points[0].seconds)

    @property
    def is_slower(self) -> bool:
        return self.ratio is not None and self.ratio.verdict == "slower"
