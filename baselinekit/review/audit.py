"""Holding each commit's review block against its refs. Measures nothing."""

from collections.abc import Iterator, Sequence

from baselinekit.errors import BaselineError, Damage, count
from baselinekit.git import Commit
from baselinekit.keys import Verdict
from baselinekit.project import Project
from baselinekit.results import Outcome
from baselinekit.review import block, entries
from baselinekit.review.block import Entry
from baselinekit.review.changes import RefChange
from baselinekit.store.view import Store


def audit(project: Project, last: str, excluded: Sequence[str]) -> Outcome:
    """Audit the commits that lead to `last`. `excluded` are arguments of `git log --not`."""
    git, span = project.git, [last, "--not", *excluded]
    commits = list(git.log(*span))
    if cut := next((commit for commit in commits if commit.id in git.shallow), None):
        raise BaselineError(
            f"this clone is shallow: it lacks the parents of {cut.id[:12]}, so every ref there would look new. "
            "Run `git fetch --unshallow`, or check out with full depth."
        )
    changing = {commit.id: commit for commit in git.log(*span, paths=[project.refs, project.objects])}
    outcome = Outcome(headline=f"{count(len(commits), 'commit')} audited")
    untrue, doubted = [], set[str]()
    for commit in reversed(commits):
        if commit.id not in changing and block.OPEN not in commit.message:
            continue
        commit = changing.get(commit.id, commit)
        store, changes = entries.changes_of(project, commit)
        false = list(_falsehoods(commit, store, changes))
        found = [*false, *map(str, store.damaged.values())]
        for key, name, damage in _damage(commit, store, changes):
            doubted.add(name)
            # A revert can take an object away that other commits have. Only one that none has is lost.
            if not any(
                Store(project, other.id).has(name)
                for other in git.log(last, paths=[project.object_path(name)])
            ):
                found.append(f"{key}: {damage}")
        outcome.problems += [f"{commit.id[:12]} ({commit.subject}): {problem}" for problem in found]
        untrue += [commit] * bool(false)
        if any(change.origin == "unexplained" for change in changes):
            outcome.advice = [
                'Give each a reason: edit that commit, and run `baselinekit record KEY --force --reason "..."`.'
            ]
    tip, present = Store(project, last), git.entries(last, project.objects)
    for key, ref in tip.refs().items():
        try:
            if ref.sha256 and (ref.sha256 in doubted or project.object_path(ref.sha256) not in present):
                tip.object(ref.sha256)
        except Damage as damage:
            outcome.problems.append(f"{last[:12]}: {key}: {damage} Then commit it.")
    if untrue:
        outcome.advice.append(
            f"To write the block again, with the hooks installed: {_repair(untrue[0], git.head)}"
        )
    return outcome


def _repair(commit: Commit, head: str) -> str:
    amend = "git commit --amend --only --no-edit --allow-empty"
    if commit.id == head:
        return amend
    base = f"{commit.id[:12]}^" if commit.parents else "--root"
    return f"git rebase --rebase-merges --exec '{amend}' {base}"


def _falsehoods(commit: Commit, store: Store, changes: Sequence[RefChange]) -> Iterator[str]:
    said = block.parse(commit.message)
    true = entries.standing(store, said)
    for change in changes:
        rivals = [e for e in said if (e.key, e.sha256) == (change.key, change.sha256) and e.verdict.moves_ref]
        faults = [_fault(change, entry) for entry in rivals]
        if change.origin == "unexplained":
            yield change.complaint()
        elif change.key not in true:
            what = "gives it another sha256" if any(e.key == change.key for e in said) else "leaves it out"
            yield f"{change.key} is {change.verdict}, and " + (
                f"the block {what}" if said else "there is no review block"
            )
        elif not rivals:
            yield f"{change.key} is {change.verdict}, and the block says {true[change.key].verdict}"
        elif all(faults):
            yield faults[0]
    # The blocks of a squash may tell of changes that undid each other, and a merge may quote its branch.
    if commit.message.count(block.OPEN) == 1 and len(commit.parents) < 2:
        moved = {change.key for change in changes}
        for entry in said:
            if entry.verdict.moves_ref and entry.key in true.keys() - moved:
                yield f"the block says that {entry.key} is {entry.verdict}, and its ref did not change"


def _fault(change: RefChange, entry: Entry) -> str:
    if change.verdict.needs_reason and not (entry.reason or "").strip():
        return f"{change.key} is {change.verdict}, and the block gives no reason"
    if change.origin != "recorded" or change.after is None:
        return ""
    if entry.verdict is not change.verdict:
        return f"{change.key} is {change.verdict}, and the block says {entry.verdict}"
    if change.verdict is not Verdict.NEW and not block.same_words(entry.reason, change.after.reason):
        return f"the block gives {change.key} another reason than its ref does"
    return ""


def _damage(commit: Commit, store: Store, changes: Sequence[RefChange]) -> Iterator[tuple[str, str, Damage]]:
    project = store.project
    needed = {change.key: change.sha256 for change in changes if change.sha256}
    if altered := {c.path for c in commit.changes if c.old and c.path.startswith(project.objects)}:
        needed |= {
            k: r.sha256
            for k, r in store.refs().items()
            if r.sha256 and project.object_path(r.sha256) in altered
        }
    for key, name in needed.items():
        try:
            store.object(name)
        except Damage as damage:
            yield key, name, damage
