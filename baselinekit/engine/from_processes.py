"""Measuring any side's code in processes, through the memo."""

import posixpath
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from baselinekit import environment
from baselinekit.checkout import Checkout
from baselinekit.engine import copies, faithful, suites
from baselinekit.engine.copies import OnDisk
from baselinekit.engine.disk_caches import DiskCaches
from baselinekit.engine.measurer import AnyJob
from baselinekit.engine.news import News
from baselinekit.engine.observe import PathFacts
from baselinekit.engine.priorities import Waves
from baselinekit.engine.select import pinned_image
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.errors import BaselineError
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.failures import PUT_BACK, Failed, Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key
from baselinekit.model.measurements import (
    Answer,
    FilesRead,
    Imported,
    ImportJob,
    Instrument,
    Job,
    Measured,
    MeasureJob,
    TimeJob,
    is_of_variations,
    is_widened,
)
from baselinekit.model.sides import Side
from baselinekit.processes import Runner, Start, screening
from baselinekit.processes.local import variables_for
from baselinekit.processes.private_sources import PrivateSources
from baselinekit.selection.memo import Memo

_MOST_OTHER_COPIES = 3
"""Baselines may come from hundreds of commits, which the disk has no room for all at once."""


class MemoUse(Enum):
    USE = auto()
    REFRESH = auto()
    """Run every key, and remember it."""
    IGNORE = auto()


class _Look(NamedTuple):
    """Whether a run that read these files was one of the side's own code."""

    files_read: FilesRead
    was_edited_meanwhile: bool
    why_unfaithful: str


class ProcessMeasurer:
    """A `Measurer`. It runs its own side itself, and has one more of its kind for each other side."""

    def __init__(
        self,
        session: Session,
        side: Side = Side(WORKTREE),
        *,
        memo: MemoUse,
        options: RunnerOptions | None = None,
        attempt: str = "",
    ) -> None:
        """Whatever the memo has of the same `attempt` counts as run by this command, repeats included."""
        self.side, self._attempt = side, attempt
        self._session, self._project, self._options = session, session.project, options or session.options
        self._began_ns = time.time_ns()
        # The memo speaks only of this machine.
        self._memo_use = MemoUse.IGNORE if self._options.uses_ray else memo
        self._others: dict[Side, ProcessMeasurer] = {}
        """The one that was used longest ago first."""
        self._imports: dict[Job, Answer] = {}
        self._variables: dict[object, dict[str, str]] = {}
        self._private_sources: dict[object, PrivateSources] = {}
        self._latest_look: _Look | None = None
        self._real_runs: dict[Key, Measured] = {}
        """The runs without instruments, whose lists of calls also stand for their shadows'."""
        if copies.needs_copy(self._project, side):
            self._on_disk = copies.make_copy(self._project, side, session.scratch)
        else:
            self._on_disk = OnDisk(self._project.worktree)
        checkout = self._on_disk.checkout
        self.checkout: Checkout = checkout.with_config(self._options.applied_to(checkout.config))

    def measure(self, side: Side, jobs: Sequence[AnyJob]) -> Mapping[AnyJob, Any]:
        if side == self.side:
            return self._measure(jobs)
        try:
            return self._measurer_of(side)._measure(jobs)
        except BaselineError as error:  # Its config may lack the key's platform, or no longer be valid.
            return dict.fromkeys(jobs, Failed(str(error), ran_now=False))

    @contextmanager
    def for_side(self, side: Side, options: RunnerOptions | None = None) -> Iterator["ProcessMeasurer"]:
        """For a command that is about that side for a while. Its copy goes at the end, and its objects stay."""
        other = self._new_measurer_of(side, options or self._options)
        try:
            yield other
        finally:
            other._remove_copies()

    def _measurer_of(self, side: Side) -> "ProcessMeasurer":
        is_known = side in self._others
        self._others[side] = (
            self._others.pop(side) if is_known else self._new_measurer_of(side, self._options)
        )
        if len(self._others) > _MOST_OTHER_COPIES:
            self._others.pop(next(iter(self._others)))._remove_copies()
        return self._others[side]

    def _new_measurer_of(self, side: Side, options: RunnerOptions) -> "ProcessMeasurer":
        """A Ray cluster has only the side that was shipped to it, so any other runs here."""
        options = replace(options, runner=None) if options.uses_ray else options
        memo = MemoUse.IGNORE if side.lacking else self._memo_use
        other = ProcessMeasurer(self._session, side, memo=memo, options=options, attempt=self._attempt)
        if side.tree != self.side.tree and (why := faithful.why_installed_code_would_run(other.checkout)):
            other._remove_copies()
            raise BaselineError(why)
        return other

    def _remove_copies(self) -> None:
        while self._others:
            self._others.popitem()[1]._remove_copies()
        if self.checkout.is_copy:
            copies.remove_copy(self._on_disk)

    def read_object(self, sha256: str) -> bytes:
        return self._session.read_object(sha256)

    # What can be told of its own side without running anything

    @cached_property
    def fixture_files(self) -> Sequence[str]:
        files = self.checkout.fixture_files()
        if self.side.tree == WORKTREE or not files:
            return files
        in_tree = self._project.git.entries(
            self.side.tree, *{posixpath.dirname(file) or "." for file in files}
        )
        return [file for file in files if file in in_tree]

    def why_absent(self, platform: str) -> str:
        settings = self.checkout.config.platform(platform)
        # A platform's own `available` function is project code, so only a key's process can ask it.
        return "" if settings.available else self._runner.why_unavailable(settings)

    def why_not_here(self, key: Key, declaration: Declaration) -> Unmeasured | None:
        if not self.checkout.config.has_platform(key.platform):
            return None  # Importing its file gives the error.
        image = pinned_image(key, declaration, self.checkout.config)
        if image and image != environment.image():
            return Unmeasured(f"it runs only where BASELINEKIT_IMAGE is {image}")
        why = self.why_absent(key.platform)
        return Unmeasured(why, lacks_device=True) if why else None

    def recall(
        self, job: ImportJob | MeasureJob, *, only_of_attempt: bool = False
    ) -> Imported | Measured | None:
        answer = self._memo.recall(job, self._variables_in_memo(job), only_of_attempt=only_of_attempt)
        return (
            None if answer is None or self._why_unfaithful(answer) or self._is_overtaken(answer) else answer
        )

    # Running its own side

    def _measure(self, jobs: Sequence[Job]) -> dict[Any, Any]:
        answers = {job: self._imports[job] for job in jobs if job in self._imports}
        new: dict[Job, Answer] = {}
        for job in jobs:
            if job not in answers and (answer := self._from_memo(job)):
                new[job] = answer
        if self._options.budget.is_limited and not self.side.is_copied:
            to_run = [
                job for job in jobs if isinstance(job, MeasureJob) and not job.instruments and job not in new
            ]
            new |= dict.fromkeys(self._waves.to_put_back(to_run), PUT_BACK)
        usual = Start.WARM if self._memo_use is MemoUse.USE and self.checkout.config.daemon else Start.COLD
        for start, is_fresh in ((usual, False), (Start.FRESH, True)):
            waiting = [
                job for job in jobs if job not in answers and job not in new and job.is_fresh == is_fresh
            ]
            for job, answer in self._run(waiting, start):
                self._remember(job, answer)
                new[job] = answer
        for job, answer in new.items():
            answers[job] = self._finished(job, answer)
            if isinstance(job, ImportJob):
                suites.refuse_bad_arguments(job.file, answer, self.checkout.config.pytest_args)
                self._imports[job] = answers[job]
        self._disk_caches.clear_outside()
        return answers

    def _from_memo(self, job: Job) -> Answer | None:
        if isinstance(job, TimeJob) or self._memo_use is MemoUse.IGNORE or is_of_variations(job.file):
            return None
        must_run = job.is_fresh or (isinstance(job, MeasureJob) and self._memo_use is MemoUse.REFRESH)
        if must_run and (not self._attempt or (job.is_fresh and job.instruments)):
            return None
        answer = self.recall(job, only_of_attempt=must_run)
        if (
            isinstance(job, MeasureJob)
            and isinstance(answer, Measured)
            and not (job.instruments or job.is_fresh)
        ):
            self._real_runs[job.key] = answer
        return answer if answer and self._is_trusted(job, answer) else None

    def _remember(self, job: Job, answer: Answer) -> None:
        if isinstance(job, TimeJob) or not isinstance(answer, (Imported, Measured)):
            return
        if self._memo_use is MemoUse.IGNORE or answer.files_read.strays or is_of_variations(job.file):
            return
        if isinstance(job, MeasureJob) and isinstance(answer, Measured):
            if shadow := self._with_calls_of_real_run(job, answer):
                answer = shadow
            elif job.is_fresh and (job.instruments or not self._attempt):
                return
            elif not (job.instruments or job.is_fresh):
                self._real_runs[job.key] = answer
        self._memo.keep(job, self._variables_in_memo(job), answer, self._began_ns)

    def _variables_in_memo(self, job: Job) -> dict[str, str]:
        """A repeat has its own, so that a first run never stands for it."""
        is_repeat = job.is_fresh and not job.instruments
        return self._variables_of(job, Start.FRESH if is_repeat else Start.COLD)

    def _with_calls_of_real_run(self, job: MeasureJob, answer: Measured) -> Measured | None:
        """For a shadow that replayed it. Its own calls are not watched, so the memo would have to go by files."""
        real = self._real_runs.get(job.key)
        is_shadow = job.instruments == (Instrument.SHADOW,) and answer.shadow
        if not (is_shadow and real and real.sha256 == answer.sha256):
            return None
        return replace(answer, files_read=replace(answer.files_read, functions=real.files_read.functions))

    def _run(self, jobs: Sequence[Job], start: Start) -> Iterator[tuple[Job, Answer]]:
        if not jobs:
            return
        self._memo.forget_digests()
        answers: Iterable[tuple[Job, Answer]] = self._answers(jobs, start)
        if not isinstance(jobs[0], TimeJob):
            answers = self._options.progress(answers, len(jobs), _label(jobs), News().after)
        overtaken = []
        for job, answer in answers:
            if not self._options.uses_ray:
                self._disk_caches.note(answer)
            if isinstance(answer, (Imported, Measured)) and self._is_overtaken(answer):
                overtaken.append(job)
            elif isinstance(answer, Measured) and (why := self._why_unfaithful(answer)):
                yield job, Unmeasured(why)
            else:
                yield job, answer
        if overtaken:
            self._memo_use = MemoUse.IGNORE  # It would keep the copy's answers for the working tree's files.
            yield from self._measurer_of(replace(self.side, is_copied=True))._run(overtaken, start)

    def _answers(self, jobs: Sequence[Job], start: Start) -> Iterator[tuple[Job, Answer]]:
        """Nothing is said of a key that surprises in company before it has run alone."""
        surprising: dict[Job, MeasureJob] = {}
        for job, answer in self._runner.run(jobs, start):
            if (
                isinstance(job, MeasureJob)
                and isinstance(answer, Measured)
                and answer.had_company
                and not job.expects(answer)
            ):
                surprising[job] = job
            else:
                yield job, answer
        alone = [replace(job, expected="") for job in surprising.values()]
        for job, answer in self._runner.run(alone, start) if alone else ():
            if isinstance(answer, Measured) and surprising[job].expects(answer):
                answer = replace(answer, differs_in_company=True)
            yield surprising[job], answer

    def _finished(self, job: Job, answer: Answer) -> Answer:
        if not isinstance(answer, (Imported, Measured)):
            return answer
        screened = self._screened(job, answer)
        has_ignored_files = not self._options.uses_ray and not self.side.lacking  # Ray's nodes get none.
        if has_ignored_files and isinstance(screened, (Imported, Measured)):
            return self._disk_caches.without_caches(job, screened)
        return screened

    def _screened(self, job: Job, answer: Imported | Measured) -> Answer:
        files_read, variables = answer.files_read, self._variables_of(job, Start.COLD)
        alike = (
            job.file,
            files_read.dependencies,
            files_read.of_company,
            files_read.has_connected,
            id(variables),
        )
        if alike not in self._private_sources:
            is_tracked = partial(self._is_tracked, job.file)
            self._private_sources[alike] = PrivateSources(
                files_read, variables, self.checkout.root, is_tracked
            )
        sources = self._private_sources[alike]
        screened: Answer = screening.without_private_names(
            answer, sources, lambda key: self._project.ref_path(key) in self._paths.tracked
        )
        if isinstance(job, MeasureJob) and isinstance(screened, Measured):
            if job.in_order:
                screened = replace(screened, provenance=replace(screened.provenance, runs_in_order=True))
            return screening.without_text(job, screened, self._session.objects_folder, self._project.git.head)
        return screened

    def _is_tracked(self, own_file: str, path: str) -> bool:
        """A job's own file has to be committed along with its baselines."""
        return path == own_file or bool(self._paths.tracked_as(path)) or path in self._tracked_folders

    def _variables_of(self, job: Job, start: Start) -> dict[str, str]:
        alike = type(job), "" if isinstance(job, ImportJob) else job.key.platform, job.instruments, start
        if alike not in self._variables:
            self._variables[alike] = variables_for(self.checkout.config, job, start)
        return self._variables[alike]

    def _is_trusted(self, job: Job, answer: Answer) -> bool:
        if not (isinstance(job, MeasureJob) and isinstance(answer, Measured)):
            return True
        return job.expects(answer) if answer.had_company else not (job.in_order and answer.is_out_of_order)

    def _why_unfaithful(self, answer: Imported | Measured) -> str:
        return self._look_at(answer.files_read).why_unfaithful

    def _is_overtaken(self, answer: Imported | Measured) -> bool:
        return self._look_at(answer.files_read).was_edited_meanwhile

    def _look_at(self, files_read: FilesRead) -> _Look:
        """Once for the tests that are reported together."""
        if not self._latest_look or self._latest_look.files_read is not files_read:
            why = faithful.why_unfaithful(files_read, self.side, self._on_disk, self._project)
            self._latest_look = _Look(files_read, self._was_edited_meanwhile(files_read), why)
        return self._latest_look

    def _was_edited_meanwhile(self, files_read: FilesRead) -> bool:
        """For the working tree, where that stood in for the side."""
        if self.side.tree == WORKTREE or self.checkout.is_copy:
            return False
        written = list(faithful.files_written_since(self._began_ns, files_read, self.checkout))
        return bool(written and self._project.git.entries(self.side.tree, *written))

    @cached_property
    def _runner(self) -> Runner:
        return self._session.start_runner(self.checkout, self._options)

    @cached_property
    def _memo(self) -> Memo:
        memo = Memo(self.checkout, self._session.objects_folder, self._attempt)
        self._session.callback(memo.trim)
        return memo

    @cached_property
    def _waves(self) -> Waves:
        return Waves(lambda job: self._memo.last_run(job, self._variables_in_memo(job)))

    @cached_property
    def _disk_caches(self) -> DiskCaches:
        return DiskCaches(self._project, self.checkout, self.side, self._measure_once)

    def _measure_once(self, side: Side, job: Any) -> Answer:
        """In a new copy, since the job is about to leave its caches there."""
        try:
            with self.for_side(side) as other:
                answer: Answer = other._measure([job])[job]
        except BaselineError as error:
            return Failed(str(error))
        return answer

    @cached_property
    def _paths(self) -> PathFacts:
        tree = self.side.tree
        return PathFacts(tracked=self._project.git.entries(INDEX if tree == WORKTREE else tree))

    @cached_property
    def _tracked_folders(self) -> set[str]:
        folders = set(map(posixpath.dirname, self._paths.tracked))
        return {str(each) for folder in folders for each in PurePosixPath(folder, "x").parents}


def _label(jobs: Sequence[Job]) -> str:
    if isinstance(jobs[0], ImportJob):
        return "Importing"
    if is_of_variations(jobs[0].file):
        return "Varying"
    if any(map(is_widened, jobs)):
        return "Shadowing"
    return "Repeating" if jobs[0].is_fresh else "Measuring"
