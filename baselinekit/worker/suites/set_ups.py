"""What a pytest session sets up outside its process, and undoes as it finishes.

Each key finishes its own session. So a session that has set something up is not copied for other keys, and none
cleans up while another is running, since both may use the same folder or server.
"""

import fcntl
import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

from baselinekit.files import unwatched
from baselinekit.tracing import tracer
from baselinekit.worker.context import KeyContext
from baselinekit.worker.process import JobProcess
from baselinekit.worker.suites.plugins import PROJECT, owners_of_frames, owners_of_hooks

_FINISHING_HOOKS = ("pytest_sessionfinish", "pytest_unconfigure")
# These are Python's audit events.
_CHANGING_FILES = {
    "open",
    "os.mkdir",
    "os.rename",
    "os.link",
    "os.symlink",
    "os.chmod",
    "os.remove",
    "os.rmdir",
}
_REACHING_OUT = {"subprocess.Popen", "os.system", "os.posix_spawn", "socket.connect", "sqlite3.connect"}
_LONGEST_WAIT = 24 * 3600
"""Seconds. The sessions that one waits for have timeouts of their own."""


class SetUps:
    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._process = process
        self._lock = _Lock(process)
        self._have_set_up: set[str] = set()
        self._have_added_cleanups: set[str] = set()
        self._start_has_set_up = self._is_finishing = False
        self._events = _CHANGING_FILES | _REACHING_OUT
        context.callback(self._lock.release)
        context.call_before(pytest.Config, "add_cleanup", self._on_cleanup)
        sys.addaudithook(self._on_event)  # Python cannot take one away again.
        context.callback(self._events.clear)

    def before_start(self, config: pytest.Config) -> None:
        """`pytest_sessionstart` is there to set things up, and may do so without an event."""
        if PROJECT in owners_of_hooks(config, ["pytest_sessionstart"], self._process.places):
            self._lock.share()
            self._start_has_set_up = True
            self._have_set_up.add(PROJECT)

    def allow_a_copy(self, config: pytest.Config | None) -> bool:
        """Without a `config` yet, it is not known who will clean up."""
        to_undo = self._have_set_up
        if config and to_undo:
            to_undo = to_undo & self._will_clean_up(config)
        if not to_undo:
            self._lock.release()
        return not to_undo

    def before_test(self) -> None:
        self._lock.share()

    def need_the_session_to_finish(self, config: pytest.Config) -> bool:
        """pytest's own clean-ups take longer than most tests, and matter to no other process."""
        return not self._will_clean_up(config).isdisjoint({PROJECT, *self._have_set_up})

    def before_finish(self, config: pytest.Config) -> None:
        self._is_finishing = True
        self._lock.release()
        if self._start_has_set_up and PROJECT in self._will_clean_up(config):
            self._lock.wait_until_alone()

    def _will_clean_up(self, config: pytest.Config) -> set[str]:
        with tracer.paused():
            owners = owners_of_hooks(config, _FINISHING_HOOKS, self._process.places)
        return owners | self._have_added_cleanups

    def _on_cleanup(self, *_: object, **__: object) -> None:
        self._have_added_cleanups |= owners_of_frames(_callers()[0], self._process.places)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """It comes before what it announces."""
        if event not in self._events or (event == "open" and not _is_for_writing(*arguments)):
            return
        if self._lock.is_opening or not (self._is_finishing or tracer.current()):
            return  # Our own doing.
        frames, is_importing = _callers()
        if is_importing and event == "open" and arguments[2] & os.O_APPEND:
            return  # A module that writes to a log.
        owners = owners_of_frames(frames, self._process.places)
        if event in _REACHING_OUT:
            owners &= {PROJECT}  # Installed plugins do so to ask git or the system something.
        if not self._is_finishing:
            self._have_set_up |= owners
        if PROJECT in owners and self._is_finishing:
            self._lock.wait_until_alone()
        elif PROJECT in owners:
            self._lock.share()


def _is_for_writing(path: object, mode: object, flags: int) -> bool:
    return flags & os.O_ACCMODE != os.O_RDONLY and path != os.devnull and not isinstance(path, int)


def _callers() -> tuple[list[FrameType], bool]:
    """The frames up to the innermost import, whose importer did not ask for this, and whether there is one."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frames.append(frame)
        frame = frame.f_back
    return frames, frame is not None


class _Lock:
    """One for all the jobs of a command."""

    def __init__(self, process: JobProcess) -> None:
        self._process = process
        self._file: int | None = None
        self._is_alone = False
        self.is_opening = False

    def share(self) -> None:
        if self._file is None:
            fcntl.lockf(self._open(), fcntl.LOCK_SH)

    def wait_until_alone(self) -> None:
        if self._is_alone or os.getpid() != self._process.pid:
            return
        self._is_alone = True
        self._process.start_timeout(_LONGEST_WAIT)
        fcntl.lockf(self._open(), fcntl.LOCK_EX)
        self._process.start_timeout(self._process.assignment.config.timeout)

    def release(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._is_alone = None, False

    def _open(self) -> int:
        path = Path(self._process.assignment.scratch).with_name("pytest-sessions.lock")
        self.is_opening = True
        try:
            with tracer.paused():
                self._file = unwatched(path, os.O_RDWR | os.O_CREAT)
        finally:
            self.is_opening = False
        return self._file
