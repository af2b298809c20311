"""Hearing the test's thread before Python 3.12, without displacing coverage.py or a debugger."""

import sys
from collections.abc import Callable
from itertools import chain
from threading import get_ident
from types import FrameType
from typing import Any

from baselinekit.tracing.patching import Patches
from baselinekit.worker.suites.kept.events import UNKNOWN_SIDE, Listener


class Tracing:
    """Python has room for one trace function, so ours passes each event on to that of any other tool."""

    def __init__(self, patches: Patches, listener: Listener) -> None:
        self._listener = listener
        self._set, self._get = sys.settrace, sys.gettrace
        self._theirs: Any = sys.gettrace()
        self._ours = self._on_call
        self._thread = get_ident()
        self._open: list[_FrameTrace] = []
        patches.callback(lambda: self._set(self._theirs))
        patches.replace(sys, "settrace", self._set_theirs)
        patches.replace(sys, "gettrace", lambda: self._theirs if get_ident() == self._thread else self._get())
        self._install()

    @property
    def was_displaced(self) -> bool:
        return self._get() not in (self._ours, getattr)

    def _install(self) -> None:
        # `getattr(frame, "call", None)` is the quickest trace function that does nothing.
        self._set(self._ours if self._theirs or self._listener.wanted else getattr)

    def _set_theirs(self, function: Any) -> None:
        if get_ident() != self._thread:
            return self._set(function)
        self._theirs = function
        for trace in self._open:
            if trace.frame.f_trace is not trace:  # A debugger has just put its own there.
                trace.theirs, trace.frame.f_trace, trace.frame.f_trace_lines = (
                    trace.frame.f_trace,
                    trace,
                    True,
                )
        return self._set(self._ours)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        theirs_in_frame = None
        if self._theirs is not None:
            theirs_in_frame = self._theirs(frame, event, argument)
            if self._get() is not self._ours:  # coverage.py's installs itself again whenever it is called.
                self._set(self._ours)
        listener = self._listener
        if not listener.sides.get(frame.f_globals.get("__file__"), UNKNOWN_SIDE) & listener.wanted:
            return theirs_in_frame
        if (crossing := listener.crossing_at(frame)) is None:
            return theirs_in_frame
        self._tell(listener.on_start, frame, crossing)
        frame.f_trace_lines = theirs_in_frame is not None
        self._open.append(_FrameTrace(frame, theirs_in_frame, self._on_event))
        return self._open[-1]

    def _on_event(self, trace: "_FrameTrace", event: str, argument: object) -> Any:
        frame = trace.frame
        if trace.theirs and self._theirs:
            trace.theirs = trace.theirs(frame, event, argument) or trace.theirs
        if event != "return":
            return trace
        self._open.remove(trace)
        frame.f_trace, frame.f_trace_lines = trace.theirs, True  # A generator's frame goes on later.
        self._tell(self._listener.on_end, frame, argument)
        return None

    def _tell(self, function: Callable[[FrameType, Any], None], frame: FrameType, value: object) -> None:
        """With profiling back on, since the memo must know of any project code that this runs."""
        # Python 3.11 resumes profiling only once a trace function is set. A function of ours that took both steps
        # would give the profiler a return with no call, so `list` takes them.
        steps = chain(map(self._set, [getattr]), map(function, [frame], [value]))
        sys.call_tracing(list, (steps,))
        self._install()


class _FrameTrace:
    def __init__(self, frame: FrameType, theirs: Any, on_event: Callable[..., Any]) -> None:
        self.frame, self.theirs, self._on_event = frame, theirs, on_event

    def __call__(self, _: FrameType, event: str, argument: object) -> Any:
        return self._on_event(self, event, argument)
