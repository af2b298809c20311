"""Is the history true? Measures nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from baselinekit.engine import problems
from baselinekit.errors import BaselineError
from baselinekit.git.trees import Commit
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.results import Outcome
from baselinekit.project import Project
from baselinekit.review import BLOCK_START, entries
from baselinekit.review.audit import falsehoods
from baselinekit.store.view import Store
from baselinekit.wording import counted


def audit_range(project: Project, text: str) -> Outcome:
    """`text` is `A..B`, or one revision for all the history up to it."""
    git = project.git
    if ".." not in text:
        return audit(project, git.resolve(text), excluded=[])
    _, last = git.resolve_range(text)
    return audit(project, last, excluded=[git.resolve(text.partition("..")[0] or "HEAD")])


def audit(project: Project, last: str, *, excluded: Sequence[str]) -> Outcome:
    """Audit the commits that lead to `last`. `excluded` are arguments of `git log --not`."""
    revisions = [last, "--not", *excluded]
    commits = project.history.log(*revisions)
    _refuse_shallow(project, commits)
    with_changes = {
        each.id: each for each in project.history.log(*revisions, changing=[project.refs, project.objects])
    }
    require_block = project.worktree.config.require_block
    found: list[Problem] = []
    untrue: list[Commit] = []
    doubted_objects: set[str] = set()
    for commit in reversed(commits):
        if commit.id not in with_changes and BLOCK_START not in commit.message:
            continue
        commit = with_changes.get(commit.id, commit)
        store, changes = entries.changes_of(project, commit)
        moved = [change.key for change in changes]
        damaged = {
            key: ref
            for key, ref in store.refs_affected_by(commit.changes, moved).items()
            if not all(map(store.has_object, ref.objects))
        }
        doubted_objects.update(name for ref in damaged.values() for name in ref.objects)
        of_block = [
            *problems.unexplained(changes),
            *falsehoods(commit, store, changes, require_block=require_block),
        ]
        if of_block:
            untrue.append(commit)
        # A revert can take an object away that other commits have. Only one that none has is lost.
        lost = {
            key: ref
            for key, ref in damaged.items()
            if not all(_is_in_history(project, last, name) for name in ref.objects)
        }
        of_store = [
            *problems.unreadable(store.damaged_refs_read),
            *problems.damaged_objects(lost, store.object),
        ]
        found += [
            replace(each, text=f"{commit.id[:12]} ({commit.subject}): {each.text}")
            for each in problems.once_each(of_block + of_store)
        ]
    found += _problems_at_tip(project, last, doubted_objects)
    return Outcome(
        headline=f"{counted(len(commits), 'commit')} audited",
        problems=tuple(found),
        advice=tuple(_advice(found, untrue, project.git.head, require_block)),
    )


def _refuse_shallow(project: Project, commits: Sequence[Commit]) -> None:
    for commit in commits:
        if commit.id in project.git.shallow_commits:
            raise BaselineError(
                f"this clone is shallow: it lacks the parents of {commit.id[:12]}, so every ref there would look "
                "new. Run `git fetch --unshallow`, or check out with full depth."
            )


def _is_in_history(project: Project, last: str, name: str) -> bool:
    commits = project.history.log(last, changing=[project.object_path(name)])
    return any(Store.in_history(project, commit.id).has_object(name) for commit in commits)


def _problems_at_tip(project: Project, last: str, doubted_objects: set[str]) -> list[Problem]:
    tip = Store.in_history(project, last)
    present = project.history.entries(last, project.objects)
    suspects = {
        key: ref
        for key, ref in tip.refs().items()
        if any(name in doubted_objects or project.object_path(name) not in present for name in ref.objects)
    }
    damaged = problems.once_each(problems.damaged_objects(suspects, tip.object))
    return [replace(each, text=f"{last[:12]}: {each.text} Then commit it.") for each in damaged]


def _advice(
    found: Sequence[Problem], untrue: Sequence[Commit], head: str, require_block: bool
) -> Iterator[str]:
    if any(problem.kind is ProblemKind.MISSING_REASON for problem in found):
        yield 'Give each a reason: edit that commit, and run `baselinekit record KEY --force --reason "..."`.'
    if untrue:
        oldest, command = untrue[0], "git commit --amend --only --no-edit --allow-empty"
        if oldest.id != head:
            base = f"{oldest.id[:12]}^" if oldest.parents else "--root"
            command = f"git rebase --rebase-merges --exec '{command}' {base}"
        yield f"To write the block again, with the hooks installed: {command}"
    if require_block and any(BLOCK_START not in commit.message for commit in untrue):
        yield "If your forge's squashes drop the block, set `require_block = false` in the config."
