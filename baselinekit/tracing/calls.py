"""Seeing which functions run."""

import cProfile
import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from sys import gettrace, settrace  # By name, since they are patched while a test runs.
from types import CodeType

SEES_THREADS = sys.version_info >= (3, 12)
_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_state_number = ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(("PyThreadState_GetID", ctypes.pythonapi))


class Calls:
    def __init__(self) -> None:
        # A list, because identical functions in different files are equal as code objects.
        self._started: list[CodeType] = []
        self.is_switching = False
        if sys.version_info >= (3, 12):
            monitoring = sys.monitoring

            def started(code: CodeType, _: int) -> object:
                self._started.append(code)
                return monitoring.DISABLE

            # Debuggers, coverage and profilers have 0 to 2.
            self._tool = tool = next(tool for tool in (4, 3, 5) if monitoring.get_tool(tool) is None)
            monitoring.use_tool_id(tool, "baselinekit")
            monitoring.register_callback(tool, monitoring.events.PY_START, started)
            monitoring.set_events(tool, monitoring.events.PY_START)
            monitoring.restart_events()  # An earlier key has disabled those of the functions that it ran.
        else:
            self._first_thread = _next_thread_number()
            self._has_missed_threads: bool | None = None
            self._profile = cProfile.Profile(subcalls=False, builtins=False)
            self._thread = threading.get_ident()
            self._switch(True)

    @property
    def is_costly(self) -> bool:
        """Whether a profiler is seeing this thread's calls, as before Python 3.12. That doubles an import's time."""
        if sys.version_info >= (3, 12):
            return False
        else:
            return self._is_on and threading.get_ident() == self._thread

    def switch(self, is_on: bool) -> None:
        if sys.version_info < (3, 12) and is_on != self._is_on and threading.get_ident() == self._thread:
            self._switch(is_on)

    if sys.version_info < (3, 12):

        def _switch(self, is_on: bool) -> None:
            self._is_on = is_on
            self.is_switching = True
            (self._profile.enable if is_on else self._profile.disable)()
            self.is_switching = False

    def stop(self) -> list[CodeType]:
        if sys.version_info >= (3, 12):
            return list(self._started)
        else:
            self._profile.disable()
            return [entry.code for entry in self._profile.getstats() if isinstance(entry.code, CodeType)]

    def close(self) -> None:
        if sys.version_info >= (3, 12):
            sys.monitoring.set_events(self._tool, sys.monitoring.events.NO_EVENTS)
            sys.monitoring.register_callback(self._tool, sys.monitoring.events.PY_START, None)
            sys.monitoring.free_tool_id(self._tool)

    def take(self) -> list[CodeType]:
        """Those since the last time, which each copy of this process would otherwise go through again."""
        codes = self.stop()
        self._started.clear()
        if sys.version_info < (3, 12):
            self._profile.clear()
            self._switch(self._is_on)
        return codes

    def missed_threads(self) -> bool:
        """Whether another thread ran Python unseen, be it one that native code started, as autograd does."""
        if sys.version_info >= (3, 12):
            return False
        else:
            if self._has_missed_threads is None:  # Asking starts a thread.
                self._has_missed_threads = _next_thread_number() != self._first_thread + 1
            return self._has_missed_threads


@contextmanager
def without_trace_function() -> Iterator[None]:
    """For the import of an installed module, which one that follows a test would make twice as slow."""
    is_anothers = sys.gettrace()  # Patched, it hides ours. coverage.py's would lose count of the frames.
    trace = None if SEES_THREADS or is_anothers else gettrace()
    if trace:
        settrace(None)
    try:
        yield
    finally:
        if trace:
            settrace(trace)


def _next_thread_number() -> int:
    """The interpreter numbers every thread that enters it, and tells only the thread itself."""
    numbers: list[int] = []
    thread = threading.Thread(target=lambda: numbers.append(_state_number(_state())))
    thread.start()
    thread.join()
    return numbers[0]


def ran_a_compiler(codes: list[CodeType]) -> bool:
    """Whether a compiler ran that turns Python functions into code which no tracer sees."""
    return any(
        (code.co_name == "step" and code.co_filename.endswith("/torch/_dynamo/symbolic_convert.py"))
        or (code.co_name == "compile" and "/numba/" in code.co_filename)
        or (code.co_name in ("run", "parse") and "/triton/runtime/" in code.co_filename)
        for code in codes
    )


def started_a_process_group(codes: list[CodeType]) -> bool:
    return any(
        code.co_name == "init_process_group" and "/torch/distributed/" in code.co_filename for code in codes
    )


def spawned_a_worker(codes: list[CodeType]) -> bool:
    """Whether multiprocessing started a new interpreter, which raises no audit event."""
    starters = ("multiprocessing/popen_spawn_posix.py", "multiprocessing/popen_forkserver.py")
    return any(code.co_filename.endswith(starters) for code in codes)
