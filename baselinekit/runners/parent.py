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
from baselinekit.model.measurements import Failed, Trace
from baselinekit.runners.child import places_of
from baselinekit.runners.process import Process
from baselinekit.tracing import readers
from baselinekit.tracing.places import Places
from baselinekit.worker import draws
from baselinekit.worker.request import Request, platform_for

Client = Any
"""A `multiprocessing.connection.Connection`, which is generic only to type checkers."""


class Parent:
    def __init__(self) -> None:
        # Collecting during imports is wasted time, and afterwards it would touch pages that children share.
        gc.disable()
        # Some imports ask whether CUDA is there. Asking the driver would leave it unusable in every child.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        readers.install()
        # Each child would otherwise work these out for itself.
        draws.quantiles()
        environment.processor()
        self.clients: dict[int, Client] = {}
        self.processes: dict[int, tuple[Process, Client]] = {}
        self.when_readable: dict[int, Callable[[], None]] = {}
        """More descriptors to wait on, each with what to do when it is readable."""
        self._tried: set[str] = set()
        self._modules_at_start = set(sys.modules)
        self._preloaded_files: dict[str, str] = {}
        """The file of each top-level module that preloading brought in."""
        self._wakeup, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    def preload(self, names: Sequence[str]) -> None:
        began, modules_before = time.monotonic(), len(sys.modules)
        for name in names:
            if name not in self._tried and name not in sys.modules:
                self._tried.add(name)
                with suppress(Exception):  # The child meets the same error, and reports it.
                    importlib.import_module(name)
        for process, _ in self.processes.values():
            process.deadline += time.monotonic() - began
        if len(sys.modules) != modules_before:
            self._list_preloaded_files()
        gc.freeze()

    def _list_preloaded_files(self) -> None:
        for name in sys.modules.keys() - self._modules_at_start:
            # Older versions of torch write this one into a temporary folder, where it looks like the project's.
            if "." not in name and sys.modules[name] and name != "_remote_module_non_scriptable":
                file = vars(sys.modules[name]).get("__file__")
                if isinstance(file, str):
                    self._preloaded_files[name] = file

    def _can_fork(self, request: Request, places: Places) -> bool:
        if request.config.runner == "spawn" or threading.active_count() > 1 or _holds_a_gpu():
            return False
        # Any import may have asked whether there is an XPU, after which no forked child can use one.
        if "torch" in sys.modules and platform_for(request.config, request.job).device.startswith("xpu"):
            return False
        holds_project_code = any(
            os.path.isabs(file) and not places.is_system(file) for file in self._preloaded_files.values()
        )
        return not holds_project_code and not self._project_shadows_a_preloaded_module(request)

    def _project_shadows_a_preloaded_module(self, request: Request) -> bool:
        for root in request.checkout.import_roots:
            folder = os.path.join(request.checkout.root, root)
            for entry in os.listdir(folder) if os.path.isdir(folder) else ():
                module = entry.removesuffix(".py")
                if module not in self._preloaded_files or module in sys.stdlib_module_names:
                    continue
                if entry.endswith(".py") or os.path.exists(os.path.join(folder, entry, "__init__.py")):
                    return True
        return False

    def step(self, longest: float) -> None:
        """Wait for something to happen, and deal with it."""
        owners = {
            number: process for process, _ in self.processes.values() for number in process.descriptors()
        }
        waiting = select.poll()
        for descriptor in (self._wakeup, *self.clients, *self.when_readable, *owners):
            waiting.register(descriptor, select.POLLIN)
        left = min(
            [longest, *(process.deadline - time.monotonic() for process, _ in self.processes.values())]
        )
        for descriptor, events in waiting.poll(max(left, 0) * 1000):
            if descriptor in owners:
                owners[descriptor].on_event(descriptor, readable=bool(events & select.POLLIN))
                continue
            if descriptor == self._wakeup:
                os.read(descriptor, 4096)
                self._reap()
            elif descriptor in self.when_readable:
                self.when_readable[descriptor]()
            else:
                self._start_job_of(self.clients[descriptor])
            break  # Descriptors have come or gone.
        for process, _ in self.processes.values():
            if process.deadline <= time.monotonic():
                process.expire()

    def _start_job_of(self, client: Client) -> None:
        try:
            request, imports = client.recv()
        except (EOFError, OSError):
            self.drop(client)
            return
        self.preload(imports)
        others = [number for process, _ in self.processes.values() for number in process.descriptors()]
        try:
            inherited = [self._wakeup, self._waker, *self.clients, *self.when_readable, *others]
            places = places_of(request)
            process = Process(request, places, fork=self._can_fork(request, places), inherited=inherited)
        except OSError as error:
            _tell(client, request, Failed(f"its process could not be started: {error}."))
        else:
            self.processes[process.pid] = process, client

    def _reap(self) -> None:
        for pid in list(self.processes):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                process, client = self.processes.pop(pid)
                process.release()
                _tell(client, process.request, process.ending(status))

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


def _tell(client: Client, request: Request, ending: Trace | Failed) -> None:
    with suppress(OSError):
        client.send((request.scratch, ending))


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
