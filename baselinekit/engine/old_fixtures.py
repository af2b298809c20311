"""Running a key's fixture as it used to be, on the code as it is now."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from baselinekit.engine.judge import Objects
from baselinekit.engine.questions import Question, Subject
from baselinekit.engine.select import as_recorded
from baselinekit.engine.settle import Inquiry
from baselinekit.git.trees import EMPTY, Commit
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, MeasureJob
from baselinekit.model.refs import Ref
from baselinekit.model.results import Result
from baselinekit.review.origins import recording_commits
from baselinekit.store.view import Store

_FOUND_BY_PYTEST = ("conftest.py", "__init__.py")


class OldFixtureRun(NamedTuple):
    measured: Measured
    result: Result
    """Against its baseline."""
    is_proof: bool
    """Whether it read no old file but its own. Only then does it show that the new code has moved nothing."""


class OldFixtures:
    def __init__(
        self,
        inquiry: Inquiry,
        store: Store,
        baselines: Mapping[Key, Ref],
        footprints: Mapping[str, Footprint],
    ) -> None:
        """The keys to be run are among `baselines`, and their fixtures among `footprints`."""
        self._inquiry, self._project, self._side = inquiry, store.project, inquiry.measurer.side
        self._objects = Objects(store.object_from_anywhere, inquiry.measurer.read_object)
        self._baselines, self._footprints = baselines, footprints
        self._is_edited = cache(self._find_edit)
        self._before_last_edit = cache(self._find_before_last_edit)

    def measure(self, keys: Collection[Key]) -> dict[Key, OldFixtureRun]:
        """Keys whose files are as they were, or whose old fixture does not run on this code, are left out."""
        runs: dict[Key, OldFixtureRun] = {}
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

    def measure_as_in(self, commit: str, keys: Collection[Key]) -> dict[Key, OldFixtureRun]:
        old_files = {file for key in keys for file in self._own_files(key)}
        old_files |= self._deleted_helpers(commit, old_files)
        side = replace(self._side, replaced=tuple(sorted(self._project.git.read(commit, old_files).items())))
        questions = {}
        for key in keys:
            footprint, ref = self._footprints[key.fixture], self._baselines[key]
            job = MeasureJob(key, footprint.declaration.files[0], footprint.python_sources)
            questions[key] = Question(Subject(side, as_recorded(job, ref)), ref)
        runs = {}
        for key, (measured, result, _) in self._inquiry.settle(questions, self._objects).items():
            if isinstance(measured, Measured) and result:
                read = {name for _, name in measured.files_read.dependencies}
                is_proof = read.isdisjoint(old_files.difference(self._own_files(key)))
                runs[key] = OldFixtureRun(measured, result, is_proof)
        return runs

    def is_edited_since(self, commit: str, key: Key) -> bool:
        """Whether the commit has the key's own files, and has them otherwise than they are now."""
        return self._is_edited(commit, self._own_files(key))

    def _own_files(self, key: Key) -> tuple[str, ...]:
        footprint = self._footprints.get(key.fixture)
        return footprint.declaration.own_files if footprint and footprint.declaration.files else ()

    def _find_edit(self, commit: str, files: tuple[str, ...]) -> bool:
        old, new = (self._project.git.read(tree, files[:1]) for tree in (commit, self._side.tree))
        return bool(old) and (not new or bool(self._project.git.changes(commit, self._side.tree, *files)))

    def _commits_to_try(self, key: Key) -> Iterator[str]:
        """The baseline was right for the commit that wrote its ref, but that fixture may not fit today's code."""
        head = self._project.git.head
        if self.is_edited_since(head, key):
            yield head
            return
        recorded_in = self._recording_commits.get(key)
        if recorded_in and self.is_edited_since(recorded_in.id, key):
            yield recorded_in.id
            yield from self._before_last_edit(recorded_in.id, self._own_files(key))

    @cached_property
    def _recording_commits(self) -> dict[Key, Commit]:
        return recording_commits(self._project, self._baselines)

    def _find_before_last_edit(self, since: str, files: tuple[str, ...]) -> tuple[str, ...]:
        """The commit before the last one that changed `files`, if an earlier one has changed them too."""
        edits = self._project.history.log("-2", f"{since}..{self._project.git.head}", changing=files)
        return edits[0].parents[:1] if len(edits) > 1 else ()

    def _deleted_helpers(self, commit: str, own_files: Collection[str]) -> set[str]:
        """The files that have gone along with a fixture's, from its folder or as a conftest.py above it."""
        changes = self._project.git.changes(commit, self._side.tree)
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
