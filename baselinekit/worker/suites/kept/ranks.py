"""Keeping what each rank computes, where a test starts its own with `torch.multiprocessing`."""

import multiprocessing.connection
import multiprocessing.popen_fork
import multiprocessing.queues
import random
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch
import torch.distributed
from torch.multiprocessing.spawn import ProcessContext

from baselinekit import torch_compat
from baselinekit.errors import BaselineError
from baselinekit.model.names_of_outputs import DRAWS, of_rank
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.tracing.patching import Patches
from baselinekit.worker.context import KeyContext
from baselinekit.worker.process import JobProcess
from baselinekit.worker.ranks import forking, parcels
from baselinekit.worker.ranks.forking import RankProcess
from baselinekit.worker.ranks.waiting import SECONDS_BETWEEN_LOOKS, Deadlocks
from baselinekit.worker.suites.kept import watcher
from baselinekit.worker.suites.kept.origins import Origin, Origins, is_test_function
from baselinekit.worker.suites.kept.series import numbered
from baselinekit.worker.suites.kept.sight import Seen, Sight
from baselinekit.worker.suites.kept.sites import Kind, Site
from baselinekit.worker.suites.kept.values import are_equal, copy_of, is_shared, unwatched
from baselinekit.worker.suites.kept.watcher import Watcher, watched_by

SECONDS_OF_DEADLOCK = 10
"""Longer than a fixture's, since a test may be waiting for a short timeout of its own."""
SECONDS_TO_END = 10
"""For a rank that the test has not joined."""

_WAYS_TO_HAND_OVER = (
    (torch, "save", "saved", 0),
    (multiprocessing.queues.Queue, "put", "sent", 1),
    (multiprocessing.queues.SimpleQueue, "put", "sent", 1),
)
"""The owner and name of each function, what its values are called, and which argument they are."""


@dataclass
class _Started:
    rank: RankProcess
    name: str
    worker: BaseProcess


class RanksOfTest:
    """They are forked whatever the test asks for, so that they have the tracer and the instruments."""

    def __init__(
        self, context: KeyContext, process: JobProcess, origins: Origins, new_watcher: Callable[[], Watcher]
    ) -> None:
        self._context, self._process, self._origins, self._new_watcher = (
            context,
            process,
            origins,
            new_watcher,
        )
        self._started: list[_Started] = []
        self._counts = Counter[int]()
        self._round = 0
        """It goes up when a rank starts while no other runs."""
        self._meetings = Counter[tuple[int, int]]()
        self._not_kept: dict[str, str] = {}
        self._shared: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """The arguments of ranks that lie in shared memory, each with its values at the start."""

    def install(self, patches: Patches) -> None:
        """For one test."""
        self._started, self._counts, self._not_kept, self._shared = [], Counter(), {}, {}
        start, join = BaseProcess.start, BaseProcess.join
        join_all = ProcessContext.join

        def start_worker(worker: BaseProcess) -> None:
            number = self._number_as_rank(worker)
            if number is None:
                start(worker)
            elif why := _why_not_forked(self._process):
                self._not_kept["what its ranks compute"] = why
                start(worker)
            else:
                with watched_by(None):
                    self._start(number, worker, start)

        def join_worker(worker: BaseProcess, timeout: float | None = None) -> None:
            if timeout is None and any(each.worker is worker for each in self._started):
                self._wait_for_any([worker.sentinel])
            join(worker, timeout)

        def join_spawned(spawned: Any, timeout: float | None = None, *args: Any, **kwargs: Any) -> Any:
            if timeout is None and spawned.sentinels:
                self._wait_for_any(list(spawned.sentinels))
            return join_all(spawned, timeout, *args, **kwargs)

        patches.replace(BaseProcess, "start", start_worker)
        patches.replace(BaseProcess, "join", join_worker)
        patches.replace(ProcessContext, "join", join_spawned)

    def _number_as_rank(self, worker: Any) -> int | None:
        """None for the workers of pools, managers and DataLoaders, and for the project's other processes."""
        running = watcher.current()
        if self._context.rank is not None or not running:
            return None
        target = getattr(worker, "_target", None)
        if (number := torch_compat.number_of_spawned(target, getattr(worker, "_args", ()))) is not None:
            return number
        while isinstance(target, partial):
            target = target.func
        module = getattr(target or type(worker), "__module__", "")
        is_rank = self._origins.of_module(module) in (Origin.TEST, Origin.PROJECT) or module.startswith(
            "torch.testing"
        )
        return len(self._started) if is_rank and not running.is_within_project else None

    def _start(self, number: int, worker: Any, start: Callable[[BaseProcess], None]) -> None:
        if not self._started and torch.distributed.is_available():
            torch_compat.replace_tcp_store(self._context.of_key, self._store_for)
        self._round += not self._running()
        self._counts[number] += 1
        rank = RankProcess.planned(number, self._process)
        is_afresh = (
            worker._start_method or multiprocessing.get_start_method(allow_none=True) or "fork"
        ) != "fork"
        with unwatched():
            for tensor in _tensors_in([getattr(worker, "_args", ()), getattr(worker, "_kwargs", {})]):
                if is_afresh:  # As pickling it for a new interpreter does.
                    tensor.share_memory_()  # type: ignore[no-untyped-call]
                if is_shared(tensor):
                    self._shared.setdefault(id(tensor), (tensor, copy_of(tensor)))
        worker._Popen = multiprocessing.popen_fork.Popen
        worker.run = partial(self._run, rank, worker, worker.run, is_afresh=is_afresh)
        with forking.forking_a_rank(self._context, self._process):
            start(worker)
        rank.pid = worker.pid
        self._started.append(_Started(rank, numbered(f"rank{number}", self._counts[number]), worker))

    def _store_for(self, port: int, ranks: int) -> object:
        """A file in place of a port, which would be open to the network and could be another key's."""
        self._meetings[self._round, port] += 1
        name = f"store-{self._round}-{port}-{self._meetings[self._round, port]}"
        return torch_compat.file_store(f"{self._process.assignment.scratch}/{name}", ranks)

    def _run(self, rank: RankProcess, worker: Any, run: Callable[[], None], *, is_afresh: bool) -> None:
        forking.become(rank, self._context, self._process)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # torch has this end a rank whose parent has died.
        # New interpreters would each draw differently, which a missing broadcast has to show.
        random.seed(rank.number + 1)
        if is_afresh:
            np.random.seed(rank.number + 1)
            torch.default_generator.manual_seed(rank.number + 1)
        running, has_returned = self._new_watcher(), False
        try:
            with Patches() as patches, watched_by(running):
                for owner, function, words, position in _WAYS_TO_HAND_OVER:
                    patches.call_before(owner, function, partial(_on_handing_over, running, words, position))
                target, args = torch_compat.target_of(worker)
                if not is_test_function(target or run):  # It is the project's, so all of it is one step.
                    running.before_call(sys._getframe(), Site(Kind.CALL, "target()"), None, target, args, {})
                try:
                    run()
                    has_returned = True
                except SystemExit as leaving:
                    has_returned = not leaving.code
                    raise
                finally:
                    running.after_step(sys._getframe(), None)
        finally:
            outputs = running.sight.outputs() if has_returned else {}
            parcels.send(rank, self._context, outputs, running.sight.seen() if has_returned else None)

    def _running(self) -> list[_Started]:
        return [each for each in self._started if not _has_ended(each.worker, 0)]

    def _wait_for_any(self, sentinels: list[int]) -> None:
        deadlocks = Deadlocks(self._process.places, seconds=SECONDS_OF_DEADLOCK)
        while not multiprocessing.connection.wait(sentinels, SECONDS_BETWEEN_LOOKS):
            running = [each.rank for each in self._running()]
            with tracer.paused():
                stuck = deadlocks.look(running)
            if stuck:
                for rank in running:
                    rank.signal(signal.SIGKILL)
                raise BaselineError("\n".join(["its ranks wait for each other for ever.", *stuck]))

    def outputs(self, into: Sight) -> Iterator[tuple[str, object]]:
        """Also adds what is known of them to what the test itself saw."""
        into.not_kept |= self._not_kept
        for each in self._started:
            _has_ended(each.worker, 0 if each.worker.daemon else SECONDS_TO_END)
        arrived = [parcels.receive(each.rank, self._context) for each in self._started]
        if None in arrived:
            tracer.note(Event.CALLS_HIDDEN)
        # How far the others got after one had failed is a matter of chance.
        if not all(parcel and parcel.about_outputs for parcel in arrived):
            into.not_kept["what its ranks compute"] = "since one of them did not return"
            return
        for started, parcel in zip(self._started, filter(None, arrived), strict=True):
            seen: Seen = parcel.about_outputs
            prefix = f"{started.name}."
            into.in_full_detail.update(prefix + name for name in seen.in_full_detail)
            into.not_kept |= {prefix + name: kind for name, kind in seen.not_kept.items()}
            into.dtypes |= seen.dtypes
            self._context.dict_keys |= seen.dict_keys
            yield from (
                (of_rank(started.name, name), value)
                for name, value in parcel.outputs.items()
                if name != DRAWS
            )
        for number, (tensor, before) in enumerate(self._shared.values(), 1):
            with unwatched():
                has_changed = not are_equal(tensor, before)
            if has_changed:
                yield numbered("shared", number), copy_of(tensor)


def _on_handing_over(running: Watcher, words: str, position: int, *args: object, **kwargs: object) -> None:
    """Only the project's counts. What test code hands over is kept already, as far as it comes from there."""
    if running.is_within_project:
        running.on_item(Site(Kind.CALL, words), args[position] if len(args) > position else kwargs.get("obj"))


def _why_not_forked(process: JobProcess) -> str:
    """Empty if a forked rank would work as the one that the test asks for."""
    if sys.platform != "linux":
        return "which only Linux can follow"
    if process.assignment.platform.device != "cpu" or torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return "on an accelerator"
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return "since the test's own process has a process group"
    return ""


def _has_ended(worker: BaseProcess, seconds: float) -> bool:
    try:
        return bool(multiprocessing.connection.wait([worker.sentinel], seconds))
    except ValueError:  # The test has closed it.
        return True


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.nn.Module):
        yield from _tensors_in([*value.parameters(), *value.buffers()])
    elif isinstance(value, torch.Tensor) and value.layout is torch.strided and value.is_cpu:
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(each)
