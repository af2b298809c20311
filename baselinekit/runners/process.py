"""A job's process as its parent sees it: starting it, ending it, and reading what it left."""

import gc
import os
import pickle
import re
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

from baselinekit.files import read_if_present
from baselinekit.model.measurements import Failed, ImportJob, Trace
from baselinekit.runners import child, launch
from baselinekit.tracing import syscalls, traces
from baselinekit.tracing.journal import Event, Journal
from baselinekit.tracing.places import Places
from baselinekit.worker.request import Request

IMPORT_SECONDS = 60.0
"""The least time that importing a fixture file again is given, however short the config's timeout."""


class Process:
    def __init__(self, request: Request, places: Places, *, fork: bool, inherited: list[int]) -> None:
        self.request = request
        self.folder = Path(request.scratch)
        self.places = places
        self.listener: int | None = None
        self.timed_out = False
        self._hears_child = True
        first_import = isinstance(request.job, ImportJob)
        self._set_timeout(max(request.config.timeout, 0 if first_import else IMPORT_SECONDS))
        if not fork:
            (self.folder / child.REQUEST_FILE).write_bytes(pickle.dumps(request))
        self.journal = Journal(request.scratch)
        self.to_child, to_parent = socket.socketpair(type=socket.SOCK_DGRAM)
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._become_child(to_parent, fork, inherited)
            finally:
                os._exit(1)
        to_parent.close()

    def _set_timeout(self, seconds: float) -> None:
        self.timeout, self.deadline = seconds, time.monotonic() + seconds

    def _become_child(self, to_parent: socket.socket, fork: bool, inherited: list[int]) -> None:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for descriptor in inherited:
            os.close(descriptor)
        output = os.open(self.folder / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(output, 1)
        os.dup2(output, 2)
        if fork:
            gc.enable()
            child.run(self.request, self.places, to_parent)
        to_parent.set_inheritable(True)
        words = launch.command("child", self.folder, to_parent.fileno())
        os.execve(words[0], words, self.request.variables)

    def descriptors(self) -> list[int]:
        to_child = [self.to_child.fileno()] if self._hears_child else []
        return to_child if self.listener is None else [*to_child, self.listener]

    def on_event(self, descriptor: int, *, readable: bool) -> None:
        if descriptor != self.listener:
            try:
                message, received, _, _ = socket.recv_fds(self.to_child, 64, 1)
            except ConnectionResetError:  # So macOS says that the child has closed its end.
                self._hears_child = False
                return
            if message == child.WATCH_MY_SYSCALLS:
                self.listener = received[0]
                self.journal.note(Event.SYSCALLS_WATCHED)
            elif message.startswith(child.START_MY_TIMEOUT):
                self._set_timeout(float(message.removeprefix(child.START_MY_TIMEOUT)))
        elif readable:
            syscalls.answer(descriptor, self.pid, self.places, self.journal)
        else:
            os.close(descriptor)
            self.listener = None

    def expire(self) -> None:
        """Abort first, which prints where it hangs, and kill if that does not end it."""
        self.signal(signal.SIGKILL if self.timed_out else signal.SIGABRT)
        self.timed_out, self.deadline = True, time.monotonic() + 1

    def signal(self, number: int) -> None:
        for send in (os.killpg, os.kill):
            with suppress(ProcessLookupError, PermissionError):
                send(self.pid, number)
                return

    def release(self) -> None:
        """End whatever the process left running."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        if self.listener is not None:
            os.close(self.listener)
        self.to_child.close()
        self.journal.close()

    def ending(self, status: int) -> Trace | Failed:
        """What the process read if it left an answer, or else why it did not."""
        if status or not self.request.answer_file.exists():
            return Failed(
                "\n".join([self._cause_of_death(os.waitstatus_to_exitcode(status)), *self._last_output()])
            )
        return traces.trace_of(self.request.scratch, self.places)

    def _cause_of_death(self, code: int) -> str:
        if self.timed_out:
            return f"it timed out after {self.timeout:g} s. Mend the hang, or raise its timeout."
        if code == -signal.SIGKILL:
            return "it was killed (SIGKILL), as happens when memory runs out. Shrink it, or lower --jobs."
        if code < 0:
            name = signal.Signals(-code).name if -code in set(signal.Signals) else -code
            return f"it crashed with {name} ({signal.strsignal(-code)})."
        return f"its process exited with status {code} before it returned."

    def _last_output(self) -> list[str]:
        """The project's frames in the stack that faulthandler printed, and the lines printed before that."""
        output = (read_if_present(self.folder / "output") or b"")[-20_000:].decode(errors="replace")
        printed, _, stack = output.partition("Fatal Python error")
        innermost_first = []
        for path, line, function in re.findall(r'File "(.+)", line (\d+) in (.+)', stack):
            if file := self.places.in_repository(path):
                innermost_first.append(f"  at {file}:{line} in {function}")
        return [*reversed(innermost_first[:4]), *(f"  {line[:200]}" for line in printed.splitlines()[-5:])]
