"""Which job starts next, and where."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from baselinekit.config import Config, Platform
from baselinekit.model.measurements import (
    Instrument,
    Job,
    MeasureJob,
    is_of_variations,
    may_share_a_session,
    processes_of,
)
from baselinekit.processes import hardware
from baselinekit.processes.batches import OpenBatch
from baselinekit.worker.assignment import platform_for

MOST_ON_ONE_ACCELERATOR = 4


class Group(NamedTuple):
    """Jobs that begin alike."""

    device: str
    platform: str
    file: str
    instruments: tuple[Instrument, ...]
    may_have_company: bool
    session: object = None
    """Set for tests. Those that have the same run in one pytest session."""


@dataclass(eq=False)
class Turn:
    """A job that is running."""

    job: Job
    group: Group
    gpu: str | None
    """Which one, as CUDA_VISIBLE_DEVICES names it, where there are several. Ranks get them all."""
    followers: int = 0
    """How many of its group will find no free core."""
    has_shared_its_accelerator: bool = False
    batch: OpenBatch | None = None
    """For a test. The job then stands for all of these."""


def gpus_to_share_out(platform: Platform) -> list[str]:
    """Empty if each key is to see what the platform's variables show, as one that names several GPUs wants."""
    if platform.device != "cuda" or "CUDA_VISIBLE_DEVICES" in platform.env:
        return []
    gpus = hardware.gpus(os.environ)
    return gpus if len(gpus) > 1 else []


class Schedule:
    """Each core keeps to one group while there are others for the rest, so that few processes do many jobs."""

    def __init__(
        self,
        config: Config,
        most_at_once: int,
        jobs: Iterable[Job],
        is_test_file: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._is_test_file = cache(is_test_file)
        self._config, self._most_at_once = config, most_at_once
        self._waiting: dict[str, dict[Group, deque[Job]]] = {}
        """By device."""
        self._running: list[Turn] = []
        self._refusals: set[tuple[Job, str]] = set()
        """Each job with a GPU on which it found its platform unavailable."""
        for job in jobs:
            self.add(job)

    def add(self, job: Job) -> None:
        session: object = None
        if isinstance(job, MeasureJob) and (is_of_variations(job.file) or self._is_test_file(job.file)):
            is_alone = not may_share_a_session(job) or self._config.isolate
            session = job if is_alone else (job.in_order, job.is_fresh)
        expects_an_answer = isinstance(job, MeasureJob) and bool(job.expected) and not (job.ranks or session)
        group = Group(
            platform_for(self._config, job).device,
            job.key.platform if isinstance(job, MeasureJob) else "",
            job.file,
            job.instruments,
            may_have_company=expects_an_answer and not self._config.isolate,
            session=session,
        )
        self._waiting.setdefault(group.device, {}).setdefault(group, deque()).append(job)

    @property
    def is_done(self) -> bool:
        return not self._running and not any(self._waiting.values())

    @property
    def running(self) -> list[Job]:
        jobs = (job for turn in self._running for job in (turn.batch.jobs if turn.batch else [turn.job]))
        return list(dict.fromkeys(jobs))

    def take_waiting(self) -> list[Job]:
        """They will not start."""
        jobs = [job for groups in self._waiting.values() for queue in groups.values() for job in queue]
        self._waiting.clear()
        return jobs

    def turns_to_start(self) -> Iterator[Turn]:
        for groups in self._waiting.values():
            while groups and (turn := self._first_turn_of(groups, self._least_busy(groups))):
                queue = groups[turn.group]
                if turn.group.session:
                    turn.batch = OpenBatch(job for job in queue if isinstance(job, MeasureJob))
                    queue.clear()
                else:
                    queue.popleft()
                if not queue:
                    del groups[turn.group]
                self._begin(turn)
                free = max(0, self._most_at_once - len(self._running)) if turn.group.device == "cpu" else 0
                turn.followers = max(0, len(queue) - free) if turn.group.may_have_company else 0
                yield turn
        yield from self._helpers()

    def _helpers(self) -> Iterator[Turn]:
        """One large file must not leave the other cores idle."""
        for turn in list(self._running):
            while turn.batch and turn.batch.wants_help and turn.group.device == "cpu":
                if sum(processes_of(other.job) for other in self._running) >= self._most_at_once:
                    return
                yield self._begin(replace(turn))

    def _begin(self, turn: Turn) -> Turn:
        self._running.append(turn)
        if turn.batch:
            turn.batch.processes += 1
        return turn

    def end(self, turn: Turn) -> None:
        self._running.remove(turn)
        if turn.batch:
            turn.batch.processes -= 1

    def has_another_gpu_for(self, refused: Turn) -> bool:
        """A platform's `available` function may accept only some of a machine's GPUs."""
        if refused.gpu is None:
            return False
        self._refusals.add((refused.job, refused.gpu))
        return bool(self._gpus_for(refused.job))

    def _gpus_for(self, job: Job) -> list[str]:
        gpus = gpus_to_share_out(platform_for(self._config, job))
        return [gpu for gpu in gpus if (job, gpu) not in self._refusals]

    def _least_busy(self, groups: Iterable[Group]) -> Group:
        busy = Counter(turn.group for turn in self._running)
        return next((group for group in groups if not busy[group]), None) or min(groups, key=busy.__getitem__)

    def _first_turn_of(self, groups: dict[Group, deque[Job]], group: Group) -> Turn | None:
        """None if there is no room for it."""
        job = groups[group][0]
        processes = processes_of(job) + sum(processes_of(turn.job) for turn in self._running)
        if self._running and processes > self._most_at_once:  # A key with more ranks than that runs alone.
            return None
        if group.device == "cpu":
            return Turn(job, group, None)
        on_device = [turn for turn in self._running if turn.group.device == group.device]
        if on_device and max(processes_of(each) for each in (job, *(turn.job for turn in on_device))) > 1:
            return None
        gpus: list[str | None] = [*self._gpus_for(job)] if processes_of(job) == 1 else []
        by_gpu = {gpu: [turn for turn in on_device if turn.gpu == gpu] for gpu in gpus or [None]}
        for gpu, others in sorted(by_gpu.items(), key=lambda each: len(each[1])):
            groups_there = (group, *(turn.group for turn in others))
            # Such a job runs again by itself if it goes wrong, as it does when memory runs out.
            may_join = len(others) < MOST_ON_ONE_ACCELERATOR and all(
                each.may_have_company for each in groups_there
            )
            if not others or may_join:
                for turn in others:
                    turn.has_shared_its_accelerator = True
                return Turn(job, group, gpu, has_shared_its_accelerator=bool(others))
        return None
