"""Holding a commit's review block against its refs. Measures nothing."""

from collections.abc import Iterator, Sequence

from baselinekit.git.trees import Commit
from baselinekit.model.entries import Entry
from baselinekit.model.keys import Key
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.refs import Origin, RefChange
from baselinekit.model.verdict import Verdict
from baselinekit.review import BLOCK_START, block, counts, entries
from baselinekit.store.view import Store


def falsehoods(
    commit: Commit, store: Store, changes: Sequence[RefChange], *, require_block: bool
) -> Iterator[Problem]:
    """What the block gets wrong. A change that has no reason anywhere is another problem."""
    claims = block.parse(commit.message)
    true_claims = entries.matching_store(store, claims)
    counted = block.parse_counts(commit.message)
    new = [entries.for_change(change) for change in changes if change.verdict is Verdict.NEW]
    true_counts = counts.by_file(new, store.file_of) if counted else []
    # A squash adds up what several blocks have counted, which none of their hashes is of.
    is_squash = commit.message.count(BLOCK_START) > 1
    for claim in () if is_squash or len(commit.parents) > 1 else counted.difference(true_counts):
        text = f"the block counts {claim.number} new keys in {claim.file}, and the commit adds others"
        yield Problem(ProblemKind.UNTRUE_BLOCK, text)
    counted_files = {each.file for each in true_counts if any(claim.is_of(each.file) for claim in counted)}
    for change in changes:
        if change.verdict is Verdict.NEW and counted_files and store.file_of(change.key) in counted_files:
            continue
        if change.origin is Origin.UNEXPLAINED or (
            not require_block and _block_was_lost(change, claims, store)
        ):
            continue
        if fault := _fault(change, claims, has_block=bool(claims or counted)):
            yield _untrue(change.key, fault)
    # The blocks of a squash may tell of changes that undid each other, and a merge may quote its branch.
    if commit.message.count(BLOCK_START) == 1 and len(commit.parents) < 2:
        unmoved = true_claims.keys() - {change.key for change in changes}
        for entry in claims:
            if entry.verdict.moves_ref and entry.key in unmoved:
                yield _untrue(
                    entry.key,
                    f"the block says that {entry.key} is {entry.verdict}, and its ref did not change",
                )


def _untrue(key: Key, text: str) -> Problem:
    return Problem.of_key(ProblemKind.UNTRUE_BLOCK, text, key)


def _block_was_lost(change: RefChange, claims: Sequence[Entry], store: Store) -> bool:
    """A squash may keep the message of an earlier commit of its branch, whose block names an earlier object."""
    hashes = {entry.sha256 for entry in claims if entry.key == change.key}
    return change.sha256 not in hashes and all(map(store.has_object, filter(None, hashes)))


def _fault(change: RefChange, claims: Sequence[Entry], *, has_block: bool) -> str:
    """Empty if any one entry tells the change truly."""
    fact = f"{change.key} is {change.verdict}"
    of_key = [entry for entry in claims if entry.key == change.key]
    of_hash = [entry for entry in of_key if entry.sha256 == change.sha256]
    of_change = [entry for entry in of_hash if entry.verdict.moves_ref]
    if not has_block:
        return f"{fact}, and there is no review block"
    if not of_key:
        return f"{fact}, and the block leaves it out"
    if not of_hash:
        return f"{fact}, and the block gives it another sha256"
    if not of_change:
        return f"{fact}, and the block says {of_hash[0].verdict}"
    faults = [_fault_of_entry(change, entry) for entry in of_change]
    return faults[0] if all(faults) else ""


def _fault_of_entry(change: RefChange, entry: Entry) -> str:
    if change.verdict.needs_reason and not (entry.reason or "").strip():
        return f"{change.key} is {change.verdict}, and the block gives no reason"
    if not change.is_recorded:
        return ""
    if entry.verdict is not change.verdict:
        return f"{change.key} is {change.verdict}, and the block says {entry.verdict}"
    if change.verdict is not Verdict.NEW and not block.same_words(entry.reason, change.reason):
        return f"the block gives {change.key} another reason than its ref does"
    return ""
