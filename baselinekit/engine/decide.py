"""Which ref each key should have after `record`: a committed one, one that is not yet committed, or a new one.

`record` measures against the refs that are committed. So two `record`s before one commit give one change, and
undoing the code restores the old ref.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from baselinekit.engine.fixture_edits import NO_EDITS, FixtureEdits, as_moved_by_its_test
from baselinekit.engine.judge import Objects, has_other_shadow, judge_key
from baselinekit.engine.lost_evidence import has_lost_shadow
from baselinekit.errors import Damage
from baselinekit.model.failures import Unmeasured
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, Measurement
from baselinekit.model.refs import Ref, RefChange, live, verdict_between
from baselinekit.model.results import ONLY_CHECKS, Result
from baselinekit.model.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class KeyRefs:
    """The refs that one key has before `record`."""

    committed: tuple[Ref | None, ...] = (None,)
    """In each parent of the next commit, HEAD first."""
    head_is_unreadable: bool = False
    in_worktree: Ref | None = None
    pending: RefChange | None = None
    """How the working tree's ref differs from the committed ones, if it says why."""

    @property
    def baselines(self) -> list[Ref]:
        """The committed refs that are no tombstones."""
        return list(filter(None, map(live, self.committed)))


class Action(Enum):
    NOTHING = auto()
    """The key gave no outputs to store, so whatever the working tree has stays."""
    RESTORE = auto()
    """The key gets its committed ref back, or none if it has none."""
    KEEP_PENDING = auto()
    """The ref of an earlier `record` still holds."""
    WRITE_NEW = auto()
    WRITE_TOMBSTONE = auto()
    RENAME = auto()
    """The key takes over the baseline that it had under another name."""


@dataclass(frozen=True)
class Decision:
    action: Action
    result: Result | None
    """Against the committed baseline. None for a key that came and went between two commits."""
    ref: Ref | None = None
    """The one to restore, keep or rename, or that is replaced by force."""
    replaces: Ref | None = None
    """The committed baseline that a new ref follows. A renamed key may have none under its new name."""


def decide_removed(key: Key, refs: KeyRefs, edits: FixtureEdits = NO_EDITS) -> Decision:
    if not refs.baselines:
        return Decision(Action.RESTORE, result=None, ref=refs.committed[0])
    result = edits.explained(Result(key, Verdict.REMOVED, sha256=refs.baselines[0].sha256))
    if refs.pending and not refs.pending.sha256 and not edits.outdates_tombstone_of(key):
        return _keep(refs.pending, result)
    return Decision(Action.WRITE_TOMBSTONE, result)


def decide(
    key: Key,
    measurement: Measurement,
    refs: KeyRefs,
    objects: Objects,
    edits: FixtureEdits = NO_EDITS,
    *,
    force: bool,
) -> Decision:
    if key in edits.renames:
        decision = _decide_renamed(key, measurement, refs, objects, edits, force=force)
    else:
        decision = _decide(key, measurement, refs, objects, force=force)
    return replace(decision, result=decision.result and edits.explained(decision.result))


def _decide_renamed(
    key: Key, measurement: Measurement, refs: KeyRefs, objects: Objects, edits: FixtureEdits, *, force: bool
) -> Decision:
    """As if the baseline that it had under its old name were its committed one."""
    baseline = edits.baselines[edits.renames[key]]
    pending = refs.pending if key in edits.recorded else None
    if pending and not isinstance(measurement, Measured):
        return _decide(key, measurement, refs, objects, force=force)
    under_old_name = KeyRefs(committed=(baseline,), in_worktree=baseline, pending=pending)
    decision = _decide(key, measurement, under_old_name, objects, force=force)
    assert decision.result
    if pending and decision.action is Action.KEEP_PENDING:
        is_as_it_was = pending.sha256 == baseline.sha256
        result = replace(decision.result, verdict=Verdict.UNCHANGED) if is_as_it_was else decision.result
        return replace(decision, result=replace(edits.as_renamed(result), reason=pending.reason))
    result, own_baseline = edits.as_renamed(decision.result), next(iter(refs.baselines), None)
    if result.is_only_renamed:
        return Decision(Action.RENAME, result, baseline, own_baseline)
    return replace(decision, result=result, replaces=own_baseline)


def _decide(key: Key, measurement: Measurement, refs: KeyRefs, objects: Objects, *, force: bool) -> Decision:
    if not isinstance(measurement, Measured):
        was_edited_by_hand = refs.baselines and not refs.pending and refs.in_worktree not in refs.baselines
        if isinstance(measurement, Unmeasured) and was_edited_by_hand:  # Going back is the only cure here.
            return Decision(
                Action.RESTORE, judge_key(key, measurement, refs.baselines[0], objects), refs.baselines[0]
            )
        return Decision(Action.NOTHING, judge_key(key, measurement, refs.in_worktree, objects))

    result, baseline = _against_committed(key, measurement, refs, objects)
    if result.verdict is Verdict.ERROR:
        return Decision(Action.NOTHING, result)
    if refs.pending and _still_holds(refs.pending, measurement, result, objects, force=force):
        return _keep(refs.pending, result)
    if result.verdict is not Verdict.UNCHANGED:
        return Decision(Action.WRITE_NEW, result, replaces=baseline)
    if force:
        result = replace(result, verdict=Verdict.CHANGED, reason=None)
        return Decision(Action.WRITE_NEW, result, baseline, replaces=baseline)
    if result.holds_text:
        result = replace(result, verdict=Verdict.CHANGED, reason=None, own_reason=ONLY_CHECKS)
        return Decision(Action.WRITE_NEW, result, replaces=baseline)
    # An earlier `record` may have given it a shadow.
    is_as_good = not verdict_between(baseline, refs.in_worktree).moves_ref and not _lost_objects(
        refs.in_worktree, objects
    )
    return Decision(Action.RESTORE, result, refs.in_worktree if is_as_good else baseline)


def held_back(decision: Decision, why: str) -> Decision:
    """For a key whose failure is to be shown, and not recorded."""
    if (
        decision.result
        and decision.result.differs
        and decision.action not in (Action.RESTORE, Action.KEEP_PENDING)
    ):
        return Decision(Action.NOTHING, replace(decision.result, held=why))
    return decision


def _lost_objects(ref: Ref | None, objects: Objects) -> list[str]:
    lost = []
    for name in ref.objects if ref else ():
        try:
            objects.stored(name)
        except Damage:
            lost.append(name)
    return lost


def _keep(pending: RefChange, result: Result) -> Decision:
    result = replace(result, verdict=pending.verdict, sha256=pending.sha256, reason=pending.reason)
    if pending.after and pending.after.is_moved_by_its_test:
        result = as_moved_by_its_test(result)
    return Decision(Action.KEEP_PENDING, result, pending.after)


def _against_committed(
    key: Key, measured: Measured, refs: KeyRefs, objects: Objects
) -> tuple[Result, Ref | None]:
    """The verdict against whichever parent's ref the measurement fits, or else against the first."""
    if not refs.baselines:
        result = judge_key(key, measured, None, objects)
        if result.verdict is Verdict.NEW and refs.head_is_unreadable:
            result = replace(result, verdict=Verdict.CHANGED, detail="its committed ref is unreadable")
        return result, None
    same_bits_first = sorted(refs.baselines, key=lambda ref: ref.sha256 != measured.sha256)
    judged = [(_against_ref(key, measured, ref, objects), ref) for ref in same_bits_first]
    return next((pair for pair in judged if pair[0].verdict is Verdict.UNCHANGED), judged[0])


def _against_ref(key: Key, measured: Measured, ref: Ref, objects: Objects) -> Result:
    """Where the ref's object is lost, `record` is the cure, so that is no error here."""
    lost = _lost_objects(ref, objects)
    if not lost:
        return judge_key(key, measured, ref, objects)
    result = replace(judge_key(key, measured, None, objects), sha256=ref.sha256)
    if result.verdict is Verdict.ERROR:
        return result
    if (
        ref.tolerance == measured.tolerance
        and set(lost) <= set(measured.objects)
        and ref.sha256 == measured.sha256
    ):
        return replace(result, verdict=Verdict.UNCHANGED)
    return replace(result, verdict=Verdict.CHANGED, detail="its object was lost, so the drift is unknown")


def _still_holds(
    pending: RefChange, measured: Measured, against_committed: Result, objects: Objects, *, force: bool
) -> bool:
    """Whether the ref of an earlier `record` fits this measurement better than the committed one."""
    ref = live(pending.after)
    if ref is None or ref.tolerance != measured.tolerance:
        return False
    if ref.sha256 == measured.sha256:
        may_differ = has_other_shadow(measured, ref) or has_lost_shadow(ref, measured)
        if may_differ and judge_key(pending.key, measured, ref, objects).failed:
            return False
        # `force` asks for a ref of this run. One that was recorded here with these bits is just that.
        return not force or (pending.is_recorded and ref.environment == measured.environment)
    if force or against_committed.sha256 == measured.sha256:
        return False  # These very bits are wanted, or the code is back as it was committed.
    result = judge_key(pending.key, measured, ref, objects)
    return result.verdict is Verdict.UNCHANGED and not result.holds_text
