"""The parent that keys are forked from. It holds third-party imports, and never runs project code.

It has one thread and runs no tensor operation, since a child would hang on a thread pool that it inherited.
"""

import gc
import importlib
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from baselinekit import environment
from baselinekit.fixtures import readers
from baselinekit.fixtures.places import Places
from baselinekit.measurements import Measurement, Request

Client = Any
"""A `multiprocessing.connection.Connection`, which is generic only to type checkers."""

_WITH_TORCH = ("baselinekit.fixtures.modules",)
"""Our own modules that import torch."""


class Parent:
    def __init__(self) -> None:
        # Collecting during imports is wasted time, and afterwards it would touch pages that children share.
        gc.disable()
        # Some imports ask whether CUDA is there. Asking the driver would leave it unusable in every child.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        readers.install()
        from baselinekit.fixtures import draws
        from baselinekit.runners.process import Process

        # Each child would otherwise work these out for itself.
        draws.quantiles()
        environment.processor()
        self._start = Process
        self.clients: dict[int, Client] = {}
        self.processes: dict[int, tuple[Process, Client]] = {}
        self.extra: dict[int, Callable[[], None]] = {}
        """More descriptors to wait on, each with what to do when it is readable."""
        self._tried: set[str] = set()
        self._own = set(sys.modules)
        self._held: tuple[int, dict[str, str]] = (0, {})
        self._wakeup, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    def preload(self, names: Sequence[str]) -> None:
        began = time.monotonic()
        for name in [*names, *(_WITH_TORCH if "torch" in names else ())]:
            if name not in self._tried and name not in sys.modules:
                self._tried.add(name)
                with suppress(Exception):  # The child meets the same error, and reports it.
                    importlib.import_module(name)
        for process, _ in self.processes.values():
            process.deadline += time.monotonic() - began
        gc.freeze()

    def _can_fork(self, request: Request, places: Places) -> bool:
        """Not with threads, a CUDA context, or a module that the project has its own version of."""
        if self._held[0] != len(sys.modules):
            tops = {name: module for name, module in list(sys.modules.items()) if "." not in name}
            files = {name: vars(tops[name]).get("__file__") for name in tops.keys() - self._own if tops[name]}
            self._held = (
                len(sys.modules),
                {name: file for name, file in files.items() if isinstance(file, str)},
            )
        held = self._held[1]
        roots = [
            path for root in request.import_roots if os.path.isdir(path := os.path.join(request.root, root))
        ]
        shadowed = any(
            name.removesuffix(".py") in held.keys() - sys.stdlib_module_names
            and (name.endswith(".py") or os.path.exists(os.path.join(root, name, "__init__.py")))
            for root in roots
            for name in os.listdir(root)
            if name.removesuffix(".py") in held
        )
        return not (
            request.config.runner == "spawn"
            or shadowed
            or threading.active_count() > 1
            or _holds_a_gpu()
            or any(os.path.isabs(file) and not places.is_system(file) for file in held.values())
        )

    def step(self, longest: float) -> None:
        """Wait for something to happen, and deal with it."""
        owners = {
            number: process for process, _ in self.processes.values() for number in process.descriptors()
        }
        waiting = select.poll()
        for descriptor in (self._wakeup, *self.clients, *self.extra, *owners):
            waiting.register(descriptor, select.POLLIN)
        left = min(
            [longest, *(process.deadline - time.monotonic() for process, _ in self.processes.values())]
        )
        for descriptor, events in waiting.poll(max(left, 0) * 1000):
            if descriptor in owners:
                owners[descriptor].attend(descriptor, readable=bool(events & select.POLLIN))
                continue
            if descriptor == self._wakeup:
                os.read(descriptor, 4096)
                self._reap()
            elif descriptor in self.extra:
                self.extra[descriptor]()
            else:
                self._hear(self.clients[descriptor])
            break  # Descriptors have come or gone.
        for process, _ in self.processes.values():
            if process.deadline <= time.monotonic():
                process.expire()

    def _hear(self, client: Client) -> None:
        try:
            request, imports = client.recv()
        except (EOFError, OSError):
            self.drop(client)
            return
        self.preload(imports)
        others = [number for process, _ in self.processes.values() for number in process.descriptors()]
        try:
            inherited = [self._wakeup, self._waker, *self.clients, *self.extra, *others]
            places = Places(request)
            process = self._start(request, places, fork=self._can_fork(request, places), inherited=inherited)
        except OSError as error:
            _tell(client, request, Measurement(error=f"its process could not be started: {error}."), [])
        else:
            self.processes[process.pid] = process, client

    def _reap(self) -> None:
        for pid in list(self.processes):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                process, client = self.processes.pop(pid)
                process.release()
                _tell(client, process.request, *process.outcome(status))

    def drop(self, client: Client) -> None:
        for pid, (process, owner) in list(self.processes.items()):
            if owner is client:
                process.signal(signal.SIGKILL)
                os.waitpid(pid, 0)
                process.release()
                del self.processes[pid]
        del self.clients[client.fileno()]
        client.close()

    def close(self) -> None:
        for client in list(self.clients.values()):
            self.drop(client)


def _holds_a_gpu() -> bool:
    """Any library may have started the driver, and torch would not know."""
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{number}") in ("/dev/nvidia-uvm", "/dev/kfd", "/dev/dxg"):
                return True
    return False


def _tell(client: Client, request: Request, measurement: Measurement, imported: list[str]) -> None:
    with suppress(OSError):
        client.send((request.scratch, measurement, imported))


def main() -> None:
    parent, descriptor = Parent(), int(sys.argv[1])
    parent.clients[descriptor] = Connection(descriptor)
    try:
        while parent.clients:
            parent.step(3600)
    except SystemExit:
        pass
    finally:
        parent.close()
    os._exit(0)
