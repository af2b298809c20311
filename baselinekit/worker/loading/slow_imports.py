"""Noting which imports of installed modules later jobs should not have to make."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from baselinekit.tracing import callers
from baselinekit.tracing.places import Places
from baselinekit.worker.assignment import SlowImport
from baselinekit.worker.context import KeyContext
from baselinekit.worker.namespaces import modules_after
from baselinekit.worker.sources import package_of, with_parents

MANY_MODULES, MUCH_CPU_TIME = 10, 0.3
"""An import is noted if it takes either. Going by the clock, a busy machine would keep finding new ones."""
_NEVER_MOVED = {*sys.stdlib_module_names, "baselinekit", "numpy", "pytest", "_pytest", "pluggy"}


class SlowImports:
    def __init__(self, context: KeyContext, places: Places) -> None:
        self._context, self._places = context, places
        self._last_inherited = next(reversed(sys.modules))
        self._is_within_one = False
        self._noted: list[tuple[int, SlowImport]] = []
        """Each with the process that made it, since a template's are not made again by its copies."""

    @contextmanager
    def noting(self, module: str) -> Iterator[None]:
        """Around the import of an installed module."""
        if self._is_within_one:
            yield
            return
        self._is_within_one = True
        modules, cpu_time, began = len(sys.modules), time.thread_time(), time.monotonic()
        try:
            yield
        finally:
            self._is_within_one = False
        is_large = (
            len(sys.modules) - modules >= MANY_MODULES or time.thread_time() - cpu_time >= MUCH_CPU_TIME
        )
        if is_large and package_of(module) not in _NEVER_MOVED and (cause := self._cause_of(module)):
            self._noted.append((os.getpid(), SlowImport(module, cause, time.monotonic() - began)))

    def take(self) -> list[SlowImport]:
        noted, self._noted = self._noted, []
        return [each for pid, each in noted if pid == os.getpid()]

    def of_torch(self) -> list[str]:
        own = [name for name in modules_after(self._last_inherited) if package_of(name) == "torch"]
        return own + self._context.imported_by_ranks

    def _cause_of(self, module: str) -> str:
        """Empty if the project's sources do not show it, as with pytest's plugins."""
        if package_of(module) == "torch":
            return "torch"
        asker = module
        for frame in callers.frames():
            if self._places.in_repository(frame.f_code.co_filename):
                return max(with_parents([asker]) & self._context.named_modules, key=len, default="")
            package = package_of(str(frame.f_globals.get("__name__")))
            if package not in _NEVER_MOVED:
                asker = package
        return ""
