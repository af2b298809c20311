"""Timing a step."""

import gc
import random
from collections.abc import Callable
from time import perf_counter

from baselinekit.worker.devices import synchronise

FEWEST_SAMPLES = 5
SHORTEST_SAMPLE = 1e-3


def scatter_heap() -> list[bytearray]:
    """Make later allocations land by chance, for as long as the result is kept.

    Where an array lies can change a kernel's time by a fifth. The children of one parent would all put it in the
    same place, and that luck would pass for a difference between two revisions.
    """
    chance = random.SystemRandom()
    return [bytearray(int(2 ** chance.uniform(9, 17))) for _ in range(256)]


def samples(step: Callable[[], object], device: str, seconds: float) -> list[float]:
    """Seconds for one step, measured again and again for about `seconds` after a warm-up."""

    def sample(calls: int) -> float:
        synchronise(device)
        start = perf_counter()
        for _ in range(calls):
            step()
        synchronise(device)
        return (perf_counter() - start) / calls

    warm = perf_counter() + seconds / 4
    quickest = sample(1)
    while perf_counter() < warm:
        quickest = min(quickest, sample(1))
    calls = max(1, round(SHORTEST_SAMPLE / max(quickest, 1e-7)))
    gc.collect()
    end = perf_counter() + seconds
    taken: list[float] = []
    while len(taken) < FEWEST_SAMPLES or perf_counter() < end:
        taken.append(sample(calls))
    return taken
