"""Comparing the baselines of two trees."""

from collections.abc import Sequence

from baselinekit import environment, keys, tolerance
from baselinekit.compare.rule import compare
from baselinekit.compare.tensors import Outputs
from baselinekit.errors import Damage, count
from baselinekit.keys import Verdict
from baselinekit.project import Project
from baselinekit.results import Outcome, Result
from baselinekit.store import objects
from baselinekit.store.refs import Ref, live
from baselinekit.store.view import Store


def load(store: Store, name: str) -> Outputs:
    return objects.decode(store.recovered(name), store.project.object_path(name))


def difference(project: Project, first: str, last: str, patterns: Sequence[str] = ()) -> Outcome:
    old, new = Store(project, first), Store(project, last)
    wanted = sorted(key for key in {*old.keys, *new.keys} if keys.selected(key, patterns))
    before, after = old.refs(wanted), new.refs(wanted)
    outcome = Outcome(
        problems=[str(d) for store in (old, new) for d in store.damaged.values()], accepted=True
    )
    for key in wanted:
        was, now = live(before.get(key)), live(after.get(key))
        if was == now or project.ref_path(key) in old.damaged | new.damaged:
            continue
        reason = after[key].reason if key in after else None
        if was is None or now is None:
            verdict = Verdict.NEW if now else Verdict.REMOVED
            outcome.results.append(Result(key, verdict, sha256=now.sha256 if now else None, reason=reason))
            continue
        try:
            outcome.results.append(_changed(key, old, was, new, now))
        except Damage as damage:
            outcome.results.append(Result(key, Verdict.ERROR, sha256=now.sha256, detail=str(damage)))
    outcome.headline = f"{len(outcome.results)} of {count(len(wanted), 'baseline')} differ"
    return outcome


def _changed(key: str, old: Store, was: Ref, new: Store, now: Ref) -> Result:
    def sides() -> tuple[Outputs, Outputs]:
        return load(old, str(was.sha256)), load(new, str(now.sha256))

    changes = environment.differences(was.environment, now.environment)
    return Result(
        key,
        Verdict.CHANGED,
        sha256=now.sha256,
        reason=now.reason,
        detail=tolerance.change(was.tolerance, now.tolerance),
        comparison=compare(*sides(), was.tolerance, same_environment=not changes),
        environment_changes=changes,
        sides=sides,
    )
