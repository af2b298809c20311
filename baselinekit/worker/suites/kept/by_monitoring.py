"""Hearing the test's thread from Python 3.12 on."""

import sys
from collections.abc import Callable
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from baselinekit.tracing.patching import Patches
from baselinekit.worker.suites.kept.events import UNKNOWN_SIDE, Listener

assert sys.version_info >= (3, 12)


class Monitoring:
    """It costs nothing in libraries, and other tools have slots of their own."""

    was_displaced = False

    def __init__(self, patches: Patches, listener: Listener) -> None:
        self._listener = listener
        self._thread: int | None = get_ident()
        self._open: list[FrameType] = []
        self._codes: dict[int, CodeType] = {}
        monitoring, events = sys.monitoring, sys.monitoring.events
        self._tool = next(tool for tool in (3, 4, 5, 2) if monitoring.get_tool(tool) is None)
        monitoring.use_tool_id(self._tool, "baselinekit's kept values")
        patches.callback(self._close)
        for event in (events.PY_START, events.PY_RESUME):
            monitoring.register_callback(self._tool, event, self._on_start)
        for event in (events.PY_RETURN, events.PY_YIELD):
            monitoring.register_callback(self._tool, event, self._on_end)
        monitoring.register_callback(self._tool, events.PY_UNWIND, self._on_end)
        monitoring.set_events(self._tool, events.PY_START | events.PY_RESUME | events.PY_UNWIND)

    def _close(self) -> None:
        for code in self._codes.values():
            sys.monitoring.set_local_events(self._tool, code, 0)
        sys.monitoring.set_events(self._tool, 0)
        sys.monitoring.free_tool_id(self._tool)

    def _on_start(self, code: CodeType, _: int) -> object:
        listener = self._listener
        if get_ident() != self._thread:
            return None
        frame = sys._getframe(1)
        file = frame.f_globals.get("__file__")
        side = listener.sides.get(file, UNKNOWN_SIDE)
        if not side:
            return sys.monitoring.DISABLE
        if side & listener.wanted and (crossing := listener.crossing_at(frame)) is not None:
            if self._codes.get(id(code)) is not code:
                self._codes[id(code)] = code
                ends = sys.monitoring.events.PY_RETURN | sys.monitoring.events.PY_YIELD
                sys.monitoring.set_local_events(self._tool, code, ends)
            self._open.append(frame)
            self._tell(listener.on_start, frame, crossing)
        return None

    def _on_end(self, code: CodeType, _: int, result: object) -> None:
        if self._open and self._open[-1] is sys._getframe(1):
            self._tell(self._listener.on_end, self._open.pop(), result)

    def _tell(self, function: Callable[[FrameType, Any], None], frame: FrameType, value: object) -> None:
        """With monitoring back on, since the memo must know of any project code that this runs."""
        thread, self._thread = self._thread, None
        try:
            sys.call_tracing(function, (frame, value))
        finally:
            self._thread = thread
