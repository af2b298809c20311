"""Running a key's fixture as it used to be, on the code as it is now."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from baselinekit.errors import BaselineError
from baselinekit.git.trees import EMPTY, INDEX, WORKTREE
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, MeasureJob
from baselinekit.model.refs import Ref
from baselinekit.pipeline.from_runner import RunnerMeasurer
from baselinekit.pipeline.select import Selection, as_recorded
from baselinekit.pipeline.shadows import Occasion, Shadower
from baselinekit.pipeline.snapshots import differing_paths
from baselinekit.project import Project
from baselinekit.review import history

_FOUND_BY_PYTEST = ("conftest.py", "__init__.py")


class OldRun(NamedTuple):
    measured: Measured
    is_proof: bool
    """Whether it read no old file but its own. Only then does it show that the new code has moved nothing."""


class OldFixtures:
    def __init__(
        self,
        project: Project,
        measurer: RunnerMeasurer,
        baselines: Mapping[Key, Ref],
        footprints: Mapping[str, Footprint],
    ) -> None:
        """The keys to be run are among `baselines`, and their fixtures among `footprints`."""
        self._project, self._measurer = project, measurer
        self._baselines, self._footprints = baselines, footprints
        self._is_edited = cache(self._find_edit)
        self._before_last_edit = cache(self._find_before_last_edit)

    def measure(self, keys: Collection[Key]) -> dict[Key, OldRun]:
        """Keys whose files are as they were, or whose old fixture does not run on this code, are left out."""
        runs: dict[Key, OldRun] = {}
        if self._project.git.head == EMPTY:
            return runs
        untried = {key: self._commits_to_try(key) for key in keys}
        while untried:
            by_commit = defaultdict(list)
            for key, commits in untried.items():
                if commit := next(commits, None):
                    by_commit[commit].append(key)
            for commit, members in by_commit.items():
                runs |= self.measure_as_in(commit, members)
            untried = {key: untried[key] for each in by_commit.values() for key in each if key not in runs}
        return runs

    def measure_as_in(self, commit: str, keys: Collection[Key]) -> dict[Key, OldRun]:
        old_files = {file for key in keys for file in self._own_files(key)}
        old_files |= self._deleted_helpers(commit, old_files)
        tree = self._tree_with(commit, old_files)
        if tree is None:
            return {}
        jobs = {}
        for key in keys:
            footprint = self._footprints[key.fixture]
            job = MeasureJob(key, footprint.declaration.files[0], footprint.python_sources)
            jobs[key] = as_recorded(job, self._baselines[key])
        with self._measurer.for_tree(tree) as measurer:
            measurements = Shadower(Selection(jobs, {}, (), len(jobs)), measurer).add(
                measurer.measure(list(jobs.values())), self._baselines, Occasion()
            )
        runs = {}
        for key, each in measurements.items():
            if isinstance(each, Measured):
                read = {name for _, name in each.files_read.dependencies}
                is_proof = read.isdisjoint(old_files.difference(self._own_files(key)))
                runs[key] = OldRun(each, is_proof)
        return runs

    def is_edited_since(self, commit: str, key: Key) -> bool:
        """Whether the commit has the key's own files, and has them otherwise than they are now."""
        return self._is_edited(commit, self._own_files(key))

    def _own_files(self, key: Key) -> tuple[str, ...]:
        footprint = self._footprints.get(key.fixture)
        return footprint.declaration.own_files if footprint and footprint.declaration.files else ()

    def _find_edit(self, commit: str, files: tuple[str, ...]) -> bool:
        old, new = (self._project.git.read(tree, files[:1]) for tree in (commit, self._measurer.tree))
        return bool(old) and (not new or bool(self._project.git.changes(commit, self._measurer.tree, *files)))

    def _commits_to_try(self, key: Key) -> Iterator[str]:
        """The baseline was right for the commit that wrote its ref, but that fixture may not fit today's code."""
        head = self._project.git.head
        if self.is_edited_since(head, key):
            yield head
            return
        written_in = self._last_commits.get(self._project.ref_path(key))
        if written_in and self.is_edited_since(written_in, key):
            yield written_in
            yield from self._before_last_edit(written_in, self._own_files(key))

    @cached_property
    def _last_commits(self) -> dict[str, str]:
        return history.last_commits_of_refs(self._project)

    def _find_before_last_edit(self, since: str, files: tuple[str, ...]) -> tuple[str, ...]:
        """The commit before the last one that changed `files`, if an earlier one has changed them too."""
        edits = self._project.history.log("-2", f"{since}..{self._project.git.head}", changing=files)
        return edits[0].parents[:1] if len(edits) > 1 else ()

    def _deleted_helpers(self, commit: str, own_files: Collection[str]) -> set[str]:
        """The files that have gone along with a fixture's, from its folder or as a conftest.py above it."""
        changes = self._project.git.changes(commit, self._measurer.tree)
        deleted = {change.path for change in changes if not change.new}
        folders = {Path(file).parent for file in deleted.intersection(own_files)}
        above = {
            (each / name).as_posix()
            for folder in folders
            for each in folder.parents
            for name in _FOUND_BY_PYTEST
        }
        beside = tuple(f"{folder.as_posix()}/" for folder in folders)
        return {path for path in deleted if path in above or path.startswith(beside)}

    def _tree_with(self, commit: str, old_files: Collection[str]) -> str | None:
        """The tree being measured, with `old_files` as the commit has them. None if git cannot hold that."""
        git, tree = self._project.git, self._measurer.tree
        edited = set()
        if tree == WORKTREE:
            edited = differing_paths(self._project, INDEX).difference(git.outside_sparse_checkout)
            if any((git.root / path).is_dir() for path in edited):  # No tree holds a submodule's edits.
                return None
        try:
            base = git.write_tree() if tree in (INDEX, WORKTREE) else tree
            return git.tree_with(base, from_worktree=edited, commit=commit, from_commit=old_files)
        except BaselineError:  # The index has conflicts, or the repository is read-only.
            return None
