"""Running jobs on this machine, in parallel, from one parent for each set of variables."""

import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from baselinekit import environment
from baselinekit.config import Config, Platform
from baselinekit.errors import BaselineError
from baselinekit.keys import platform_of
from baselinekit.measurements import Job, Measurement, Request
from baselinekit.project import Checkout
from baselinekit.runners import daemon, hardware, launch
from baselinekit.runners.preloads import Preloads


def platform_for(config: Config, job: Job) -> Platform:
    return config.platform(platform_of(job.key)) if job.key else Platform("cpu")


def variables_for(config: Config, job: Job, *, fresh: bool = False) -> dict[str, str]:
    return environment.for_fixtures(config.threads, int(fresh), platform_for(config, job).env)


@dataclass
class _Line:
    """A connection to a parent, and the jobs that it is running, by scratch folder."""

    connection: Any
    process: subprocess.Popen[bytes] | None
    variables: Mapping[str, str]
    running: dict[str, tuple[Job, str]] = field(default_factory=dict)
    preloaded: set[str] = field(default_factory=set)

    def close(self) -> None:
        self.connection.close()
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(5)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()


class LocalRunner:
    def __init__(self, checkout: Checkout, scratch: Path, jobs: int = 0) -> None:
        self._checkout = checkout
        self._config = checkout.config
        self._scratch = scratch
        self._width = jobs or checkout.config.jobs or max(1, hardware.cores() // checkout.config.threads)
        self._preloads = Preloads(checkout)
        self._lines: dict[object, _Line] = {}
        self._use_daemon = True

    def why_unavailable(self, device: str) -> str:
        return hardware.why_unavailable(device)

    def run(self, jobs: Sequence[Job], *, fresh: bool = False) -> Iterator[tuple[Job, Measurement]]:
        queues: dict[str, deque[Job]] = {}
        for job in jobs:
            queues.setdefault(platform_for(self._config, job).device, deque()).append(job)
        while any(queues.values()) or self._busy():
            for device, queue in queues.items():
                while (
                    queue
                    and len(self._busy()) < self._width
                    and (slot := self._free_slot(device)) is not None
                ):
                    self._send(queue.popleft(), slot, fresh)
            lines = {line.connection: name for name, line in self._lines.items() if line.running}
            for connection in wait(list(lines)):
                line = self._lines[lines[connection]]
                try:
                    folder, measurement, imported = line.connection.recv()
                except (EOFError, OSError):
                    for job in self._lost(lines[connection]):
                        queues[platform_for(self._config, job).device].append(job)
                    continue
                job, _ = line.running.pop(folder)
                self._preloads.learn(job, imported)
                yield job, measurement

    def _busy(self) -> list[str]:
        return [slot for line in self._lines.values() for _, slot in line.running.values()]

    def _free_slot(self, device: str) -> str | None:
        """An accelerator runs one job at a time."""
        if device == "cpu":
            return ""
        several = device == "cuda" and len(hardware.gpus()) > 1
        slots = [f"gpu {name}" for name in hardware.gpus()] if several else [device]
        return next((slot for slot in slots if slot not in self._busy()), None)

    def _send(self, job: Job, slot: str, fresh: bool) -> None:
        checkout = self._checkout
        config = self._config if sys.platform == "linux" else self._config._replace(runner="spawn")
        extra = tuple(sorted(platform_for(config, job).env.items()))
        wanted = self._preloads.for_job(job) if config.runner == "fork" else []
        # Jobs that need only NumPy have a parent of their own, which never holds torch.
        name = fresh, extra, bool(wanted)
        if name not in self._lines:
            variables = variables_for(self._config, job, fresh=fresh)
            self._lines[name] = self._connect(variables, may_share=not fresh and not extra)
        line = self._lines[name]
        gpu = {"CUDA_VISIBLE_DEVICES": slot.removeprefix("gpu ")} if slot.startswith("gpu ") else {}
        request = Request(
            job,
            config,
            root=str(checkout.root),
            origin=str(checkout.origin),
            prefix=checkout.prefix,
            import_roots=tuple(checkout.import_roots),
            cache=str(checkout.cache),
            scratch=tempfile.mkdtemp(dir=self._scratch),
            variables={**line.variables, **gpu},
        )
        imports = [module for module in wanted if module not in line.preloaded]
        line.preloaded.update(imports)
        line.running[request.scratch] = job, slot
        with suppress(OSError):  # A parent that has died is noticed when its answer is due.
            line.connection.send((request, imports))

    def _connect(self, variables: Mapping[str, str], *, may_share: bool) -> _Line:
        if may_share and self._use_daemon and (warm := daemon.attach(self._checkout, variables)):
            return _Line(warm, None, variables)
        ours, theirs = socket.socketpair()
        with theirs, open(self._scratch / "parent.log", "ab") as log:
            process = subprocess.Popen(
                launch.command("parent", theirs.fileno()),
                env=variables,
                cwd=self._scratch,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return _Line(Connection(ours.detach()), process, variables)

    def _lost(self, name: object) -> list[Job]:
        """The jobs to run again after their parent died."""
        line = self._lines.pop(name)
        line.close()
        if line.process:
            said = (self._scratch / "parent.log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise BaselineError(
                f"the process that starts the keys died (status {line.process.returncode}). {said}\n"
                'Check that `python -c "import numpy, torch"` works, or try `--runner spawn`.'
            )
        self._use_daemon = False
        return [job for job, _ in line.running.values()]

    def close(self) -> None:
        for line in self._lines.values():
            line.close()
        self._lines.clear()
        self._preloads.save()
