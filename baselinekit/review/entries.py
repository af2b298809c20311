"""What a review block should say of the index, a commit or a range."""

from collections.abc import Iterable, Mapping, Sequence

from baselinekit.git import EMPTY, INDEX, Change, Commit
from baselinekit.keys import Verdict
from baselinekit.project import Project
from baselinekit.review import block, notes
from baselinekit.review.block import Entry
from baselinekit.review.changes import RefChange, keys_in, ref_changes
from baselinekit.selection.touched import Touch
from baselinekit.store.view import Store

REVERTS = ("This reverts commit ", 'Revert "', 'Reapply "')


def is_revert(message: str) -> bool:
    """Whether the commit may delete a ref and leave no tombstone, as reverting a new key does."""
    explained = any(entry.verdict is Verdict.REMOVED and entry.reason for entry in block.parse(message))
    return explained or any(words in message for words in REVERTS)


def standing(store: Store, entries: Iterable[Entry]) -> dict[str, Entry]:
    """The entries whose hash is the tree's. `new`, `changed` and `removed` outrank the rest, else the first does."""
    listed = list(entries)
    refs, found = store.refs({entry.key for entry in listed}), dict[str, Entry]()
    for entry in sorted(listed, key=lambda entry: not entry.verdict.moves_ref):
        if entry.sha256 == (refs[entry.key].sha256 if entry.key in refs else None):
            found.setdefault(entry.key, entry)
    return found


def for_change(change: RefChange, said: Entry | None, subject: str) -> Entry:
    ref, told = change.after, said.reason if said and said.verdict.moves_ref else None
    if ref is None or change.origin in ("restored", "unexplained"):
        reason = (told or subject or None) if change.origin == "restored" else None
        return Entry(change.key, change.verdict, change.sha256, reason)
    if change.origin == "recorded":
        return Entry(change.key, change.verdict, ref.sha256, ref.reason, ref.measured, ref.drift)
    # The ref's drift was measured against another baseline than this parent's.
    return Entry(change.key, change.verdict, ref.sha256, told or ref.reason, ref.measured)


def _combine(changes: Iterable[RefChange], said: Mapping[str, Entry], subject: str) -> dict[str, Entry]:
    quiet = {key: entry for key, entry in said.items() if not entry.verdict.moves_ref}
    return quiet | {change.key: for_change(change, said.get(change.key), subject) for change in changes}


def changes_of(project: Project, commit: Commit) -> tuple[Store, list[RefChange]]:
    store, parents = Store(project, commit.id), commit.parents or (EMPTY,)
    keys = keys_in(project, commit.changes or project.git.changes(parents[0], commit.id, project.refs))
    return store, ref_changes(store, parents, keys, reverting=is_revert(commit.message))


def of_commit(project: Project, commit: Commit) -> list[Entry]:
    store, changes = changes_of(project, commit)
    # The one-line JSON form comes from before the store, so there is no tree to hold it against.
    imported = {entry.key: entry for entry in block.parse_json_form(commit.message)}
    return list(
        (imported | _combine(changes, standing(store, block.parse(commit.message)), commit.subject)).values()
    )


def of_range(project: Project, first: str, last: str) -> list[Entry]:
    git, store = project.git, Store(project, last)
    keys = keys_in(project, git.changes(first, last, project.refs))
    said = [entry for commit in git.log(f"{first}..{last}") for entry in block.parse(commit.message)]
    known = standing(store, (entry for entry in said if not entry.verdict.moves_ref))
    reasons: dict[str, dict[str, None]] = {}
    for commit in reversed(list(git.log(f"{first}..{last}", paths=[project.refs]))):
        for entry in of_commit(project, commit):
            if entry.verdict.moves_ref and entry.reason:
                reasons.setdefault(entry.key, {})[entry.reason] = None
    known |= {key: Entry(key, Verdict.CHANGED, None, "; ".join(told)) for key, told in reasons.items()}
    return list(_combine(ref_changes(store, [first], keys, reverting=True), known, "").values())


def of_index(
    project: Project,
    staged: Sequence[Change],
    touch: Touch,
    message: str = "",
    subject: str = "",
    *,
    amending: bool = False,
) -> list[Entry]:
    """The block for the commit that is being made, keeping what `message` says that is still true."""
    git, store = project.git, Store(project, INDEX)
    said = standing(store, block.parse(message))
    parents = git.next_parents()
    if amending or _continues_head(project, said):
        parents = list(git.commit(git.head).parents) or [EMPTY]
    keys = keys_in(
        project, staged if parents[0] == git.head else git.changes(parents[0], INDEX, project.refs)
    )
    reverting = amending or is_revert(message) or git.is_doing("REVERT_HEAD")

    affected = [
        key for name in touch.fixtures if name in store.footprints for key in store.footprints[name].of("key")
    ]
    refs = store.refs(affected)
    quiet = {
        key: Entry(key, Verdict.UNMEASURED, refs[key].sha256 if key in refs else None)
        for key in affected
        if key not in refs or refs[key].sha256
    }
    # A replayed commit keeps what was measured for it. An amended one has other code now.
    replaying = git.is_doing("rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD")
    quiet |= {
        key: e for key, e in said.items() if not e.verdict.moves_ref and (replaying or key not in quiet)
    }
    quiet |= standing(store, notes.recall(project, staged))
    changes = ref_changes(store, parents, keys, reverting=reverting)
    return list(
        (
            quiet | {change.key: for_change(change, said.get(change.key), subject) for change in changes}
        ).values()
    )


def _continues_head(project: Project, said: Mapping[str, Entry]) -> bool:
    """Whether the message tells of a change that HEAD made, as under `--amend -F`, which git does not announce."""
    git = project.git
    moved = [entry for entry in said.values() if entry.verdict.moves_ref]
    if (
        not moved
        or git.head == EMPTY
        or git.is_doing("CHERRY_PICK_HEAD", "MERGE_HEAD", "SQUASH_MSG", "rebase-merge")
    ):
        return False
    return not set(moved).isdisjoint(block.parse(git.commit(git.head).message))
