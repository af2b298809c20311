import pytest

from baselinekit.engine import propose
from baselinekit.engine.decide import Action, KeyRefs, decide, decide_removed
from baselinekit.engine.observe import Observation
from baselinekit.engine.propose import Proposal, RecordOptions
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Footprint
from baselinekit.model.refs import Origin, RefChange, tombstone
from baselinekit.model.results import Result
from baselinekit.model.verdict import Verdict
from tests.engine.values import GPU, OBJECTS, A, B, declaration, dependencies, measured, object_of, ref

ONE = ref(1.0)
COMMITTED = KeyRefs(committed=(ONE,), in_worktree=ONE)


def recorded(key, reason):
    return RefChange(
        key, ONE, ref(2.0, previous=ONE.sha256, verdict=Verdict.CHANGED, reason=reason), Origin.RECORDED
    )


PENDING = KeyRefs(committed=(ONE,), in_worktree=recorded(A, "two").after, pending=recorded(A, "two"))


@pytest.mark.parametrize(
    ("measurement", "refs", "action", "verdict"),
    [
        (measured(1.0), KeyRefs(), Action.WRITE_NEW, "new"),
        (measured(1.0), KeyRefs(head_is_unreadable=True), Action.WRITE_NEW, "changed"),
        (measured(1.000001), COMMITTED, Action.RESTORE, "unchanged"),
        (measured(2.0), COMMITTED, Action.WRITE_NEW, "changed"),
        (measured(2.0), KeyRefs(committed=(ONE,)), Action.WRITE_NEW, "changed"),
        (measured(2.0), KeyRefs(committed=(ONE, ref(2.0))), Action.RESTORE, "unchanged"),
        (measured(2.0), KeyRefs(committed=(ref(1.0, sha256="0" * 64),)), Action.WRITE_NEW, "changed"),
        (measured(2.000001), PENDING, Action.KEEP_PENDING, "changed"),
        (measured(1.0), PENDING, Action.RESTORE, "unchanged"),
        (measured(3.0), PENDING, Action.WRITE_NEW, "changed"),
        (Failed("it crashed"), PENDING, Action.NOTHING, "error"),
        (Unmeasured("no GPU"), COMMITTED, Action.NOTHING, "unmeasured"),
        (Unmeasured("no GPU"), KeyRefs(committed=(ONE,), in_worktree=ref(9.0)), Action.RESTORE, "unmeasured"),
    ],
)
def test_which_ref_a_key_gets(measurement, refs, action, verdict):
    decision = decide(A, measurement, refs, OBJECTS, force=False)
    assert (decision.action, decision.result.verdict) == (action, verdict)


def proposal_of(decisions, measurements, reason="why"):
    return propose.propose_refs(decisions, measurements, RecordOptions(reason=reason), OBJECTS.measured)


def test_force_stores_drift_that_is_within_tolerance():
    nudged = measured(1.000001)
    new = proposal_of({A: decide(A, nudged, COMMITTED, OBJECTS, force=True)}, {A: nudged}).refs[A]
    assert (new.sha256, new.previous, new.verdict, new.reason) == (
        object_of(1.000001),
        ONE.sha256,
        "changed",
        "why",
    )


def test_only_a_committed_key_leaves_a_tombstone():
    proposal = proposal_of(
        {A: decide_removed(A, COMMITTED), B: decide_removed(B, KeyRefs(in_worktree=ONE))}, {}
    )
    assert proposal.refs == {A: tombstone(ONE.sha256, "why"), B: None}
    assert [result.key for result in proposal.results] == [A]


def test_a_change_needs_a_reason_and_a_new_key_does_not():
    decisions = {
        key: decide(key, measured(2.0), refs, OBJECTS, force=False)
        for key, refs in {A: COMMITTED, B: KeyRefs()}.items()
    }
    refused = propose.refusal_for_lack_of_reason(decisions, RecordOptions())
    assert (refused.refusal.text, refused.refs) == (f"nothing was written: a reason is needed for {A}.", {})
    assert propose.refusal_for_lack_of_reason(decisions, RecordOptions(reason="why")) is None
    assert propose.refusal_for_lack_of_reason({B: decisions[B]}, RecordOptions()) is None


def test_a_key_that_did_not_repeat_keeps_its_ref():
    proposal = proposal_of(
        {A: decide(A, measured(2.0), COMMITTED, OBJECTS, force=False)}, {A: Failed("it does not repeat")}
    )
    assert (proposal.refs, proposal.results[0].verdict) == ({}, "error")


@pytest.mark.parametrize(
    ("second", "named", "wrote", "expected", "warns"),
    [
        ("first", False, False, ["new", "new"], False),
        ("first", False, True, ["first", "first"], False),
        ("second", False, False, ["first", "second"], True),
        ("second", True, True, ["new", "new"], False),
    ],
)
def test_a_reason_replaces_earlier_ones_only_where_it_can_mean_nothing_else(
    second, named, wrote, expected, warns
):
    kept = [recorded(A, "first"), recorded(B, second)]
    proposal = Proposal(results=(), refs={change.key: change.after for change in kept})
    corrected = propose.correct_reasons(proposal, kept, "new", has_globs=named, wrote_new_refs=wrote)
    assert ([each.reason for each in corrected.refs.values()], bool(corrected.warnings)) == (expected, warns)


@pytest.mark.parametrize(("with_baselines", "is_pruned"), [({A}, True), ({A, GPU}, False)])
def test_a_footprint_is_pruned_only_if_every_key_with_a_baseline_ran(with_baselines, is_pruned):
    seen = Footprint(declaration("a", keys=(A, GPU)))
    observation = Observation(seen=seen, accumulated=seen._replace(dependencies=dependencies("file old")))
    proposal = Proposal(results=(Result(A, Verdict.UNCHANGED), Result(GPU, Verdict.UNMEASURED)))
    proposal = propose.propose_footprints(proposal, {"a": observation}, {"b"}, with_baselines, prune=True)
    assert proposal.footprints == {"a": seen if is_pruned else observation.accumulated, "b": None}
