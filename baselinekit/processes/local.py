"""Running jobs on this machine, in parallel, from one parent for each set of variables."""

import importlib
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from baselinekit import environment, versions
from baselinekit.checkout import Checkout
from baselinekit.config import Config, Platform
from baselinekit.errors import BaselineError
from baselinekit.model import hub
from baselinekit.model.budget import Budget
from baselinekit.model.failures import OUT_OF_TIME, PUT_BACK, SHADOW_TOO_SLOW, Failed, FailureKind
from baselinekit.model.keys import Key
from baselinekit.model.measurements import (
    Answer,
    FilesRead,
    Imported,
    Instrument,
    Job,
    Measured,
    MeasureJob,
    TimeJob,
    is_of_variations,
    is_widened,
)
from baselinekit.processes import Start, daemon, hardware, launch, routes
from baselinekit.processes.preloads import Preloads
from baselinekit.processes.scheduling import Schedule, Turn
from baselinekit.processes.tries import Tries
from baselinekit.worker.assignment import Assignment, Ending, Sharing, TestAnswer, TestsEnded, platform_for

_LONGEST_WAIT = 3600


def variables_for(config: Config, job: Job, start: Start = Start.COLD) -> dict[str, str]:
    hash_seed = 1 if start is Start.FRESH else 0
    return environment.for_fixtures(config.threads, hash_seed, _own_variables(config, job))


def most_at_once(config: Config) -> int:
    return config.jobs or max(1, hardware.cores() // config.threads)


def _own_variables(config: Config, job: Job) -> Mapping[str, str]:
    variables = platform_for(config, job).env
    if isinstance(job, TimeJob):  # Its memory is to cost what it does in the user's own programs.
        return {"GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", ""), **variables}
    if Instrument.JITTERED_SHADOW in job.instruments:
        return {**variables, **hardware.other_kernels()}
    return variables


class _ParentKind(NamedTuple):
    """Jobs share a parent if they agree in all of this."""

    is_fresh: bool
    platform_variables: frozenset[tuple[str, str]]
    threads: int
    preload: tuple[str, ...]
    """The config's, which differs from one side to another."""
    holds_torch: bool
    """Jobs that need only NumPy have a parent of their own, which never holds torch."""


@dataclass
class _Parent:
    connection: Any
    process: subprocess.Popen[bytes] | None
    """None for the daemon."""
    variables: Mapping[str, str]
    running: dict[str, tuple[Assignment, Turn]] = field(default_factory=dict)
    """By scratch folder."""
    has_started_warm: bool = False

    def close(self) -> None:
        self.connection.close()
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(5)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()


class Parents(dict[_ParentKind, _Parent]):
    """The runners of all sides share these, since each takes as long to start as torch does to import."""

    def close(self) -> None:
        while self:
            self.popitem()[1].close()


class LocalRunner:
    def __init__(
        self,
        checkout: Checkout,
        parents: Parents,
        *,
        scratch: Path,
        objects_folder: Path,
        budget: Budget,
        sees_calls_of_tests: bool = True,
    ) -> None:
        if sys.platform != "linux":  # Forking is not safe there.
            checkout = checkout.with_config(checkout.config._replace(runner="spawn"))
        self._checkout = checkout
        self._config = checkout.config
        self._scratch = scratch
        self._budget, self._sees_calls_of_tests = budget, sees_calls_of_tests
        self._objects_folder = objects_folder
        self._preloads = Preloads(checkout)
        self._steps_to_load = cache(lambda file: routes.steps_to_load(file, checkout))
        self._require = cache(versions.require)
        self._parents = parents
        self._parts_of_reads: dict[object, Any] = {}
        self._hub_revisions = cache(hub.revisions)
        self._have_crashed: frozenset[Key] = frozenset()
        self._may_use_daemon = True

    def why_unavailable(self, platform: Platform) -> str:
        return hardware.why_unavailable(platform.device, ChainMap(dict(platform.env), os.environ))

    def run(self, jobs: Sequence[Job], start: Start = Start.COLD) -> Iterator[tuple[Job, Answer]]:
        schedule = Schedule(self._config, most_at_once(self._config), jobs, self._checkout.is_test_file)
        end_of_turn, tries = self._budget.end_of_turn(), Tries(schedule, start)
        for turn in schedule.turns_to_start() if self._budget.seconds_left() else ():
            self._start(turn, start)
        self._use_the_wait(jobs)
        while not schedule.is_done:
            if not self._budget.seconds_left():
                self._parents.close()
                yield from tries.given_up([*schedule.running, *schedule.take_waiting()], OUT_OF_TIME)
                return
            if time.monotonic() > end_of_turn:
                yield from tries.given_up(schedule.take_waiting(), PUT_BACK)
            for turn in schedule.turns_to_start():
                self._start(turn, tries.start_of(turn))
            for parent, news in self._news(tries):
                parent.has_started_warm |= news.started_warm
                yield from self._take(news, parent, tries)

    def _take(self, news: Ending | TestsEnded, parent: _Parent, tries: Tries) -> Iterator[tuple[Job, Answer]]:
        assignment, turn = parent.running[news.scratch]
        is_warm = parent.has_started_warm
        if isinstance(news, TestsEnded):
            shared = {id(read): read for _, read in news.tests}
            shared = {number: read.sharing(self._parts_of_reads) for number, read in shared.items()}
            for text, files_read in news.tests:
                told = TestAnswer.from_text(text)
                told = replace(told, answer=self._with_reads(told.answer, shared[id(files_read)], assignment))
                yield from tries.after_test(turn, told, is_warm=is_warm)
            return
        del parent.running[news.scratch]
        answer = self._collect(assignment, news.files_read_or_crash)
        if not turn.batch:
            yield from tries.after_key(turn, answer, had_company=news.had_company, is_warm=is_warm)
            return
        if news.running_test:
            self._have_crashed |= {news.running_test}
            told = TestAnswer(key=news.running_test, answer=answer, is_out_of_order=False)
            yield from tries.after_test(turn, told, is_warm=is_warm)
        yield from tries.after_process(turn, answer, is_warm=is_warm)

    def _news(self, tries: Tries) -> Iterator[tuple[_Parent, Ending | TestsEnded]]:
        """Waits for the next, while there is time. The jobs of a daemon that has died go back on the schedule."""
        busy = {parent.connection: kind for kind, parent in self._parents.items() if parent.running}
        seconds = min(self._budget.seconds_left(), _LONGEST_WAIT) if busy else 0
        for connection in wait(list(busy), seconds):
            parent = self._parents[busy[connection]]
            try:
                news: Ending | TestsEnded = parent.connection.recv()
            except (EOFError, OSError):
                for turn in self._turns_of_dead_parent(busy[connection]):
                    tries.begin_again(turn)
            else:
                yield parent, news

    def _use_the_wait(self, jobs: Sequence[Job]) -> None:
        """For what the command has to do anyway."""
        self._require_versions(jobs)
        is_importing_torch = any(kind.holds_torch and each.process for kind, each in self._parents.items())
        if is_importing_torch or any(map(is_widened, jobs)):
            importlib.import_module("baselinekit.verdict.shadows")  # With NumPy, which takes 0.1 s.

    def _require_versions(self, jobs: Sequence[Job]) -> None:
        """Here and not in the jobs, since a test that fails is left out, and stops no command."""
        if any(self._checkout.is_test_file(job.file) for job in jobs):
            for package in ("torch", "pytest", "pluggy"):
                self._require("running tests as keys", package)
        else:
            self._require("measuring fixtures", "torch")

    def _start(self, turn: Turn, start: Start) -> None:
        job, device = turn.job, turn.group.device
        checkout, config = self._checkout, self._config
        if device.startswith("cuda"):
            hardware.create_device_files()
        preloads, own_variables = self._preloads.for_job(job), dict(_own_variables(config, job))
        kind = _ParentKind(
            is_fresh=start is Start.FRESH,
            platform_variables=frozenset(own_variables.items()),
            threads=config.threads,
            preload=config.preload,
            holds_torch="torch" in preloads,
        )
        if kind not in self._parents:
            self._parents[kind] = self._connect(kind, variables_for(config, job, start))
        parent = self._parents[kind]
        if turn.gpu is not None:
            own_variables["CUDA_VISIBLE_DEVICES"] = turn.gpu
        if device == "cuda" and isinstance(job, MeasureJob) and job.ranks:
            own_variables["PYTORCH_NVML_BASED_CUDA_CHECK"] = (
                "1"  # No rank can be forked once the driver has started.
            )
        if _is_kept_from_gpus(job, device, checkout):
            own_variables["CUDA_VISIBLE_DEVICES"] = ""
        # Seeing calls would double a shadow's time, which goes into many small ones of ours. Nor does a repeat need it.
        sees_calls = not (job.instruments or job.is_fresh or is_of_variations(job.file)) and (
            self._sees_calls_of_tests or not checkout.is_test_file(job.file)
        )
        route = (routes.first_step(job, config, sees_calls=sees_calls), *self._steps_to_load(job.file))
        scratch = tempfile.mkdtemp(dir=self._scratch)
        is_shadow_of_test = is_widened(job) and checkout.is_test_file(job.file)
        if turn.batch:
            turn.batch.claims_file = turn.batch.claims_file or f"{scratch}/claims"
        assignment = Assignment(
            job=job,
            batch=turn.batch.for_a_process(self._have_crashed) if turn.batch else None,
            checkout=checkout,
            scratch=scratch,
            variables={**parent.variables, **environment.fresh_caches(scratch), **own_variables},
            route=route,
            sees_calls=sees_calls,
            most_seconds=self._budget.seconds_for_a_shadow if is_shadow_of_test else math.inf,
            sharing=Sharing(
                family=routes.family_of(job, checkout, own_variables),
                preloads=preloads,
                stays_warm=parent.process is None and not checkout.is_copy,
                may_start_warm=parent.process is None and start is Start.WARM,
                company=f"{checkout.root} {turn.group} {start} {route[-1]}"
                if turn.group.may_have_company
                else "",
                followers=turn.followers,
            ),
        )
        parent.running[assignment.scratch] = assignment, turn
        with suppress(OSError):  # A parent that has died is noticed when its answer is due.
            parent.connection.send(assignment)

    def _collect(self, assignment: Assignment, files_read_or_crash: FilesRead | Failed) -> Answer:
        if isinstance(files_read_or_crash, Failed):
            is_too_slow = (
                files_read_or_crash.kind is FailureKind.TIMED_OUT and assignment.most_seconds < math.inf
            )
            return SHADOW_TOO_SLOW if is_too_slow else files_read_or_crash
        answer, modules_of_torch = assignment.read_answer()
        self._preloads.learn(assignment.job, modules_of_torch)
        return self._with_reads(answer, files_read_or_crash.sharing(self._parts_of_reads), assignment)

    def _with_reads(self, answer: Answer, files_read: FilesRead, assignment: Assignment) -> Answer:
        if isinstance(answer, Measured):
            for name in answer.objects:
                if not os.path.exists(target := f"{self._objects_folder}/{name}"):
                    os.replace(f"{assignment.scratch}/{name}", target)
            if revisions := self._hub_revisions(files_read.dependencies):
                answer = replace(answer, provenance=replace(answer.provenance, hub=revisions))
        return replace(answer, files_read=files_read) if isinstance(answer, (Imported, Measured)) else answer

    def _connect(self, kind: _ParentKind, variables: Mapping[str, str]) -> _Parent:
        if self._may_use_daemon and not kind.is_fresh and not kind.platform_variables:
            connection = daemon.attach(self._checkout, variables, may_start=kind.holds_torch)
            if connection:
                return _Parent(connection, None, variables)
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
        return _Parent(Connection(ours.detach()), process, variables)

    def _turns_of_dead_parent(self, kind: _ParentKind) -> list[Turn]:
        """The daemon's jobs can run again without it. If a parent of our own dies, the next would too."""
        parent = self._parents.pop(kind)
        parent.close()
        if parent.process:
            last_line = (self._scratch / "parent.log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise BaselineError(
                f"the process that starts the keys died (status {parent.process.returncode}). {last_line}\n"
                'Check that `python -c "import numpy, torch"` works, or try `--runner spawn`.'
            )
        self._may_use_daemon = False
        return [turn for _, turn in parent.running.values()]

    def close(self) -> None:
        self._preloads.save()


def _is_kept_from_gpus(job: Job, device: str, checkout: Checkout) -> bool:
    """Code that uses a GPU where there is one would fail its cpu key there.

    A file of fixtures may need one to be imported, and a platform of the user's own may use one without torch.
    So with a GPU, such a file is imported once more for its keys of the CPU.
    """
    if checkout.is_test_file(job.file) or Instrument.ON_CPU in job.instruments:
        return not device.startswith("cuda")
    return isinstance(job, MeasureJob) and job.key.platform == "cpu" and not hardware.why_unavailable("cuda")
