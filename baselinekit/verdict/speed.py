"""Deciding from paired timings whether one revision is slower than another."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from statistics import median

from baselinekit.model.speeds import Ratio

CONFIDENCE = 0.95
MOST_BATCHES = 6

Pairs = Sequence[tuple[float, float]]
"""Old and new times that were taken next to each other."""


def ratio_after_enough_rounds(time_more_rounds: Callable[[], Pairs], threshold: float) -> Ratio:
    """`time_more_rounds` returns all the pairs so far."""
    for _ in range(MOST_BATCHES):
        latest = ratio(time_more_rounds(), threshold)
        if not latest.is_vague(threshold):
            break
    return latest


def ratio(pairs: Pairs, threshold: float) -> Ratio:
    """The estimate is the median of the pairwise means of the log ratios (Hodges and Lehmann).

    The interval is that of Wilcoxon's signed-rank test, so that a few disturbed rounds move neither.
    """
    logs = [math.log(new / old) for old, new in pairs]
    means = sorted((a + b) / 2 for at, a in enumerate(logs) for b in logs[at:])
    skip = _critical_rank(len(logs))
    value, low, high = (math.exp(log) for log in (median(means), means[skip], means[-1 - skip]))
    # An interval that only had to exclude 1 would do so by chance in one look of twenty, and we look often.
    if low > 1 + threshold:
        return Ratio(value, low, high, "slower")
    if high < 1 / (1 + threshold):
        return Ratio(value, low, high, "faster")
    return Ratio(value, low, high, "same")


@cache
def _critical_rank(size: int) -> int:
    """How many of the pairwise means lie beyond each end of the interval."""
    # ways[n] is how many subsets of the ranks 1 to `size` add up to n.
    ways = [1]
    for rank in range(1, size + 1):
        ways = [
            without + with_it
            for without, with_it in zip([*ways, *[0] * rank], [*[0] * rank, *ways], strict=True)
        ]
    allowed = (1 - CONFIDENCE) / 2 * 2**size
    skip, tail = 0, ways[0] + ways[1]
    while tail <= allowed:
        skip += 1
        tail += ways[skip + 1]
    return skip
