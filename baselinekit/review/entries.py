"""What a review block should say of the next commit, an old one or a range."""

from collections.abc import Iterable, Mapping, Sequence

from baselinekit.git.trees import EMPTY, INDEX, Change, Commit
from baselinekit.model.choice import Touched
from baselinekit.model.entries import Entry
from baselinekit.model.keys import Key
from baselinekit.model.refs import Origin, RefChange
from baselinekit.model.verdict import Verdict
from baselinekit.project import Project
from baselinekit.review import block, notes
from baselinekit.review.changes import ref_changes
from baselinekit.selection.touched import touched_between
from baselinekit.store.view import Store

_WORDS_OF_A_REVERT = ("This reverts commit ", 'Revert "', 'Reapply "')


def for_change(change: RefChange, reason_in_message: str | None = None, subject: str = "") -> Entry:
    key, verdict, ref = change.key, change.verdict, change.after
    if change.origin is Origin.RESTORED:  # The ref's own reason is that of an earlier change.
        return Entry(key, verdict, change.sha256, reason_in_message or subject or None)
    if change.origin is Origin.UNEXPLAINED or ref is None:
        return Entry(key, verdict, change.sha256)
    if change.origin is Origin.CARRIED:  # The ref's drift is from another baseline than this parent's.
        return Entry(key, verdict, ref.sha256, reason_in_message or ref.reason, ref.measured)
    return Entry(key, verdict, ref.sha256, ref.reason, ref.measured, ref.drift)


def matching_store(store: Store, entries: Iterable[Entry]) -> dict[Key, Entry]:
    """The entries whose hash is the tree's. `new`, `changed` and `removed` outrank the rest, else the first does."""
    ranked = sorted(entries, key=lambda entry: not entry.verdict.moves_ref)
    refs = store.refs(entry.key for entry in ranked)
    true: dict[Key, Entry] = {}
    for entry in ranked:
        if entry.sha256 == (refs[entry.key].sha256 if entry.key in refs else None):
            true.setdefault(entry.key, entry)
    return true


def of_next_commit(
    project: Project,
    staged: Sequence[Change],
    touched: Touched,
    *,
    message: str = "",
    subject: str = "",
    amending: bool = False,
) -> list[Entry]:
    """What `message` already says is kept, as far as it is still true."""
    git, store = project.git, Store(project, INDEX)
    in_message = matching_store(store, block.parse(message))
    if amending or _tells_of_heads_change(project, in_message, message):
        parents = [Store(project, parent) for parent in git.parents_of_head()]
        changed_files = git.changes(parents[0].tree, INDEX, project.refs)
    else:
        parents = Store.of_next_parents(project)
        changed_files = list(staged)
    keys = project.keys_of_refs(change.path for change in changed_files)
    changes = ref_changes(
        store, parents, keys, may_delete=amending or git.is_reverting() or _allows_deleting_refs(message)
    )

    # From the weakest claim to the strongest: touched, said in the message, measured now.
    entries = _as_unmeasured(store, touched)
    said = _without_ref_changes(in_message)
    if said and git.is_replaying():
        originals = [*git.replayed_commits(), *([git.head] if amending else [])]
        entries = {key: Entry(key, Verdict.UNMEASURED, entry.sha256) for key, entry in said.items()} | entries
        for commit in originals:
            entries |= _still_true_of_index(project, commit, said)
    else:
        entries = said | entries
    entries |= matching_store(store, notes.measured_entries(project, staged))
    return list((entries | _for_changes(changes, _reasons(in_message), subject)).values())


def of_untouched_refs(store: Store, touched: Touched, staged: Sequence[Change]) -> list[Entry]:
    """What `of_next_commit` gives for a new commit that changes no ref, and whose message has no block."""
    measured = matching_store(store, notes.measured_entries(store.project, staged))
    return list((_as_unmeasured(store, touched) | measured).values())


def _still_true_of_index(project: Project, commit: str, said: Mapping[Key, Entry]) -> dict[Key, Entry]:
    """What was measured for `commit`, of the fixtures that nothing has touched since."""
    git = project.git
    its_own = set(block.parse(git.message_of(commit)))
    touched = touched_between(project, commit, INDEX, git.changes(commit, INDEX)).fixtures
    return {key: entry for key, entry in said.items() if entry in its_own and key.fixture not in touched}


def of_commit(project: Project, commit: Commit) -> list[Entry]:
    store, changes = changes_of(project, commit)
    in_message = matching_store(store, block.parse(commit.message))
    # The one-line JSON form comes from before the store, so there is no tree to hold it against.
    entries = {entry.key: entry for entry in block.parse_json_form(commit.message)}
    entries |= _without_ref_changes(in_message)
    return list((entries | _for_changes(changes, _reasons(in_message), commit.subject)).values())


def of_range(project: Project, first: str, last: str) -> list[Entry]:
    history, store = project.history, Store.in_history(project, last)
    in_messages = [
        entry for commit in history.log(f"{first}..{last}") for entry in block.parse(commit.message)
    ]
    entries = matching_store(store, (entry for entry in in_messages if not entry.verdict.moves_ref))
    all_reasons: dict[Key, list[str]] = {}
    for commit in reversed(history.log(f"{first}..{last}", changing=[project.refs])):
        for entry in of_commit(project, commit):
            if entry.verdict.moves_ref and entry.reason:
                all_reasons.setdefault(entry.key, []).append(entry.reason)
                entries.pop(entry.key, None)
    reasons = {key: "; ".join(dict.fromkeys(each)) for key, each in all_reasons.items()}
    keys = project.keys_of_refs(change.path for change in history.changes(first, last, project.refs))
    changes = ref_changes(store, [Store.in_history(project, first)], keys, may_delete=True)
    return list((entries | _for_changes(changes, reasons, subject="")).values())


def changes_of(project: Project, commit: Commit) -> tuple[Store, list[RefChange]]:
    store = Store.in_history(project, commit.id)
    parents = [Store.in_history(project, parent) for parent in commit.parents or (EMPTY,)]
    changed_files = commit.changes or project.history.changes(parents[0].tree, commit.id, project.refs)
    keys = project.keys_of_refs(change.path for change in changed_files)
    return store, ref_changes(store, parents, keys, may_delete=_allows_deleting_refs(commit.message))


def _for_changes(changes: Iterable[RefChange], reasons: Mapping[Key, str], subject: str) -> dict[Key, Entry]:
    return {change.key: for_change(change, reasons.get(change.key), subject) for change in changes}


def _reasons(entries: Mapping[Key, Entry]) -> dict[Key, str]:
    return {key: entry.reason for key, entry in entries.items() if entry.verdict.moves_ref and entry.reason}


def _without_ref_changes(entries: Mapping[Key, Entry]) -> dict[Key, Entry]:
    return {key: entry for key, entry in entries.items() if not entry.verdict.moves_ref}


def _as_unmeasured(store: Store, touched: Touched) -> dict[Key, Entry]:
    keys = store.declared_keys_of(touched.fixtures)
    refs, entries = store.refs(keys), {}
    for key in keys:
        if key not in refs:
            entries[key] = Entry(key, Verdict.UNMEASURED, None)
        elif refs[key].sha256:
            entries[key] = Entry(key, Verdict.UNMEASURED, refs[key].sha256)
    return entries


def _allows_deleting_refs(message: str) -> bool:
    """That of a revert does, and so does one whose block gives a removal its reason."""
    explains_removal = any(
        entry.verdict is Verdict.REMOVED and entry.reason for entry in block.parse(message)
    )
    return explains_removal or any(words in message for words in _WORDS_OF_A_REVERT)


def _tells_of_heads_change(project: Project, in_message: Mapping[Key, Entry], message: str) -> bool:
    """As under `--amend -F`, which git does not announce as an amend."""
    git = project.git
    moved = {entry for entry in in_message.values() if entry.verdict.moves_ref}
    counts = block.parse_counts(message)
    if not (moved or counts) or git.head == EMPTY or git.is_replaying() or git.is_merging():
        return False
    of_head = git.message_of(git.head)
    return not (moved.isdisjoint(block.parse(of_head)) and counts.isdisjoint(block.parse_counts(of_head)))
