"""Which commit's code gave each baseline."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from baselinekit.errors import Damage
from baselinekit.git.trees import EMPTY, Change, Commit
from baselinekit.model.keys import Key
from baselinekit.model.refs import Ref, live, verdict_between
from baselinekit.project import Project
from baselinekit.store import refs


class RecordedIn(NamedTuple):
    commit: Commit
    key: Key
    """The name that the key had there."""


class Origins:
    """A commit that only restored, renamed or upgraded a ref may not have run its key, so it is passed over."""

    def __init__(self, project: Project, commits: Sequence[str]) -> None:
        """It knows the history of these commits."""
        self._project, self._commits = project, commits
        self._blobs_in = cache(lambda commit: project.git.entries(commit, project.refs))
        self._changes_of = cache(
            lambda commit: {change.path: change for change in self._by_id[commit].changes}
        )

    def of(self, key: Key, commit: str, *, follow_renames: bool = True) -> RecordedIn | None:
        """Of the baseline that the commit has. None if a shallow clone lacks that part of the history."""
        path_of, seen = self._project.ref_path, set()
        version = path_of(key), self._blobs_in(commit).get(path_of(key), "")
        while version in self._first_written and version not in seen:
            seen.add(version)
            written_in, change = self._first_written[version]
            if written_in.id in self._project.git.shallow_commits:
                return None
            before, after = live(self._ref_in(change.old)), self._ref_in(change.new)
            if before and after and _is_of_the_same_code(before, after):
                version = change.path, change.old
            elif follow_renames and after and (old := self._under_old_name(after, written_in)):
                key, version = Key(str(after.renamed_from)), (old.path, old.old)
            else:
                return RecordedIn(written_in, key)
        return None

    def _under_old_name(self, ref: Ref, commit: Commit) -> Change | None:
        """The change to the ref that it has taken over unaltered."""
        change = self._changes_of(commit.id).get(self._project.ref_path(ref.renamed_from or ""))
        before = change and self._ref_in(change.old)
        return change if before and before.sha256 == ref.sha256 else None

    @cached_property
    def _by_id(self) -> dict[str, Commit]:
        """The newest first."""
        commits = self._project.history.log(*self._commits, "--topo-order", changing=[self._project.refs])
        return {commit.id: commit for commit in commits}

    @cached_property
    def _first_written(self) -> dict[tuple[str, str], tuple[Commit, Change]]:
        """By path and blob."""
        return {
            (change.path, change.new): (commit, change)
            for commit in self._by_id.values()
            for change in commit.changes
        }

    def _ref_in(self, blob: str) -> Ref | None:
        with suppress(Damage):
            return refs.decode(self._project.history.blobs([blob])[0] or b"", blob) if blob else None
        return None


def recording_commits(project: Project, keys: Collection[Key]) -> dict[Key, Commit]:
    """Those whose code gave the baselines at HEAD, under the names that these have now. A shallow clone lacks some."""
    head = project.git.head
    if head == EMPTY:
        return {}
    origins = Origins(project, [head])
    found = {key: origins.of(key, head, follow_renames=False) for key in keys}
    return {key: origin.commit for key, origin in found.items() if origin}


def _is_of_the_same_code(before: Ref, after: Ref) -> bool:
    return (after.is_upgraded and after.previous == before.sha256) or not verdict_between(
        before, after
    ).moves_ref
