"""Deciding from paired timings whether one revision is slower than another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Ratio:
    """New time over old, with an interval for its median."""

    value: float
    low: float
    high: float
    verdict: str

    def is_vague(self, threshold: float) -> bool:
        """Whether `same` may only mean that the machine was too noisy to tell."""
        return self.verdict == "same" and max(self.high, 1 / self.low) > 1 + 2 * threshold


def ratio(pairs: Sequence[tuple[float, float]], threshold: float) -> Ratio:
    """`pairs` are old and new times that were taken next to each other.

    The estimate is the median of the pairwise means of the log ratios (Hodges and Lehmann), and the interval
    is that of Wilcoxon's signed-rank test, so that a few disturbed rounds move neither.
    """
    logs = [math.log(new / old) for old, new in pairs]
    means = sorted((a + b) / 2 for at, a in enumerate(logs) for b in logs[at:])
    skip = _critical_rank(len(logs))
    value, low, high = (math.exp(log) for log in (median(means), means[skip], means[-1 - skip]))
    slower, faster = low > 1 and value > 1 + threshold, high < 1 and value < 1 / (1 + threshold)
    return Ratio(value, low, high, "slower" if slower else "faster" if faster else "same")


def _critical_rank(size: int) -> int:
    ways = [1]
    for rank in range(1, size + 1):
        ways = [a + b for a, b in zip([*ways, *[0] * rank], [*[0] * rank, *ways], strict=True)]
    tail, skip = ways[0], 0
    while (tail := tail + ways[skip + 1]) / 2**size <= (1 - CONFIDENCE) / 2:
        skip += 1
    return skip
