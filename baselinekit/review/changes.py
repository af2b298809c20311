"""The refs that differ between a tree and its parents, and whether each says why."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from baselinekit.git import Change
from baselinekit.keys import Verdict
from baselinekit.project import Project
from baselinekit.store.refs import Ref, live
from baselinekit.store.view import Store


@dataclass(frozen=True)
class RefChange:
    key: str
    verdict: Verdict
    before: Ref | None
    after: Ref | None
    origin: Literal["recorded", "carried", "restored", "unexplained"]
    """`recorded` against this parent; `carried` from another by an amend, squash or cherry-pick;
    `restored` from history, as by a revert; or `unexplained`, as when it was edited by hand."""

    @property
    def sha256(self) -> str | None:
        return self.after.sha256 if self.after else None

    def complaint(self) -> str:
        if self.after is None:
            return f"the ref of {self.key} was deleted without a reason"
        if (
            self.before
            and self.before.sha256 == self.sha256
            and self.before.tolerance != self.after.tolerance
        ):
            return f"the tolerance of {self.key} was changed without a reason"
        return f"{self.key} was {self.verdict} without a reason"


def keys_in(project: Project, changes: Iterable[Change]) -> list[str]:
    return [key for change in changes if (key := project.key_at(change.path))]


def ref_changes(
    store: Store, parents: Sequence[str], keys: Sequence[str], *, reverting: bool = False
) -> list[RefChange]:
    """Those of `keys` whose ref differs from every parent's. Unreadable refs are left in `store.damaged`."""
    project, refs = store.project, store.refs(keys)
    bases = [Store(project, parent).refs(keys) for parent in parents]
    found = []
    for key in keys:
        after, befores = refs.get(key), [live(base.get(key)) for base in bases]
        if project.ref_path(key) in store.damaged or live(after) in befores:
            continue
        matching = (ref for ref in befores if ref and after and ref.sha256 == after.previous)
        found.append((key, next(matching, None) or next(filter(None, befores), None), after))
    doubtful = [key for key, before, after in found if before and after and not _follows(before, after)]
    earlier = _earlier_refs(project, parents, doubtful)
    changes = []
    for key, before, after in found:
        verdict = Verdict.NEW if before is None else Verdict.CHANGED if live(after) else Verdict.REMOVED
        origin: Literal["recorded", "carried", "restored", "unexplained"]
        if after is None:
            origin = "restored" if reverting else "unexplained"
        elif before is None:
            origin = "recorded" if after.verdict is Verdict.NEW else "carried"
        elif _follows(before, after):
            origin = "recorded"
        elif (key, after.encode()) in earlier:
            origin = "restored"
        else:
            origin = "carried" if _has_own_reason(before, after) else "unexplained"
        changes.append(RefChange(key, verdict, before, after, origin))
    return changes


def _follows(before: Ref, after: Ref) -> bool:
    return after.previous == before.sha256 and _has_own_reason(before, after)


def _has_own_reason(before: Ref, after: Ref) -> bool:
    """An edit by hand leaves the account of the last change standing."""
    harmless = (before.sha256, before.tolerance) == (after.sha256, after.tolerance)
    retold = (before.reason, before.previous, before.drift) != (after.reason, after.previous, after.drift)
    return bool((after.reason or "").strip()) and (harmless or retold)


def _earlier_refs(
    project: Project, parents: Sequence[str], keys: Sequence[str]
) -> set[tuple[str | None, bytes | None]]:
    if not keys:
        return set()
    paths = [project.ref_path(key) for key in keys] if len(keys) < 100 else [project.refs]
    versions = [
        change for commit in project.git.log(*parents, paths=paths) for change in commit.changes if change.new
    ]
    contents = project.git.blobs([change.new for change in versions])
    return {(project.key_at(change.path), data) for change, data in zip(versions, contents, strict=True)}
