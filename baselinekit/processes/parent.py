"""The parent of all jobs. It holds torch, and never runs project code.

It has one thread and runs no tensor operation, since a child would hang on a thread pool that it inherited.
"""

import gc
import math
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from baselinekit import environment
from baselinekit.authoring import draws
from baselinekit.model.failures import Failed
from baselinekit.model.keys import Key
from baselinekit.model.routes import Route, shared_steps
from baselinekit.processes import child, forking
from baselinekit.processes.preloads import Preloaded
from baselinekit.processes.process import Process
from baselinekit.processes.spares import Interpreter, Spares
from baselinekit.processes.templates import Command, Template, Templates
from baselinekit.tracing import readers, syscalls
from baselinekit.worker.assignment import Assignment, Ending, TestsEnded, platform_for

Client = Any
"""A `multiprocessing.connection.Connection`, which is generic only to type checkers."""


class Parent:
    def __init__(self) -> None:
        # Collecting during imports is wasted time, and afterwards it would touch pages that children share.
        gc.disable()
        readers.install()
        child.adopt_orphans()
        # Each child would otherwise work these out for itself.
        draws.quantiles()
        environment.processor()
        self.clients: dict[Command, Client] = {}
        self.when_readable: dict[int, Callable[[], None]] = {}
        """More descriptors to wait on, each with what to do when it is readable."""
        self.spares = Spares()
        self.templates = Templates()
        self._processes: dict[str, Process] = {}
        """By name."""
        self._followers: dict[tuple[Command, str], int] = {}
        """For each company, how many jobs are still to come."""
        self._waiting: list[tuple[Assignment, Command]] = []
        self._passed: set[tuple[Command, str, Route]] = set()
        """The starts of routes that some process of a family has been through."""
        self._listeners: set[int] = set()
        """One for a forked or spawned process and all that descend from it, templates included."""
        self._preloaded = Preloaded()
        self._wakeup, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    def add_client(self, client: Client) -> None:
        self.clients[Command(time.time_ns())] = client

    def preload(self, names: Sequence[str]) -> None:
        began = time.monotonic()
        if new := self._preloaded.not_yet_tried(names):
            child.preload(new)
            self._preloaded.note_files()
        for process in self._processes.values():
            process.deadline += time.monotonic() - began

    def step(self, longest: float) -> None:
        """Wait for something to happen, and deal with it."""
        actions = self._actions()
        waiting = select.poll()
        for descriptor in (*self._listeners, *actions):
            waiting.register(descriptor, select.POLLIN)
        times = (min(process.deadline, process.report_at) for process in self._processes.values())
        left = min([longest, *(due - time.monotonic() for due in times)])
        for descriptor, events in waiting.poll(max(left, 0) * 1000):
            if descriptor in actions:
                actions[descriptor]()
                self._start_jobs()
                break  # Descriptors may have come or gone.
            if events & select.POLLIN:
                syscalls.answer(descriptor, self._process_of)
            else:
                self._listeners.remove(descriptor)
                os.close(descriptor)
        for process in self._processes.values():
            if process.deadline <= time.monotonic():
                process.expire()
            if process.report_at <= time.monotonic():
                self._report_tests(process)

    def _actions(self) -> dict[int, Callable[[], None]]:
        """What a process says comes before the news that it has ended."""
        actions: dict[int, Callable[[], None]] = {}
        for process in self._processes.values():
            if process.hears_child:
                actions[process.to_child.fileno()] = partial(self._hear_process, process)
        for template in self.templates:
            actions[template.line.fileno()] = partial(self._hear_template, template)
        for command, client in self.clients.items():
            actions[client.fileno()] = partial(self._hear_command, command)
        return {**actions, **self.when_readable, self._wakeup: self._reap}

    def _process_of(self, thread: int) -> Process | None:
        by_session = {process.pid: process for process in self._processes.values()}
        return next((by_session[each] for each in _sessions_above(thread) if each in by_session), None)

    def _hear_command(self, command: Command) -> None:
        try:
            assignment = self.clients[command].recv()
        except (EOFError, OSError):
            self.drop(command)
        else:
            self._waiting.append((assignment, command))

    def _hear_process(self, process: Process) -> None:
        received = process.receive()
        if isinstance(received, Template):
            self.templates.add(received)
        elif received is not None:
            self._listeners.add(received)
        elif process.is_idle:
            self._report(process, 0)
        assignment = process.assignment
        self._passed.add((process.command, assignment.sharing.family, assignment.route[: process.steps_done]))

    def _hear_template(self, template: Template) -> None:
        message = b""
        with suppress(OSError):
            message = template.line.recv(8192)
        status, _, scratch = message.partition(b" ")
        if message and os.fsdecode(scratch) in self._processes:
            self._finish(self._processes[os.fsdecode(scratch)], int(status))
        elif not message:
            self.templates.remove(template)
            for process in [each for each in self._processes.values() if each.template is template]:
                self._finish(process, signal.SIGKILL)

    def _start_jobs(self) -> None:
        waiting, self._waiting = self._waiting, []
        for assignment, command in waiting:
            if assignment.sharing.company:
                self._followers[command, assignment.sharing.company] = assignment.sharing.followers
            if idle := self._idle_process_for(assignment, command):
                idle.go_on_with(assignment)
                continue
            template = self.templates.best_for(assignment, command)
            if self._gains_by_waiting(assignment, command, template):
                self._waiting.append((assignment, command))
                continue
            try:
                process = Process(assignment, command)
                self._start(process, template)
            except OSError as error:
                self._tell(
                    command, Ending(assignment.scratch, Failed(f"its process could not be started: {error}."))
                )
            else:
                self._processes[process.name] = process
        for process in [each for each in self._processes.values() if each.is_idle]:
            if not self._followers.get((process.command, process.assignment.sharing.company)):
                self._kill(process)

    def _idle_process_for(self, assignment: Assignment, command: Command) -> Process | None:
        gpu = assignment.variables.get("CUDA_VISIBLE_DEVICES")
        for process in self._processes.values():
            is_alike = process.assignment.variables.get("CUDA_VISIBLE_DEVICES") == gpu
            is_alike &= process.assignment.sharing.company == assignment.sharing.company
            if process.is_idle and process.command is command and is_alike:
                return process
        return None

    def _gains_by_waiting(self, assignment: Assignment, command: Command, template: Template | None) -> bool:
        """Whether another process is taking its next step. Once that has left no template, nobody waits again."""
        family, done = assignment.sharing.family, template.pause.position.steps_done if template else 0
        for process in self._processes.values():
            if family and process.command is command and process.assignment.sharing.family == family:
                shared = shared_steps(assignment.route, process.assignment.route)
                if (
                    shared > max(done, process.steps_done)
                    and (command, family, assignment.route[:shared]) not in self._passed
                ):
                    return True
        return False

    def _start(self, process: Process, template: Template | None) -> None:
        assignment = process.assignment
        if template:
            process.resume(template)
            return
        if assignment.config.runner == "fork":
            self.preload(assignment.sharing.preloads)
        would_hide_project = self._preloaded.would_hide_project(assignment, process.places)
        if assignment.config.runner == "fork" and not would_hide_project and _can_fork(assignment):
            process.fork(self._descriptors())
            return
        wants_spare = bool(assignment.sharing.preloads) and not would_hide_project
        process.spawn((self.spares.take() if wants_spare else None) or Interpreter(assignment.variables))
        if wants_spare:
            self.spares.modules = assignment.sharing.preloads
            # An accelerator takes few jobs at a time, which leaves cores free. Otherwise they are all busy.
            if platform_for(assignment.config, assignment.job).device != "cpu":
                self.spares.refill()

    def _descriptors(self) -> list[int]:
        event_files = [process.event_file.fileno() for process in self._processes.values()]
        return [*self._actions(), *self._listeners, *event_files, *self.spares.descriptors(), self._waker]

    def _reap(self) -> None:
        os.read(self._wakeup, 4096)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                self.spares.forget(pid)
                for process in [each for each in self._processes.values() if each.pid == pid]:
                    self._finish(process, status)

    def _finish(self, process: Process, status: int) -> None:
        del self._processes[process.name]
        if process.assignment.batch:
            self._report_tests(process)
        process.release()
        if not process.is_idle:
            self._report(process, status)

    def _report(self, process: Process, status: int) -> None:
        scratch, running = process.assignment.scratch, process.tests.running
        ending = Ending(
            scratch,
            process.ending(status),
            process.started_warm,
            process.had_company,
            Key(running) if running else None,
        )
        self._tell(process.command, ending)

    def _report_tests(self, process: Process) -> None:
        process.report_at = math.inf
        if tests := process.tests.ended(process.event_file):
            self._tell(process.command, TestsEnded(process.assignment.scratch, tests, process.started_warm))

    def _kill(self, process: Process) -> None:
        del self._processes[process.name]
        process.signal(signal.SIGKILL)
        process.release()

    def _tell(self, command: Command, news: Ending | TestsEnded) -> None:
        with suppress(OSError):
            self.clients[command].send(news)

    def drop(self, command: Command) -> None:
        for process in [each for each in self._processes.values() if each.command is command]:
            self._kill(process)
        self._followers = {each: count for each, count in self._followers.items() if each[0] is not command}
        self._waiting = [each for each in self._waiting if each[1] is not command]
        self._passed = {each for each in self._passed if each[0] is not command}
        self.clients.pop(command).close()
        self.templates.keep_warm(command)

    def close(self) -> None:
        for template in self.templates:
            self.templates.remove(template)
        for command in list(self.clients):
            self.drop(command)


def _can_fork(assignment: Assignment) -> bool:
    if threading.active_count() > 1 or forking.holds_a_gpu():
        return False
    # Any import may have asked whether there is an XPU, after which no forked child can use one.
    return not (
        "torch" in sys.modules and platform_for(assignment.config, assignment.job).device.startswith("xpu")
    )


def _sessions_above(thread: int) -> Iterator[int]:
    """Its own, and then those of its ancestors, since a subprocess may have started a new one."""
    with suppress(OSError):
        while thread > 1:
            yield os.getsid(thread)
            with open(f"/proc/{thread}/stat", "rb") as status:
                thread = int(status.read().rpartition(b")")[2].split()[1])


def main() -> None:
    parent = Parent()
    parent.add_client(Connection(int(sys.argv[1])))
    try:
        while parent.clients:
            parent.step(3600)
    except SystemExit:
        pass
    finally:
        parent.close()
        forking.clean_up_after_openmp(os.getpid())
    os._exit(0)
