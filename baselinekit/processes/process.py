"""A job's process as its parent sees it: starting it, ending it, and reading what it left."""

import math
import os
import pickle
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

from baselinekit.model.failures import Failed
from baselinekit.model.measurements import FilesRead, ImportJob
from baselinekit.processes import child, forking
from baselinekit.processes.spares import Interpreter
from baselinekit.processes.templates import Command, Template
from baselinekit.tracing.events import Event, EventFile, remove_events
from baselinekit.tracing.summary import TestsOfProcess
from baselinekit.worker import crashes
from baselinekit.worker.assignment import Assignment
from baselinekit.worker.process import send_output_to

IMPORT_SECONDS = 60.0
"""The least time that importing a fixture file again is given, however short the config's timeout."""
SECONDS_BETWEEN_REPORTS = 0.25


class Process:
    """It begins with one of `fork`, `spawn` and `resume`, and gets any further job from `go_on_with`."""

    to_child: socket.socket

    def __init__(self, assignment: Assignment, command: Command) -> None:
        self.command = command
        self.name = assignment.scratch
        """That of its first job, by which its template knows it."""
        self.places = child.places_of(assignment)
        self.pid = 0
        """Also its session. A template's child says it later."""
        self.template: Template | None = None
        self.steps_done = 0
        self.timed_out = False
        self.hears_child = True
        self.had_company = False
        self._read_before: FilesRead | None = None
        self.tests = TestsOfProcess(command.summaries, self.places)
        self.report_at = math.inf
        """When to tell the command of the tests that have ended."""
        self._begin(assignment)

    def _begin(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.folder = Path(assignment.scratch)
        self.event_file = EventFile(assignment.scratch)
        self.is_idle = False
        """Whether it has answered, and waits for another job."""
        first_import = isinstance(assignment.job, ImportJob)
        self._set_timeout(max(assignment.config.timeout, 0 if first_import else IMPORT_SECONDS))

    def _set_timeout(self, seconds: float) -> None:
        self.timeout, self.deadline = seconds, time.monotonic() + seconds

    def fork(self, inherited: list[int]) -> None:
        self.to_child, to_parent = socket.socketpair(type=socket.SOCK_DGRAM)
        self.pid = os.fork()
        if self.pid:
            to_parent.close()
            return
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            for descriptor in (*inherited, self.to_child.fileno(), self.event_file.fileno()):
                os.close(descriptor)
            send_output_to(self.assignment.scratch)
            child.run(self.assignment, self.places, to_parent)
        finally:
            os._exit(1)

    def spawn(self, interpreter: Interpreter) -> None:
        self._write_assignment()
        self.pid, self.to_child = interpreter.pid, interpreter.to_child
        interpreter.give_job(self.assignment.scratch)

    def resume(self, template: Template) -> None:
        self._write_assignment()
        self.event_file.inherit(template.pause.event_file)
        self.places.add_scratch(*template.places.scratch_folders)
        self.template, self.steps_done = template, template.pause.position.steps_done
        template.children += 1
        self.to_child, to_parent = socket.socketpair(type=socket.SOCK_DGRAM)
        with to_parent, suppress(OSError):  # The parent sees that the template has ended.
            socket.send_fds(template.line, [os.fsencode(self.assignment.scratch)], [to_parent.fileno()])

    def go_on_with(self, assignment: Assignment) -> None:
        self.event_file.close()
        self._begin(assignment)
        self.had_company = True
        self.places.add_scratch(assignment.scratch)
        self._write_assignment()
        with suppress(OSError):  # The parent sees that it has ended.
            self.to_child.send(os.fsencode(assignment.scratch))

    def _write_assignment(self) -> None:
        (self.folder / child.ASSIGNMENT_FILE).write_bytes(pickle.dumps(self.assignment))

    def receive(self) -> Template | int | None:
        """Take one message. It may bring a template, or a descriptor on which to answer system calls."""
        try:
            message, descriptors, _, _ = socket.recv_fds(self.to_child, 64, 1)
        except ConnectionResetError:  # So macOS says that the child has closed its end.
            self.hears_child = False
            return None
        kind, number = message[:1], message[1:]
        if kind == child.HELLO:
            self.pid = int(number)
            with suppress(OSError):
                self.to_child.send(child.HELLO)
        elif kind == child.START_MY_TIMEOUT:
            self._set_timeout(float(number))
            if self.assignment.batch:
                self.report_at = min(self.report_at, time.monotonic() + SECONDS_BETWEEN_REPORTS)
        elif kind == child.STEPS_DONE:
            self.steps_done = int(number)
        elif kind == child.WANTS_ANOTHER_JOB:
            self.is_idle, self.deadline = True, math.inf
        elif kind == child.WATCH_MY_SYSCALLS:
            self.event_file.note(Event.SYSCALLS_WATCHED)
            return descriptors[0]
        elif kind == child.LEFT_A_TEMPLATE:
            return Template(
                line=socket.socket(fileno=descriptors[0]),
                session=int(number),
                pause=pickle.loads(child.pause_file(self.assignment.scratch, int(number)).read_bytes()),
                assignment=self.assignment,
                places=self.places,
                maker=self.command,
            )
        return None

    @property
    def started_warm(self) -> bool:
        return self.template is not None and self.template.maker is None

    def expire(self) -> None:
        """Abort first, which prints where it hangs, and kill if that does not end it."""
        self.signal(signal.SIGKILL if self.timed_out else signal.SIGABRT)
        self.timed_out, self.deadline = True, time.monotonic() + 1

    def signal(self, number: int) -> None:
        for send in (os.killpg, os.kill) if self.pid else ():
            with suppress(ProcessLookupError, PermissionError):
                send(self.pid, number)
                return

    def release(self) -> None:
        """End whatever the process left running."""
        if self.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            forking.clean_up_after_openmp(self.pid)
        if self.template:
            self.template.children -= 1
        self.to_child.close()
        self.event_file.close()

    def ending(self, status: int) -> FilesRead | Failed:
        """What the process read if it left an answer, or else why it did not."""
        if status or not self.assignment.answer_file.exists():
            code = os.waitstatus_to_exitcode(status)
            cause = crashes.timed_out(self.timeout) if self.timed_out else crashes.ended_with(code)
            return crashes.with_last_output(cause, self.folder / "output", self.places)
        summaries, scratch = self.command.summaries, self.assignment.scratch
        files_read = FilesRead() if self.assignment.batch else summaries.files_read_by(scratch, self.places)
        # Thousands of keys would fill the temporary folder with these.
        remove_events(self.assignment.scratch)
        (self.folder / child.ASSIGNMENT_FILE).unlink(missing_ok=True)
        self._read_before = files_read.after(self._read_before) if self._read_before else files_read
        return self._read_before
