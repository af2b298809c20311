"""Telling the hooks of a project's that do nothing, such as those behind a switch that is off."""

import dis
import inspect
import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

from baselinekit.tracing.places import Places

_CALLS = "CALL|IMPORT|WITH"
_CHANGES = "(STORE|DELETE)_(GLOBAL|DEREF|ATTR|SUBSCR|SLICE)"
_HANDLES_EXCEPTIONS = "PUSH_EXC_INFO|SETUP_FINALLY"


class _WouldAct(BaseException):
    pass


def project_calls_anything(action: Callable[[], object], places: Places) -> bool:
    """Runs the action. False if the lines of the project that it reaches hold no call, `with` or import."""
    if sys.gettrace():  # A debugger or coverage.py has the one place that there is.
        action()
        return True
    lines: set[tuple[CodeType, int | None]] = set()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            lines.add((frame.f_code, frame.f_lineno))
        return trace if places.in_repository(frame.f_code.co_filename) else None

    sys.settrace(trace)
    try:
        action()
    finally:
        if sys.gettrace() is trace:
            sys.settrace(None)
    return any(line in _lines_with(_CALLS, code) for code, line in lines)


def would_call_anything(hook: object) -> bool:
    """One without arguments is tried, and stopped before its first line that calls or changes anything."""
    if type(hook) is not FunctionType or inspect.isgeneratorfunction(hook) or sys.gettrace():
        return True
    code = hook.__code__
    # Stopping it within a `try` would run its `except` or `finally`.
    if inspect.signature(hook, follow_wrapped=False).parameters or _lines_with(_HANDLES_EXCEPTIONS, code):
        return bool(_lines_with(_CALLS, code))
    acting = _lines_with(f"{_CALLS}|{_CHANGES}", code)

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code is not code or (event == "line" and frame.f_lineno in acting):
            raise _WouldAct
        return trace

    sys.settrace(trace)
    try:
        hook()
    except BaseException:
        return True
    finally:
        sys.settrace(None)
    return False


def _lines_with(instructions: str, code: CodeType) -> set[int | None]:
    offsets = [each.offset for each in dis.get_instructions(code) if re.search(instructions, each.opname)]
    return {line for start, end, line in code.co_lines() if any(start <= offset < end for offset in offsets)}
