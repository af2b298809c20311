"""A job's process, as the worker sees it."""

import ctypes
import os
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from baselinekit.files import unwatched
from baselinekit.model.routes import Position
from baselinekit.tracing.places import Places
from baselinekit.worker.assignment import Assignment
from baselinekit.worker.namespaces import modules_after
from baselinekit.worker.sources import package_of
from baselinekit.worker.stopwatch import Stopwatch

_PR_SET_PDEATHSIG = 1


class JobProcess(ABC):
    """Mind that `pause` may return in another process, with another `assignment`."""

    def __init__(self, assignment: Assignment, places: Places) -> None:
        self.assignment = assignment
        self.places = places
        self.pid = os.getpid()
        self.threads_of_torchs_pool: set[str] = set()
        """Unlike OpenMP's, these are started afresh in a forked child."""
        self.position: Position | None = Position()
        """None while it does what no other job could take over."""
        self.may_be_copied: Callable[[], bool] = lambda: True
        """Asked before each pause."""
        self.stopwatch = Stopwatch()
        """It runs while a test does, but not during imports."""
        self._modules_of_torch: list[str] = []
        self._latest_module = next(reversed(sys.modules))

    def modules_of_torch(self) -> list[str]:
        """Those that the parent had not imported. Ask before a pause too, or each copy would go through them all."""
        self._modules_of_torch += [
            name for name in modules_after(self._latest_module) if package_of(name) == "torch"
        ]
        self._latest_module = next(reversed(sys.modules))
        return list(dict.fromkeys(self._modules_of_torch))

    def end(self) -> None:  # noqa: B027
        """The answer is written. A process that is to exit need not undo its patches, which would take a while."""

    @abstractmethod
    def start_timeout(self, seconds: float) -> None:
        """Say that the imports are done, and how long the key may take from now."""

    @abstractmethod
    def seconds(self) -> float:
        """How long it has worked, counting what it inherited."""

    @abstractmethod
    def seconds_since_pause(self) -> float: ...

    @abstractmethod
    def pause(self) -> None:
        """Leave a copy of this process behind for other jobs to start from, if that is safe."""

    @abstractmethod
    def wait_for_next_job(self) -> None:
        """Say that the answer is written. It returns with the `assignment` of another key of the same file."""

    @abstractmethod
    def report_progress(self) -> None:
        """Let the jobs start that wait for this position."""


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_long(signal.SIGKILL))


def has_children() -> bool:
    try:
        if sys.platform == "darwin":  # It has no `waitid` before Python 3.13.
            os.waitpid(-1, os.WNOHANG)
        else:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def send_output_to(scratch: str) -> None:
    output = unwatched(Path(scratch, "output"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
