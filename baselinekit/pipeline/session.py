"""One command's scratch space, checkouts and runners."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from baselinekit.git import INDEX, WORKTREE
from baselinekit.measurements import Job, Measurement
from baselinekit.project import Checkout, Project
from baselinekit.runners import Runner
from baselinekit.runners.local import LocalRunner, variables_for
from baselinekit.selection.memo import Memo

Progress = Callable[[Iterator[Any], int, str], Iterable[Any]]
"""Passes items through while showing how many of a total are done, under a label."""


@dataclass(frozen=True)
class Options:
    jobs: int = 0
    runner: str | None = None
    threads: int | None = None
    progress: Progress = lambda items, total, label: items


class Session(ExitStack):
    def __init__(self, project: Project, options: Options = Options()) -> None:
        super().__init__()
        self.project = project
        self.options = options

    @cached_property
    def scratch(self) -> Path:
        folder = tempfile.TemporaryDirectory(prefix="baselinekit-", ignore_cleanup_errors=True)
        return Path(self.enter_context(folder)).resolve()

    def site(self, tree: str = WORKTREE) -> "Site":
        """Where `tree` can be measured: the working tree if that holds the same code, else a snapshot."""
        project, git = self.project, self.project.git
        if tree == WORKTREE:
            return Site(self, project.worktree, project.worktree.fixture_files())
        stored = (f"{project.refs}/", f"{project.objects}/", f"{project.footprints}/")
        checkout = project.worktree
        if any(not change.path.startswith(stored) for change in git.changes(tree, WORKTREE)):
            checkout = self._snapshot(git.index_tree() if tree == INDEX else tree)
        return Site(
            self,
            checkout,
            list(filter(checkout.is_fixture_file, git.entries(tree, *checkout.fixture_folders))),
        )

    def _snapshot(self, tree: str) -> Checkout:
        git, root = self.project.git, Path(tempfile.mkdtemp(dir=self.scratch)) / "tree"
        git.export(tree, root, without=f"{self.project.objects}/")
        # Weights, builds and submodules are in no tree, so the snapshot borrows them.
        empty = [
            path for path in git.entries(tree) if (root / path).is_dir() and not (root / path).is_symlink()
        ]
        for path in empty:
            (root / path).rmdir()
        for path in [*empty, *git.unversioned()]:
            if (
                (root / path).parent.is_dir()
                and not os.path.lexists(root / path)
                and "__pycache__" not in path
            ):
                (root / path).symlink_to(git.root / path)
        return Checkout(root, self.project.prefix, git.root, self.project.cache)


class Site:
    """Runs jobs in one checkout, through the memo."""

    def __init__(self, session: Session, checkout: Checkout, fixture_files: Sequence[str]) -> None:
        self.session, self.project, self.fixture_files = session, session.project, fixture_files
        options, config = session.options, checkout.config
        config = config._replace(
            threads=options.threads or config.threads,
            runner=options.runner if options.runner in ("fork", "spawn") else config.runner,
        )
        self.checkout = Checkout(checkout.root, checkout.prefix, checkout.origin, checkout.cache, config)
        self.config = config
        self._remote = options.runner == "ray"
        self._started: dict[str, int] = {}

    @cached_property
    def runner(self) -> Runner:
        runner: Runner
        if self._remote:
            from baselinekit.runners.cluster import RayRunner

            runner = RayRunner(self.project, self.checkout, self.session.scratch)
        else:
            runner = LocalRunner(self.checkout, self.session.scratch, self.session.options.jobs)
        self.session.callback(runner.close)
        return runner

    @cached_property
    def memo(self) -> Memo:
        memo = Memo(self.checkout, self.session.scratch)
        self.session.callback(memo.trim)
        return memo

    def recall(self, job: Job) -> Measurement | None:
        """The memo speaks only of this machine."""
        return None if self._remote else self.memo.recall(job, variables_for(self.config, job))

    def remember(self, job: Job, found: Measurement) -> None:
        if not self._remote:
            self.memo.keep(job, variables_for(self.config, job), found, self._started[job.name])

    def run(
        self,
        jobs: Sequence[Job],
        label: str,
        *,
        recall: bool = False,
        remember: bool = False,
        fresh: bool = False,
    ) -> dict[str, Measurement]:
        found = {job.name: known for job in jobs if recall and (known := self.recall(job))}
        todo = [job for job in jobs if job.name not in found]
        if not todo:
            return found
        self._started = dict.fromkeys((job.name for job in todo), time.time_ns()) | self._started
        if remember:
            self.memo.look_again()
        for job, measurement in self.session.options.progress(
            self.runner.run(todo, fresh=fresh), len(todo), label
        ):
            found[job.name] = measurement
            if remember:
                self.remember(job, measurement)
        return found
