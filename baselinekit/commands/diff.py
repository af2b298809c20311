"""Comparing the baselines of two trees."""

from collections.abc import Sequence
from dataclasses import replace

from baselinekit import environment
from baselinekit.engine import problems
from baselinekit.engine.judge import Stored, compare_runs, with_layers_of
from baselinekit.errors import Damage
from baselinekit.git.trees import WORKTREE
from baselinekit.model.keys import Key
from baselinekit.model.refs import Ref, live, verdict_between
from baselinekit.model.results import Outcome, Result
from baselinekit.model.tolerance import describe_change
from baselinekit.model.verdict import Verdict
from baselinekit.project import Project
from baselinekit.reports.files import ReportFiles
from baselinekit.store.view import Store
from baselinekit.wording import counted


def diff(
    project: Project, first: str, last: str | None, patterns: Sequence[str], reports: ReportFiles
) -> Outcome:
    """`first` may be a range. Without `last`, the other side is the working tree."""
    git = project.git
    if last:
        trees = git.resolve(first), git.resolve(last)
    elif ".." in first:
        trees = git.resolve_range(first)
    else:
        trees = git.resolve(first), WORKTREE
    old, new = (Store.in_history(project, tree) for tree in trees)
    outcome = difference(old, new, patterns)
    reports.write(outcome, read_old=old.object_from_anywhere, read_new=new.object_from_anywhere)
    return outcome


def difference(old: Store, new: Store, patterns: Sequence[str]) -> Outcome:
    keys = sorted(key for key in {*old.keys, *new.keys} if key.matches(patterns))
    old_refs, new_refs = old.refs(keys), new.refs(keys)
    results = []
    for key in keys:
        before, after = old_refs.get(key), new_refs.get(key)
        if after and after.renamed_from and not live(before):
            before = _changed_under_old_name(after, old, new)
        verdict = verdict_between(before, after)
        if not verdict.moves_ref or key in old_refs.damaged or key in new_refs.damaged:
            continue
        result = (
            Result(key, verdict, sha256=after.sha256, reason=after.reason) if after else Result(key, verdict)
        )
        if verdict is Verdict.CHANGED and before and after:
            try:
                result = _with_comparison(result, before, after, old, new)
            except Damage as damage:
                result = Result(key, Verdict.ERROR, sha256=after.sha256, detail=str(damage))
        results.append(result)
    return Outcome(
        headline=f"{len(results)} of {counted(len(keys), 'baseline')} differ",
        results=tuple(results),
        problems=(*problems.unreadable(old_refs.damaged), *problems.unreadable(new_refs.damaged)),
        accepts_changes=True,
    )


def _changed_under_old_name(after: Ref, old: Store, new: Store) -> Ref | None:
    """The baseline that a renamed key had, if it has another now."""
    key = Key(str(after.renamed_from))
    before = live(old.refs([key]).get(key))
    return before if before and before.sha256 != after.sha256 and before != new.refs([key]).get(key) else None


def _with_comparison(result: Result, before: Ref, after: Ref, old: Store, new: Store) -> Result:
    names = str(before.sha256), str(after.sha256)
    same_machine = environment.is_same_machine(before.environment, after.environment)
    comparison = compare_runs(
        Stored(names[0], before.shadow, old.object_from_anywhere),
        Stored(names[1], after.shadow, new.object_from_anywhere),
        with_layers_of(before.terms(same_machine=same_machine), after.provenance),
    )
    return replace(
        result,
        detail=describe_change(before.tolerance, after.tolerance),
        comparison=comparison,
        compared=names,
        environment_changes=environment.differences(before.environment, after.environment),
    )
