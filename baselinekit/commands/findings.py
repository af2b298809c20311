"""What `check`, `verify` and `record` add to a run's results: groups of failures, and functions that no key runs."""

from collections.abc import Sequence
from functools import cache, cached_property

from baselinekit.engine.run import Run
from baselinekit.engine.triage import Edit, triage
from baselinekit.git.trees import WORKTREE, Change
from baselinekit.model.choice import Touched
from baselinekit.model.footprints import declared_keys
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured
from baselinekit.model.results import Group, Result
from baselinekit.model.unguarded import Unguarded
from baselinekit.project import Project
from baselinekit.review.origins import recording_commits
from baselinekit.selection.touched import touched_between, touched_in_worktree
from baselinekit.selection.unguarded import unguarded_edits


class _Edits:
    """For each key, those since `base` if it has any, and else those since its baseline was committed."""

    def __init__(self, project: Project, base: str, tree: str, keys: Sequence[Key]) -> None:
        self._project = project
        self._base, self._tree, self._keys = base, tree, keys
        self._touched_since = cache(self._find_touched)
        self._edit = cache(self._read_edit)

    def __call__(self, key: Key) -> list[Edit]:
        edits = self._since(self._base, key)
        if not edits and key in self._recording_commits:
            return self._since(self._recording_commits[key], key)
        return edits

    @cached_property
    def _recording_commits(self) -> dict[Key, str]:
        return {key: commit.id for key, commit in recording_commits(self._project, self._keys).items()}

    def _since(self, commit: str, key: Key) -> list[Edit]:
        paths = self._touched_since(commit).fixtures.get(key.fixture, ())
        return [self._edit(commit, path) for path in paths if not self._project.fixture_stored_at(path)]

    def _find_touched(self, commit: str) -> Touched:
        if self._tree == WORKTREE:
            return touched_in_worktree(self._project, commit)
        return touched_between(
            self._project, commit, self._tree, self._project.git.changes(commit, self._tree)
        )

    def _read_edit(self, commit: str, path: str) -> Edit:
        wanted = [path] if path.endswith(".py") else []
        old, new = (self._project.git.read(tree, wanted).get(path, b"") for tree in (commit, self._tree))
        return Edit(path, old, new)


def groups_of(
    project: Project, done: Run, results: Sequence[Result], tree: str, base: str = ""
) -> tuple[Group, ...]:
    failing = [result.key for result in results if result.failed]
    if not failing:
        return ()
    all_keys = {*declared_keys(done.plan.known.footprints.values()), *(result.key for result in results)}
    return triage(
        results, done.measurements, _Edits(project, base or project.git.head, tree, failing), all_keys
    )


def unguarded_by(
    project: Project, done: Run, base: str, tree: str, changes: Sequence[Change]
) -> tuple[Unguarded, ...]:
    """A file that a key reads unseen, or without having run here, counts as guarded."""
    edited = {change.path for change in changes if change.path.endswith(".py")}
    ran: dict[str, set[int] | None] = {}
    for result in done.results if edited else ():
        each = done.measurements.get(result.key)
        if isinstance(each, Measured):
            read = {name for _, name in each.files_read.dependencies if name in edited}
        elif result.sha256:
            read = edited & done.plan.known.footprint(result.key.fixture).python_sources
        else:
            continue
        for path in read:
            lines, so_far = (
                each.files_read.functions.get(path) if isinstance(each, Measured) else None,
                ran.get(path, set()),
            )
            ran[path] = None if lines is None or so_far is None else so_far.union(lines)
    return tuple(unguarded_edits(project, base, tree, changes, ran))
