"""How long a test would take on an idle machine that has already imported what it needs."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from baselinekit.tracing import syscalls, tracer

WORST_SLOWDOWN = 10
"""How many times longer we assume that work may take on a busy machine."""


class Times(NamedTuple):
    """In seconds. The last two are 0 where the system does not tell them."""

    wall: float = 0.0
    cpu: float = 0.0
    """Of all threads, and of the child processes that have ended."""
    main_cpu: float = 0.0
    main_queued: float = 0.0
    """How long the main thread was ready to run, and had no core."""

    def on_an_idle_machine(self) -> float:
        """Its work, and any waiting that the work of its threads and children cannot explain, such as a sleep."""
        unqueued = self.wall - self.main_queued
        waited = unqueued - self.main_cpu
        work_of_others = max(0.0, self.cpu - self.main_cpu)
        slept = max(0.0, waited - WORST_SLOWDOWN * work_of_others)
        return max(0.0, min(unqueued, self.cpu + slept))  # Threads may have worked side by side.


def _now() -> Times:
    main_cpu = main_queued = 0.0
    with tracer.paused(), suppress(OSError, ValueError):
        nanoseconds = syscalls.read_unwatched("/proc/self/schedstat").split()
        main_cpu, main_queued, _ = (int(each) / 1e9 for each in nanoseconds)
    used = os.times()
    cpu = used.user + used.system + used.children_user + used.children_system
    # Not `monotonic`, which a test may have frozen.
    return Times(time.clock_gettime(time.CLOCK_MONOTONIC), cpu, main_cpu, main_queued)


class Stopwatch:
    def __init__(self) -> None:
        self._total = Times()
        self._began: Times | None = None

    def start(self) -> None:
        self._began = _now()

    def stop(self) -> float:
        """Returns the seconds so far, as on an idle machine."""
        if began := self._began:
            self._began = None
            readings = zip(self._total, began, _now(), strict=True)
            self._total = Times(*(total + now - then for total, then, now in readings))
        return self._total.on_an_idle_machine()

    @contextmanager
    def paused(self) -> Iterator[None]:
        if self._began is None:
            yield
            return
        self.stop()
        try:
            yield
        finally:
            self.start()
