"""Measuring a tree's code in processes, through the memo."""

import posixpath
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, TypeVar

from baselinekit import environment
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.accounts import is_keyless
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key
from baselinekit.model.measurements import (
    Answer,
    Imported,
    ImportJob,
    Job,
    Measured,
    MeasureJob,
    Measurement,
    is_widened,
)
from baselinekit.pipeline import faithful, suites
from baselinekit.pipeline.disk_caches import DiskCaches
from baselinekit.pipeline.observe import PathFacts
from baselinekit.pipeline.select import pinned_image
from baselinekit.pipeline.session import Session
from baselinekit.pipeline.snapshots import OnDisk, put_on_disk, snapshot
from baselinekit.runners import Runner, Start, screening
from baselinekit.runners.local import variables_for
from baselinekit.runners.private_sources import PrivateSources
from baselinekit.selection.memo import Memo

MemoJob = TypeVar("MemoJob", ImportJob, MeasureJob)


class MemoUse(Enum):
    USE = auto()
    REFRESH = auto()
    """Run every key, and remember it."""
    IGNORE = auto()


class RunnerMeasurer:
    """A `Measurer`."""

    def __init__(
        self,
        session: Session,
        tree: str = WORKTREE,
        *,
        memo: MemoUse,
        in_snapshot: bool = False,
        on_disk: OnDisk | None = None,
    ) -> None:
        self._session = session
        self.tree = tree
        self.progress = session.options.progress
        self._began_ns = time.time_ns()
        self._on_disk = on_disk or (snapshot(session, tree) if in_snapshot else put_on_disk(session, tree))
        checkout = self._on_disk.checkout
        self.checkout = checkout.with_config(session.options.applied_to(checkout.config))
        # The memo speaks only of this machine.
        self._memo_use = MemoUse.IGNORE if session.options.uses_ray else memo
        self._imports: dict[str, Imported | Failed] = {}
        self._start = Start.WARM if self._memo_use is MemoUse.USE else Start.COLD

    @contextmanager
    def for_tree(self, tree: str) -> Iterator["RunnerMeasurer"]:
        """One like this for another tree. Its processes end with it, and its objects stay."""
        with Session(self._session.project, self._session.options) as session:
            session.objects_folder = self._session.objects_folder
            yield RunnerMeasurer(session, tree, memo=self._memo_use, in_snapshot=True)

    @cached_property
    def fixture_files(self) -> Sequence[str]:
        if self.tree == WORKTREE:
            return self.checkout.fixture_files()
        files = self.checkout.fixture_files()
        in_tree = self._session.project.git.entries(
            self.tree, *{posixpath.dirname(file) or "." for file in files}
        )
        return [file for file in files if file in in_tree]

    @cached_property
    def runner(self) -> Runner:
        return self._session.start_runner(self.checkout)

    @cached_property
    def _memo(self) -> Memo:
        memo = Memo(self.checkout, self._session.objects_folder)
        self._session.callback(memo.trim)
        return memo

    @cached_property
    def _paths(self) -> PathFacts:
        return PathFacts(
            tracked=self._session.project.git.entries(INDEX if self.tree == WORKTREE else self.tree)
        )

    @cached_property
    def _tracked_folders(self) -> set[str]:
        folders = set(map(posixpath.dirname, self._paths.tracked))
        return {str(each) for folder in folders for each in PurePosixPath(folder, "x").parents}

    @cached_property
    def _disk_caches(self) -> DiskCaches:
        return DiskCaches(self._session, self.checkout)

    def why_absent(self, platform: str) -> str:
        settings = self.checkout.config.platform(platform)
        # A platform's own `available` function is project code, so only a key's process can ask it.
        return "" if settings.available else self.runner.why_unavailable(settings)

    def why_not_here(self, key: Key, declaration: Declaration) -> str:
        if not self.checkout.config.has_platform(key.platform):
            return ""  # Importing its file gives the error.
        image = pinned_image(key, declaration, self.checkout.config)
        if image and image != environment.image():
            return f"it runs only where BASELINEKIT_IMAGE is {image}"
        return self.why_absent(key.platform)

    def import_files(self, jobs: Sequence[ImportJob]) -> Mapping[str, Imported | Failed]:
        answers = self.collect(jobs)
        for file, answer in answers.items():
            if isinstance(answer, Imported):
                with_keys = tuple(each for each in answer.declarations if not is_keyless(each))
                answers[file] = replace(answer, declarations=with_keys)
        return answers

    def collect(self, jobs: Sequence[ImportJob]) -> dict[str, Imported | Failed]:
        """As `import_files`, but also with the tests that can have no key."""
        new = [job for job in jobs if job.file not in self._imports]
        answers = self._recall_or_run(new, "Importing", recall=self._memo_use is not MemoUse.IGNORE)
        self._imports |= {job.file: answer for job, answer in answers.items()}
        suites.refuse_bad_arguments(self._imports, self.checkout.config.pytest_args)
        return {job.file: self._imports[job.file] for job in jobs}

    def measure(self, jobs: Sequence[MeasureJob]) -> Mapping[Key, Measurement]:
        label = "Shadowing" if any(map(is_widened, jobs)) else "Measuring"
        answers = self._recall_or_run(jobs, label, recall=self._memo_use is MemoUse.USE)
        return {job.key: answer for job, answer in answers.items()}

    def measure_again(self, jobs: Sequence[MeasureJob]) -> Mapping[MeasureJob, Measurement]:
        label = "Shadowing" if any(map(is_widened, jobs)) else "Repeating"
        return self._finished(dict(self._run(jobs, label, Start.FRESH)))

    def read_object(self, sha256: str) -> bytes:
        return self._session.read_object(sha256)

    def recall(self, job: ImportJob | MeasureJob) -> Imported | Measured | None:
        answer = self._memo.recall(job, variables_for(self.checkout.config, job))
        return (
            None if answer is None or self._why_unfaithful(answer) or self._is_overtaken(answer) else answer
        )

    def remember(self, job: ImportJob | MeasureJob, answer: Imported | Measured) -> None:
        if self._memo_use is not MemoUse.IGNORE and not answer.files_read.strays:
            self._memo.keep(job, variables_for(self.checkout.config, job), answer, self._began_ns)

    def _recall_or_run(self, jobs: Sequence[MemoJob], label: str, *, recall: bool) -> dict[MemoJob, Any]:
        answers: dict[MemoJob, Any] = {}
        for job in jobs if recall else ():
            if (answer := self.recall(job)) and self._counts(job, answer):
                answers[job] = answer
        for job, answer in self._run([job for job in jobs if job not in answers], label, self._start):
            answers[job] = answer
            if isinstance(answer, (Imported, Measured)):
                self.remember(job, answer)
        return self._finished(answers)

    def _finished(self, answers: Mapping[MemoJob, Any]) -> dict[MemoJob, Any]:
        finished = {}
        for job, answer in answers.items():
            # Ray's nodes get no ignored file.
            if isinstance(answer, (Imported, Measured)) and not self._session.options.uses_ray:
                answer = self._disk_caches.without_caches(job, answer)
            finished[job] = self._screened(job, answer)
        self._disk_caches.clear_outside()
        return finished

    def _screened(self, job: ImportJob | MeasureJob, answer: Any) -> Any:
        if not isinstance(answer, (Imported, Measured)):
            return answer
        project = self._session.project

        def is_tracked(path: str) -> bool:
            # The job's own file has to be committed along with its baselines.
            return path == job.file or bool(self._paths.tracked_as(path)) or path in self._tracked_folders

        variables = variables_for(self.checkout.config, job)
        sources = PrivateSources(answer.files_read, variables, self.checkout.root, is_tracked)
        screened = screening.without_private_names(
            answer, sources, lambda key: project.ref_path(key) in self._paths.tracked
        )
        if isinstance(answer, Imported):
            return suites.with_private_ids_counted(screened, answer)
        assert isinstance(job, MeasureJob)
        return screening.without_text(job, screened, self._session.objects_folder, project.git.head)

    def _run(self, jobs: Sequence[MemoJob], label: str, start: Start) -> Iterator[tuple[Any, Any]]:
        if not jobs:
            return
        self._memo.forget_digests()
        answers = self._answers(jobs, start)
        overtaken = []
        for job, answer in self.progress(answers, len(jobs), label):
            if not self._session.options.uses_ray:
                self._disk_caches.note(answer)
            if isinstance(answer, (Imported, Measured)) and self._is_overtaken(answer):
                overtaken.append(job)
            elif isinstance(answer, Measured) and (why := self._why_unfaithful(answer)):
                yield job, Unmeasured(why)
            else:
                yield job, answer
        if overtaken:
            self._memo_use = (
                MemoUse.IGNORE
            )  # It would keep the snapshot's answers for the working tree's files.
            elsewhere = RunnerMeasurer(self._session, self.tree, memo=MemoUse.IGNORE, in_snapshot=True)
            yield from elsewhere._run(overtaken, label, start)

    def _answers(self, jobs: Sequence[Job], start: Start) -> Iterator[tuple[Job, Answer]]:
        """Nothing is said of a key that surprises in company before it has run alone."""
        surprising: dict[Job, MeasureJob] = {}
        for job, answer in self.runner.run(jobs, start):
            if isinstance(job, MeasureJob) and not self._counts(job, answer):
                surprising[job] = job
            else:
                yield job, answer
        alone = [replace(job, expected="") for job in surprising.values()]
        for job, answer in self.runner.run(alone, start) if alone else ():
            if isinstance(answer, Measured) and self._is_expected(surprising[job], answer):
                answer = replace(answer, differs_in_company=True)
            yield surprising[job], answer

    def _counts(self, job: Job, answer: Answer) -> bool:
        if isinstance(job, MeasureJob) and isinstance(answer, Measured) and answer.had_company:
            return self._is_expected(job, answer)
        return True

    def _is_expected(self, job: MeasureJob, measured: Measured) -> bool:
        return job.expects(measured) or (job.is_screened and job.expects(self._screened(job, measured)))

    def _why_unfaithful(self, answer: Imported | Measured) -> str:
        return faithful.why_unfaithful(answer.files_read, self._on_disk, self._session.project)

    def _is_overtaken(self, answer: Imported | Measured) -> bool:
        """Whether the working tree stood in for the tree, and was edited meanwhile."""
        if self.tree == WORKTREE or self.checkout.is_snapshot:
            return False
        written = list(faithful.files_written_since(self._began_ns, answer.files_read, self.checkout))
        return bool(written and self._session.project.git.entries(self.tree, *written))
