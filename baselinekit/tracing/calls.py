"""Seeing which functions run."""

import cProfile
import ctypes
import sys
import threading
from traceback import walk_stack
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
            self._latest_thread = _next_thread_number()
            self._has_missed_threads = False
            self._has_lost_returns = False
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
            (self._start_profile if is_on else self._stop_profile)()
            self.is_switching = False

        def _start_profile(self) -> None:
            """cProfile lists a function once it returns, and only if its own stack of calls is not empty then.

            A return whose call it did not hear takes one off that stack. So the stack begins with a call for each
            frame that is running now, and one more. If that one is left at the end, no return was lost.
            """
            for _ in range(len(_running_codes()) + 1):
                self._profile.enable()
                _return_unheard()
            self._profile.enable()

        def _stop_profile(self) -> None:
            self._profile.disable()  # This ends the calls that are still on its stack.
            codes = [entry.code for entry in self._profile.getstats() if isinstance(entry.code, CodeType)]
            self._profile.clear()
            self._has_lost_returns |= _return_unheard.__code__ not in codes
            self._started += [*codes, *_running_codes()]

    def stop(self) -> list[CodeType]:
        self.switch(False)
        return list(self._started)

    def close(self) -> None:
        if sys.version_info >= (3, 12):
            sys.monitoring.set_events(self._tool, sys.monitoring.events.NO_EVENTS)
            sys.monitoring.register_callback(self._tool, sys.monitoring.events.PY_START, None)
            sys.monitoring.free_tool_id(self._tool)

    def take(self) -> list[CodeType]:
        """Those since the last time, which each copy of this process would otherwise go through again."""
        was_on = self.is_costly
        codes = self.stop()
        self._started.clear()
        self.switch(was_on)
        return codes

    def forget(self) -> None:
        self._started.clear()

    def begin_again(self) -> None:
        """After `stop`. It will see each function again."""
        self.forget()
        if sys.version_info >= (3, 12):
            sys.monitoring.restart_events()
        self.switch(True)

    def may_have_gaps(self) -> bool:
        """Whether a function may have run that `stop` and `take` did not give."""
        if sys.version_info >= (3, 12):
            return not sys.monitoring.get_events(self._tool)  # Another tool has switched ours off.
        else:
            # A greenlet can leave a function for good without returning from it.
            return self._has_lost_returns or "greenlet" in sys.modules or self._missed_threads()

    if sys.version_info < (3, 12):

        def _missed_threads(self) -> bool:
            """Whether another thread ran Python unseen, be it one that native code started, as autograd does."""
            expected, self._latest_thread = (
                self._latest_thread + 1,
                _next_thread_number(),
            )  # Asking starts one.
            self._has_missed_threads |= self._latest_thread != expected
            return self._has_missed_threads


def _return_unheard() -> None:
    sys.setprofile(None)


def _running_codes() -> list[CodeType]:
    return [frame.f_code for frame, _ in walk_stack(sys._getframe())]


def _next_thread_number() -> int:
    """The interpreter numbers every thread that enters it, and tells only the thread itself."""
    numbers: list[int] = []
    thread = threading.Thread(target=lambda: numbers.append(_state_number(_state())))
    thread.start()
    thread.join()
    return numbers[0]


def may_hide_calls(file: str) -> bool:
    """Whether the two functions below can have anything to say of it."""
    return any(part in file for part in ("/symbolic_convert.py", "/numba/", "/triton/runtime/", "/popen_"))


def ran_a_compiler(codes: list[CodeType]) -> bool:
    """Whether a compiler ran that turns Python functions into code which no tracer sees."""
    return any(
        (code.co_name == "step" and code.co_filename.endswith("/torch/_dynamo/symbolic_convert.py"))
        or (code.co_name == "compile" and "/numba/" in code.co_filename)
        or (code.co_name in ("run", "parse") and "/triton/runtime/" in code.co_filename)
        for code in codes
    )


def spawned_a_worker(codes: list[CodeType]) -> bool:
    """Whether multiprocessing started a new interpreter, which raises no audit event."""
    starters = ("multiprocessing/popen_spawn_posix.py", "multiprocessing/popen_forkserver.py")
    return any(code.co_filename.endswith(starters) for code in codes)
