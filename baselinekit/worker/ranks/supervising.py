"""Starting a fixture's ranks, and ending them all as soon as one has failed."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Pipe, wait
from typing import Any

import torch
import torch.distributed

from baselinekit.model.failures import Failed, FailureKind
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.worker import crashes
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import Unavailable
from baselinekit.worker.process import JobProcess, send_output_to
from baselinekit.worker.ranks import forking
from baselinekit.worker.ranks.forking import RankProcess
from baselinekit.worker.ranks.rank import LastWord, Rank
from baselinekit.worker.ranks.waiting import SECONDS_BETWEEN_LOOKS, Deadlocks, whereabouts

SECONDS_OF_DEADLOCK = 3
SECONDS_TO_REPORT = 10
"""How long after the key's timeout the runner ends the supervisor, which should have named the rank by then."""
_SECONDS_FOR_OTHER_ERRORS = 0.2
# The ranks meet twice: when the fixture has returned, and when their outputs are gathered.
_RUNNING, _GATHERING, _ANSWERING = range(3)


def start(context: KeyContext, process: JobProcess, count: int, seconds: float) -> Rank | LastWord:
    """Returns in each rank, and then in the key's own process with the answer."""
    _check_device(process.assignment.platform.device, count)
    context.named_packages.add("torch")
    process.position = None  # No other job could go on from a rank.
    process.start_timeout(seconds + SECONDS_TO_REPORT)
    ranks = [RankProcess.planned(number, process) for number in range(count)]
    lines: list[Any] = []
    try:
        for rank in ranks:
            ours, theirs = Pipe()
            lines.append(ours)
            with forking.forking_a_rank(context, process):
                rank.pid = os.fork()
            if not rank.pid:
                break
            theirs.close()
        else:
            with tracer.paused():
                return _Supervisor(process, ranks, lines).last_word(seconds)
    finally:
        if os.getpid() == process.pid:
            _end(ranks)
    for line in lines:
        line.close()
    forking.become(rank, context, process)
    with tracer.paused():
        send_output_to(str(rank.folder))
    return Rank(context, rank.number, ranks, theirs)


def _check_device(device: str, count: int) -> None:
    if not torch.distributed.is_available():
        raise Unavailable("this build of torch has no torch.distributed")
    if device not in ("cpu", "cuda"):
        raise Unavailable(f"ranks run only on the devices cpu and cuda, not on {device}")
    if device == "cuda" and (found := torch.cuda.device_count()) < count:
        raise Unavailable(f"its {count} ranks need a GPU each, and this machine has {found}")


def _end(ranks: Sequence[RankProcess]) -> None:
    running = [rank for rank in ranks if rank.pid]
    for rank in running:
        rank.signal(signal.SIGKILL)
    for rank in running:
        with suppress(ChildProcessError):
            os.waitpid(rank.pid, 0)


class _Supervisor:
    def __init__(self, process: JobProcess, ranks: Sequence[RankProcess], lines: Sequence[Any]) -> None:
        self._places, self._ranks, self._lines = process.places, ranks, lines
        self._stage = _RUNNING
        self._arrived: set[int] = set()
        """Those that wait for the next stage."""
        self._words: dict[int, LastWord] = {}
        self._crashes: dict[int, LastWord] = {}

    def last_word(self, seconds: float) -> LastWord:
        deadline = time.monotonic() + seconds
        deadlocks = Deadlocks(self._places, seconds=SECONDS_OF_DEADLOCK)
        while not (self._words or self._crashes):
            if time.monotonic() > deadline:
                return LastWord(self._timed_out(seconds))
            is_quiet = not wait(self._lines, SECONDS_BETWEEN_LOOKS)
            self._hear()
            if is_quiet and not self._crashes and (stuck := deadlocks.look(self._busy_ranks())):
                return LastWord(self._deadlocked(stuck))
        if self._stage == _ANSWERING and self._words:
            return self._words[0]
        return self._first_failure()

    def _hear(self) -> None:
        for rank, line in zip(self._ranks, self._lines, strict=True):
            # An ended rank's line stays open if a worker of its own has inherited it.
            if rank.pid and (ended := os.waitpid(rank.pid, os.WNOHANG))[0]:
                cause = crashes.ended_with(os.waitstatus_to_exitcode(ended[1]))
                failed = crashes.with_last_output(cause, rank.folder / "output", self._places)
                self._crashes[rank.number], rank.pid = LastWord(failed), 0
            with suppress(EOFError, OSError):
                if line.poll():
                    if word := line.recv():
                        self._words[rank.number] = word
                    else:
                        self._arrived.add(rank.number)
        if len(self._arrived) == len(self._ranks):
            self._stage += 1
            self._arrived.clear()
            for line in self._lines:
                with suppress(OSError):
                    line.send(None)

    def _busy_ranks(self) -> list[RankProcess]:
        if self._stage == _ANSWERING:
            return [self._ranks[0]]
        return [rank for rank in self._ranks if rank.number not in self._arrived]

    def _first_failure(self) -> LastWord:
        """A crash makes the other ranks raise, and one of them may be heard first."""
        tracer.note(Event.CALLS_HIDDEN)  # The others will not get to tell what they ran.
        time.sleep(_SECONDS_FOR_OTHER_ERRORS)
        self._hear()
        number, word = min((self._crashes or self._words).items())
        if isinstance(word.answer, Failed):
            return word._replace(answer=replace(word.answer, error=f"on rank {number}, {word.answer.error}"))
        return word

    def _returned(self) -> list[str]:
        return [f"  rank {number} has returned" for number in sorted(self._arrived)]

    def _deadlocked(self, stuck: Sequence[str]) -> Failed:
        if self._stage == _GATHERING:
            cause = (
                "its DTensors cannot be gathered. Every rank of a mesh must return them, in the same order."
            )
        else:
            cause = (
                "its ranks wait for each other for ever. Each must make the same collectives, in one order."
            )
        return Failed("\n".join([cause, *stuck, *self._returned()]), kind=FailureKind.TIMED_OUT)

    def _timed_out(self, seconds: float) -> Failed:
        found = {rank.number: whereabouts(rank, self._places) for rank in self._busy_ranks()}
        late = min(found, key=lambda number: found[number].is_waiting)
        lines = [f"on rank {late}, {crashes.timed_out(seconds).error}"]
        for number, each in found.items():
            if each.place:
                lines.append(f"  rank {number} {'waits' if each.is_waiting else 'is'} at {each.place}")
        return Failed(
            "\n".join(lines + self._returned()), kind=FailureKind.TIMED_OUT, place=found[late].place
        )
