"""Deciding from paired timings whether one revision is slower than another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import median

CONFIDENCE = 0.95
MOST_BATCHES = 6

Pairs = Sequence[tuple[float, float]]
"""Old and new times that were taken next to each other."""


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


def settle(extend: Callable[[], Pairs], threshold: float) -> Ratio:
    """`extend` times one more batch of rounds, and returns all the pairs so far."""
    for _ in range(MOST_BATCHES):
        if not (found := ratio(extend(), threshold)).is_vague(threshold):
            break
    return found


def ratio(pairs: Pairs, threshold: float) -> Ratio:
    """The estimate is the median of the pairwise means of the log ratios (Hodges and Lehmann).

    The interval is that of Wilcoxon's signed-rank test, so that a few disturbed rounds move neither.
    """
    logs = [math.log(new / old) for old, new in pairs]
    means = sorted((a + b) / 2 for at, a in enumerate(logs) for b in logs[at:])
    skip = _critical_rank(len(logs))
    value, low, high = (math.exp(log) for log in (median(means), means[skip], means[-1 - skip]))
    # An interval that only had to exclude 1 would do so by chance in one look of twenty, and `settle` looks often.
    slower, faster = low > 1 + threshold, high < 1 / (1 + threshold)
    return Ratio(value, low, high, "slower" if slower else "faster" if faster else "same")


@cache
def _critical_rank(size: int) -> int:
    ways = [1]
    for rank in range(1, size + 1):
        ways = [a + b for a, b in zip([*ways, *[0] * rank], [*[0] * rank, *ways], strict=True)]
    tail, skip = ways[0], 0
    while (tail := tail + ways[skip + 1]) / 2**size <= (1 - CONFIDENCE) / 2:
        skip += 1
    return skip
