"""A job's process as its parent sees it: starting it, ending it, and reading what it left."""

import gc
import json
import os
import pickle
import re
import signal
import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from baselinekit.files import read_if_present
from baselinekit.fixtures.places import Places
from baselinekit.fixtures.tracing import Journal
from baselinekit.measurements import Measurement, Request
from baselinekit.runners import child, journal, launch, syscalls

IMPORT_SECONDS = 60.0
"""The least time that importing a fixture file again is given, however short the config's timeout."""


class Process:
    def __init__(self, request: Request, places: Places, *, fork: bool, inherited: list[int]) -> None:
        self.request = request
        self.folder = Path(request.scratch)
        self.places = places
        self.listener: int | None = None
        self.timed_out = False
        first_import = request.job.task == "discover" or request.job.declares
        self._allow(max(request.config.timeout, 0 if first_import else IMPORT_SECONDS))
        if not fork:
            (self.folder / "request").write_bytes(pickle.dumps(request))
        self.journal = Journal(request.scratch)
        self.line, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._become_child(theirs, fork, inherited)
            finally:
                os._exit(1)
        theirs.close()

    def _allow(self, seconds: float) -> None:
        self.allowed, self.deadline = seconds, time.monotonic() + seconds

    def _become_child(self, line: socket.socket, fork: bool, inherited: list[int]) -> None:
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
            child.run(self.request, self.places, line)
        line.set_inheritable(True)
        words = launch.command("child", self.folder, line.fileno())
        os.execve(words[0], words, self.request.variables)

    def descriptors(self) -> list[int]:
        return [self.line.fileno(), *([] if self.listener is None else [self.listener])]

    def attend(self, descriptor: int, *, readable: bool) -> None:
        if descriptor != self.listener:
            message, received, _, _ = socket.recv_fds(self.line, 64, 1)
            if message == child.WATCH_ME:
                self.listener = received[0]
                self.journal.note("watched")
            elif message.startswith(child.STARTED):
                self._allow(float(message.removeprefix(child.STARTED)))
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
        self.line.close()
        self.journal.close()

    def outcome(self, status: int) -> tuple[Measurement, list[str]]:
        """The measurement, and the modules that the process imported."""
        data = read_if_present(self.folder / "result.json")
        if status or not data:
            return Measurement(error=self._obituary(os.waitstatus_to_exitcode(status))), []
        report = json.loads(data)
        measurement = Measurement.from_json(report["measurement"], self.folder)
        return replace(measurement, trace=journal.read(self.request.scratch, self.places)), report["imported"]

    def _obituary(self, code: int) -> str:
        if self.timed_out:
            cause = f"it timed out after {self.allowed:g} s. Mend the hang, or raise its timeout."
        elif code == -signal.SIGKILL:
            cause = "it was killed (SIGKILL), as happens when memory runs out. Shrink it, or lower --jobs."
        elif code < 0:
            which = signal.Signals(-code).name if -code in set(signal.Signals) else -code
            cause = f"it crashed with {which} ({signal.strsignal(-code)})."
        else:
            cause = f"its process exited with status {code} before it returned."
        output = (read_if_present(self.folder / "output") or b"")[-20_000:].decode(errors="replace")
        said, _, stack = output.partition("Fatal Python error")
        frames = [
            f"  at {name}:{line} in {function}"
            for path, line, function in re.findall(r'File "(.+)", line (\d+) in (.+)', stack)
            if (name := self.places.relative(path))
        ]
        return "\n".join(
            [cause, *reversed(frames[:4]), *(f"  {line[:200]}" for line in said.splitlines()[-5:])]
        )
