"""A job's process. Run as a module, it is a spawned one."""

import ctypes
import errno
import faulthandler
import gc
import importlib
import linecache
import os
import pickle
import resource
import socket
import sys
import time
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from baselinekit.model.measurements import TimeJob
from baselinekit.model.routes import Position
from baselinekit.processes import forking
from baselinekit.processes.preloads import Preloaded
from baselinekit.tracing import readers, syscalls, tracer, writes
from baselinekit.tracing.places import Places
from baselinekit.worker.assignment import Assignment
from baselinekit.worker.execute import execute
from baselinekit.worker.process import JobProcess, die_with_parent, send_output_to

# Each message to the parent is one of these, and then a number.
HELLO, WATCH_MY_SYSCALLS, START_MY_TIMEOUT, STEPS_DONE, LEFT_A_TEMPLATE = b"h", b"w", b"s", b"d", b"t"
WANTS_ANOTHER_JOB = b"a"
ASSIGNMENT_FILE = "assignment"
_PR_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None)


@dataclass(frozen=True, kw_only=True)
class Pause:
    """What a process had done when it left a template."""

    position: Position
    seconds: float
    seconds_since_last: float
    event_file: bytes
    current_folder: os.stat_result
    read_as_text: frozenset[str]
    """Source files, which the event file names only if they turn out to matter."""


def pause_file(scratch: str, session: int) -> Path:
    return Path(scratch, f"pause-{session}")


def places_of(assignment: Assignment) -> Places:
    return Places(
        root=str(assignment.checkout.root),
        worktree=str(assignment.checkout.worktree),
        scratch=assignment.scratch,
        other_worktrees=tuple(map(str, assignment.checkout.other_worktrees)),
    )


class _Child(JobProcess):
    def __init__(self, assignment: Assignment, places: Places, to_parent: socket.socket) -> None:
        super().__init__(assignment, places)
        self._to_parent = to_parent
        self._began = time.monotonic()
        self._paused_after = 0.0
        self._timeout: float | None = None
        self._inherited_files = list(forking.open_files()) if assignment.sharing.family else []

    def start_timeout(self, seconds: float) -> None:
        self._timeout = seconds
        self._to_parent.send(START_MY_TIMEOUT + b"%f" % seconds)

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def seconds_since_pause(self) -> float:
        return self.seconds() - self._paused_after

    def report_progress(self) -> None:
        if self.position and self.assignment.sharing.family:
            self._to_parent.send(STEPS_DONE + b"%d" % self.position.steps_done)

    def pause(self) -> None:
        watcher = tracer.current()
        if not (self.position and watcher and self.assignment.sharing.family and self.may_be_copied()):
            return
        seconds, since_last = self.seconds(), self.seconds_since_pause()
        with tracer.paused():
            own_files = [*self._inherited_files, self._to_parent.fileno(), watcher.event_file.fileno()]
            if forking.is_safe(own_files, watcher.temporary_paths, self.threads_of_torchs_pool):
                watcher.note_calls_so_far()
                self.modules_of_torch()
                pause = Pause(
                    position=self.position,
                    seconds=seconds,
                    seconds_since_last=since_last,
                    event_file=watcher.event_file.contents(),
                    current_folder=os.stat(os.curdir),
                    read_as_text=watcher.sources_read_as_text(),
                )
                self._leave_template(pause, watcher)
        self._began, self._paused_after = time.monotonic() - seconds, seconds

    def _leave_template(self, pause: Pause, watcher: tracer.Tracer) -> None:
        outcome = forking.leave_template(self._to_parent)
        if isinstance(outcome, forking.Template):
            pause_file(self.assignment.scratch, outcome.session).write_bytes(pickle.dumps(pause))
            with outcome.line:
                message = LEFT_A_TEMPLATE + b"%d" % outcome.session
                socket.send_fds(self._to_parent, [message], [outcome.line.fileno()])
            return
        self._take_over(outcome)
        watcher.event_file.move_to(outcome.scratch)

    def _take_over(self, handover: forking.Handover) -> None:
        os.setsid()
        die_with_parent()
        self.pid, self._to_parent = os.getpid(), handover.to_parent
        # The parent tells whose a system call is by the session, so it must know ours before we open anything.
        self._to_parent.send(HELLO + b"%d" % self.pid)
        self._to_parent.recv(1)
        earlier = self.assignment
        self._turn_to(handover.scratch)
        if Path(earlier.scratch).parent != Path(handover.scratch).parent:  # It is a later command's job.
            linecache.clearcache()
            importlib.invalidate_caches()
        if self._timeout:
            self.start_timeout(self._timeout)

    def end(self) -> None:
        sys.stdout.flush()
        os._exit(0)

    def wait_for_next_job(self) -> None:
        sys.stdout.flush()
        self._to_parent.send(WANTS_ANOTHER_JOB)
        self._turn_to(os.fsdecode(self._to_parent.recv(8192)))

    def _turn_to(self, scratch: str) -> None:
        send_output_to(scratch)
        earlier, self.assignment = self.assignment, _read_assignment(scratch)
        self.places.add_scratch(scratch)
        _change_variables(earlier.variables, self.assignment.variables)


def run(assignment: Assignment, places: Places, to_parent: socket.socket) -> NoReturn:
    try:
        die_with_parent()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        _change_variables(dict(os.environ), assignment.variables)
        if assignment.config.trace_native and not isinstance(assignment.job, TimeJob):
            _have_syscalls_watched(to_parent, places)
        if places.is_a_copy:
            writes.guard(places)
        if assignment.checkout.is_offline:
            sys.addaudithook(_refuse_other_hosts)
        execute(_Child(assignment, places, to_parent))
        sys.stdout.flush()
    except BaseException as error:
        print(*traceback.format_exception_only(error), end="", file=sys.stderr, flush=True)
        os._exit(1)
    # Skipping the interpreter's shutdown saves more time than a small key takes.
    os._exit(0)


def adopt_orphans() -> None:
    """For the parent, since a template outlives the process that left it."""
    if sys.platform == "linux":
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_long(1))


def _read_assignment(scratch: str) -> Assignment:
    assignment: Assignment = pickle.loads(syscalls.read_unwatched(f"{scratch}/{ASSIGNMENT_FILE}"))
    return assignment


def _change_variables(old: Mapping[str, str], new: Mapping[str, str]) -> None:
    """Those that the project has set itself stay."""
    for name in {*old, *new}:
        if old.get(name) != new.get(name) and os.environ.get(name) == old.get(name):
            if name in new:
                os.environ[name] = new[name]
            else:
                del os.environ[name]


def _refuse_other_hosts(event: str, args: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" and args[0] not in (None, "localhost", "127.0.0.1", "::1"):
        raise OSError(errno.ENETUNREACH, "this run may download nothing")


def _have_syscalls_watched(to_parent: socket.socket, places: Places) -> None:
    listener = syscalls.install(is_in_a_copy=places.is_a_copy)
    if listener is not None:
        socket.send_fds(to_parent, [WATCH_MY_SYSCALLS], [listener])
        os.close(listener)


def preload(modules: Iterable[str]) -> None:
    # Some imports ask whether CUDA is there. Asking the driver would start it before a job has chosen its GPU.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    for module in modules:
        with suppress(Exception):  # The job meets the same error, and reports it.
            importlib.import_module(module)
    gc.freeze()


def _start_again_without_preloads(scratch: str, variables: Mapping[str, str]) -> NoReturn:
    orders, to_ourselves = os.pipe()
    os.write(to_ourselves, b"\n" + os.fsencode(scratch))
    os.dup2(orders, 0)
    os.execve(sys.executable, sys.orig_argv, variables)


def main() -> None:
    """The parent names the modules to import, and then, perhaps much later, the job's scratch folder."""
    gc.disable()
    readers.install()
    to_parent = socket.socket(fileno=int(sys.argv[1]))
    to_parent.set_inheritable(False)
    variables, preloaded = dict(os.environ), Preloaded()
    preload(sys.stdin.buffer.readline().decode().split())
    preloaded.note_files()
    if scratch := os.fsdecode(sys.stdin.buffer.read()):
        send_output_to(scratch)
        assignment = _read_assignment(scratch)
        places = places_of(assignment)
        if preloaded.would_hide_project(assignment, places):
            to_parent.set_inheritable(True)
            _start_again_without_preloads(scratch, variables)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        run(assignment, places, to_parent)
    os._exit(0)
