"""Which ref each key should have: a parent's, one that is recorded and not yet committed, or a new one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from baselinekit.keys import Verdict
from baselinekit.measurements import Measurement
from baselinekit.pipeline.judge import judge
from baselinekit.pipeline.survey import Survey
from baselinekit.results import Result
from baselinekit.review import entries
from baselinekit.review.changes import RefChange, ref_changes
from baselinekit.store.refs import Ref, live
from baselinekit.store.view import Store


@dataclass
class Plan:
    results: dict[str, Result] = field(default_factory=dict)
    refs: dict[str, Ref | None] = field(default_factory=dict)
    fresh: set[str] = field(default_factory=set)
    """The keys that are to get a new ref."""
    kept: list[RefChange] = field(default_factory=list)
    """The uncommitted changes that still hold."""

    def sorted_results(self) -> list[Result]:
        return [result for _, result in sorted(self.results.items())]

    def keep(self, change: RefChange, result: Result) -> None:
        self.kept.append(change)
        self.refs[change.key] = change.after
        reason = entries.for_change(change, None, "").reason
        self.results[change.key] = replace(
            result, verdict=change.verdict, sha256=change.sha256, reason=reason
        )

    def restate(self, reason: str, *, new_keys_too: bool) -> None:
        for change in self.kept:
            if change.after and change.origin == "recorded" and (change.after.reason or new_keys_too):
                self.refs[change.key] = replace(change.after, reason=reason)
                self.results[change.key] = replace(self.results[change.key], reason=reason)


def decide(found: Survey, store: Store, bases: Sequence[Store], *, force: bool) -> Plan:
    git, keys, plan = store.project.git, [*found.measurements, *found.removed], Plan()
    base_refs, standing = [base.refs(keys) for base in bases], store.refs(keys)
    changes = ref_changes(store, [base.tree for base in bases], keys, reverting=git.is_doing("REVERT_HEAD"))
    pending = {change.key: change for change in changes if change.origin != "unexplained"}
    for key in keys:
        committed = [
            (ref, base) for refs, base in zip(base_refs, bases, strict=True) if (ref := live(refs.get(key)))
        ]
        change, measurement = pending.get(key), found.measurements.get(key)
        if measurement is None:
            if not committed:
                plan.refs[key] = base_refs[0].get(key)
            elif change and not change.sha256:
                plan.keep(change, Result(key, Verdict.REMOVED))
            else:
                plan.fresh.add(key)
                plan.results[key] = Result(key, Verdict.REMOVED, sha256=committed[0][0].sha256)
        elif measurement.ok:
            _place(
                plan,
                key,
                measurement,
                _against_bases(key, measurement, committed, bases[0]),
                change,
                store,
                force=force,
            )
        else:
            # Where the key cannot run, going back is the only cure for a ref that was edited by hand.
            if (
                measurement.unavailable
                and committed
                and not change
                and standing.get(key) not in [ref for ref, _ in committed]
            ):
                standing[key] = plan.refs[key] = committed[0][0]
            plan.results[key] = judge(key, measurement, standing.get(key), store)
    return plan


def _place(
    plan: Plan,
    key: str,
    found: Measurement,
    judged: tuple[Result, Ref | None],
    change: RefChange | None,
    store: Store,
    *,
    force: bool,
) -> None:
    result, base = judged
    plan.results[key] = result
    if result.verdict is Verdict.ERROR:
        return
    if change and _still_holds(change, found, result, store, force=force):
        plan.keep(change, result)
    elif result.verdict is not Verdict.UNCHANGED:
        plan.fresh.add(key)
    elif force:
        plan.fresh.add(key)
        plan.results[key] = replace(result, verdict=Verdict.CHANGED, reason=None)
    else:
        plan.refs[key] = base


def _against_bases(
    key: str, found: Measurement, committed: Sequence[tuple[Ref, Store]], head: Store
) -> tuple[Result, Ref | None]:
    """The verdict against whichever parent's ref the measurement fits, or else the first."""
    judged = []
    for ref, base in sorted(committed, key=lambda pair: pair[0].sha256 != found.sha256):
        if base.salvage(str(ref.sha256)):
            judged.append((judge(key, found, ref, base), ref))
        else:
            same = (ref.sha256, ref.tolerance) == (found.sha256, found.tolerance)
            result = judge(key, found, None, base)
            detail = "" if same else "its object was lost, so the drift is unknown"
            if result.verdict is Verdict.NEW:
                result = replace(
                    result, verdict=Verdict.UNCHANGED if same else Verdict.CHANGED, detail=detail
                )
            judged.append((replace(result, sha256=ref.sha256), ref))
    if judged:
        return min(judged, key=lambda pair: pair[0].verdict is not Verdict.UNCHANGED)
    result = judge(key, found, None, head)
    if result.verdict is Verdict.NEW and head.project.ref_path(key) in head.damaged:
        result = replace(result, verdict=Verdict.CHANGED, detail="its committed ref is unreadable")
    return result, None


def _still_holds(
    change: RefChange, found: Measurement, against_base: Result, store: Store, *, force: bool
) -> bool:
    """Whether a ref that was recorded and is not yet committed fits this measurement better than the base."""
    ref = live(change.after)
    if ref is None or ref.tolerance != found.tolerance:
        return False
    if ref.sha256 == found.sha256:
        return not force or (change.origin == "recorded" and ref.environment == found.environment)
    if force or against_base.sha256 == found.sha256:
        return False
    return judge(change.key, found, ref, store).verdict is Verdict.UNCHANGED
