"""The loop's questions, answered from a table: no process runs, and no repository is read."""

from dataclasses import replace

import pytest

from baselinekit.engine.questions import OldCode, Question, State, Subject, next_jobs
from baselinekit.engine.trials import Need, RunKind
from baselinekit.model.failures import OUT_OF_TIME, Failed, Unmeasured
from baselinekit.model.measurements import FilesRead, MeasureJob
from baselinekit.model.provenance import Provenance, Release, Repeats
from baselinekit.model.shadows import NoShadow, Precision, Shadow, WhyNoShadow
from baselinekit.model.sides import Side
from tests.engine.values import HERE, OBJECTS, A, measured, object_of, ref

NEW, OLD, HEAD = (Subject(Side(tree), MeasureJob(A, "a.py")) for tree in ("new", "old", "head"))
IN_HISTORY = OldCode(own=OLD, at_head=HEAD)
SHALLOW = OldCode(why_not_own="this clone lacks it", at_head=HEAD)
SKIP = Unmeasured("pytest skipped it", is_skipped=True)
SECOND = Provenance(measured_by=Release.SECOND)
WITH_TORCH = HERE | {"torch": "2.13"}


def shadow(value, **fields):
    return Shadow(object_of(value), Precision(**{"errors": {"output": 1e-7}, **fields}))


def shadowed(real, wide, **fields):
    return measured(real, shadow=shadow(wide, **fields))


def settled(question, answers, old_code=IN_HISTORY, quick_seconds=0.0):
    """The finding, and what was asked for in each round. An answer is found by its side, or by that and its kind."""
    state = State(open=[question], objects=OBJECTS, old_code=lambda _: old_code, quick_seconds=quick_seconds)
    rounds = []
    while requests := next_jobs(state):
        assert next_jobs(state) == requests
        names = [f"{request.subject.side.tree} {request.kind.name.lower()}" for request in requests]
        rounds.append(" + ".join(names))
        found = (answers.get(name) or answers[name.split()[0]] for name in names)
        state = state.after(zip(requests, found, strict=True))
    return state.findings[question], rounds


def test_equal_bits_need_one_run():
    finding, rounds = settled(Question(NEW, ref(1.0, shadow=shadow(1.0))), {"new": measured(1.0)})
    assert (finding.result.verdict, rounds) == ("unchanged", ["new real"])


def test_asking_changes_no_state():
    state = State(open=[Question(NEW, ref(1.0))], objects=OBJECTS, old_code=lambda _: IN_HISTORY)
    [request] = next_jobs(state)
    assert next_jobs(state.after([(request, measured(1.0))])) == []
    assert (next_jobs(state), request.kind) == ([request], RunKind.REAL)


def test_other_bits_ask_for_the_shadow_and_never_for_the_old_side():
    answers = {"new real": measured(2.0), "new shadow": shadowed(2.0, 2.0)}
    finding, rounds = settled(Question(NEW, ref(1.0, shadow=shadow(1.0))), answers)
    assert (finding.result.verdict, finding.result.cause) == ("changed", "logic")
    assert rounds == ["new real", "new shadow"]


@pytest.mark.parametrize(("jittered", "cause"), [(1.001, "logic"), (1.002, None)])
def test_an_alarm_that_only_the_shadow_raises_is_confirmed_first(jittered, cause):
    in_16_bits = shadow(1.0, elements={"bfloat16": {"mul": 1}})
    answers = {
        "new real": measured(1.0),
        "new shadow": shadowed(1.0, 1.001),
        "new jittered": shadowed(1.0, jittered),
        "old real": measured(1.0),
        "old": shadowed(1.0, 1.0),
    }
    finding, rounds = settled(Question(NEW, ref(1.0, shadow=in_16_bits, environment=WITH_TORCH)), answers)
    assert rounds[:3] == ["new real", "new shadow", "new jittered"]
    assert (finding.result.verdict, finding.result.cause) == ("changed", cause)
    assert finding.result.has_lost_evidence == (cause is None)


def test_a_shadow_that_the_old_code_lacks_here_too_is_not_lost():
    without = measured(1.000001, no_shadow=WhyNoShadow(NoShadow.NUMPY))
    question = Question(NEW, ref(1.0, shadow=shadow(1.0)))
    finding, rounds = settled(question, {"new": without, "old": without})
    assert (finding.result.verdict, rounds) == ("unchanged", ["new real", "old real"])


@pytest.mark.parametrize(
    ("old", "at_head", "is_the_changes"),
    [(measured(1.0), SKIP, True), (SKIP, measured(1.0), False), (Failed("it crashed"), measured(1.0), True)],
)
def test_a_skip_is_the_changes_doing_if_the_old_code_runs_here(old, at_head, is_the_changes):
    finding, _ = settled(Question(NEW, ref(1.0)), {"new": SKIP, "old": old, "head": at_head})
    assert finding.measurement.is_due_to_the_change == is_the_changes


# Refs of earlier releases


@pytest.mark.parametrize(("old", "verdict"), [(2.0, "unchanged"), (3.0, "changed")])
def test_a_key_that_an_earlier_release_measured_otherwise_is_held_to_its_commit(old, verdict):
    answers = {"new": measured(2.0, has_drawn=True), "old": measured(old, has_drawn=True)}
    finding, rounds = settled(Question(NEW, ref(1.0, provenance=SECOND)), answers)
    assert (finding.result.verdict, finding.result.sha256) == (verdict, object_of(1.0))
    assert (finding.stand_in.side, rounds) == (OLD.side, ["new real", "old real"])


def test_the_old_sides_bits_come_before_any_shadow_and_may_spare_both():
    question = Question(NEW, ref(1.0, provenance=SECOND, shadow=shadow(1.0)))
    drawn = measured(2.0, has_drawn=True)
    assert settled(question, {"new": drawn, "old": drawn})[1] == ["new real", "old real"]
    answers = {"new real": measured(2.000001, has_drawn=True), "old real": drawn}
    answers |= {"new": shadowed(2.000001, 2.0), "old": shadowed(2.0, 2.0)}
    finding, rounds = settled(question, answers)
    assert rounds == ["new real", "old real", "new shadow", "old shadow"]
    assert (finding.result.verdict, finding.result.cause) == ("unchanged", "rounding")


@pytest.mark.parametrize("release", [None, *Release])
def test_a_key_that_every_release_measures_alike_keeps_its_stored_baseline(release):
    """Its commit, run today, would hide what a new library or other data has done."""
    question = Question(NEW, ref(1.0, provenance=Provenance(measured_by=release)))
    finding, rounds = settled(question, {"new": measured(2.0)})
    assert (finding.result.verdict, rounds) == ("changed", ["new real"])


def test_draws_that_an_edit_has_added_do_not_make_the_old_commit_stand_in():
    answers = {"new": measured(2.0, has_drawn=True), "old": measured(2.0)}
    assert settled(Question(NEW, ref(1.0, provenance=SECOND)), answers)[0].result.verdict == "changed"


@pytest.mark.parametrize(
    ("old_code", "said"), [(SHALLOW, "this clone lacks it"), (IN_HISTORY, "gives no outputs here (failed)")]
)
def test_without_that_commit_it_fails_and_head_does_not_stand_in(old_code, said):
    drawn = measured(2.0, has_drawn=True)
    answers = {"new": drawn, "old": Failed("no such module"), "head": drawn}
    result = settled(Question(NEW, ref(1.0, provenance=SECOND)), answers, old_code)[0].result
    assert (result.verdict, result.cannot_be_upgraded, said in result.detail) == ("changed", True, True)


# Storing


def to_store(answers, **options):
    return settled(Question(NEW, need=Need.SHADOW_TO_STORE, repeat=True, is_judged=False), answers, **options)


def test_a_quick_keys_fresh_shadow_is_its_repeat_too():
    finding, rounds = to_store({"new real": measured(1.0), "new": shadowed(1.0, 1.0)}, quick_seconds=1)
    assert rounds == ["new real", "new shadow + new jittered"]
    assert finding.measurement.repeated and finding.measurement.shadow.repeated


def test_a_slow_key_is_repeated_by_itself_and_keeps_its_better_time():
    answers = {"new real": measured(1.0, seconds=9), "new repeat": measured(1.0, seconds=2)}
    finding, rounds = to_store(answers | {"new": shadowed(1.0, 1.0)}, quick_seconds=1)
    assert rounds == ["new real", "new repeat", "new shadow", "new jittered"]
    assert finding.measurement.seconds == 2


def repeated(first, second):
    return settled(Question(NEW, repeat=True, is_judged=False), {"new real": first, "new": second})[
        0
    ].measurement


def test_a_second_run_within_tolerance_confirms_the_first():
    confirmed = measured(1.0, repeated=True, provenance=Provenance(repeats=Repeats.WITHIN_TOLERANCE))
    assert repeated(measured(1.0), measured(1.000001)) == confirmed


@pytest.mark.parametrize(
    ("second", "said"), [(measured(2.0), "output 1 -> 2"), (Failed("it crashed"), "it crashed")]
)
def test_a_second_run_that_differs_is_a_failure(second, said):
    assert f"does not repeat in a fresh process: {said}" in repeated(measured(1.0), second).error


def test_a_measurement_from_the_memo_takes_the_second_runs_line_numbers():
    first = measured(1.0, ran_now=False, files_read=FilesRead(functions={"a.py": [1]}))
    second = replace(first, ran_now=True, files_read=FilesRead(functions={"a.py": [51]}))
    assert repeated(first, second).files_read == second.files_read


def test_nothing_more_is_asked_of_a_bundle():
    assert to_store({"new": measured(1.0, is_from_bundle=True)})[1] == ["new real"]


def test_the_loop_ends_whatever_the_answers():
    never_agrees = replace(shadowed(1.0, 2.0), had_company=True)
    answers = {"new real": measured(1.0), "new shadow": shadowed(1.0, 1.0), "new repeat": measured(1.0)}
    rounds = to_store(answers | {"new": never_agrees}, quick_seconds=-1)[1]
    assert rounds == ["new real", "new repeat", "new shadow", "new jittered", "new jittered_alone"]


def test_head_does_not_excuse_a_lost_shadow_since_it_may_hold_the_change_itself():
    without = measured(1.000001, no_shadow=WhyNoShadow(NoShadow.NUMPY))
    finding, _ = settled(
        Question(NEW, ref(1.0, shadow=shadow(1.0))), {"new": without, "head": without}, SHALLOW
    )
    assert (finding.result.verdict, finding.result.has_lost_evidence) == ("changed", True)


# Shadows that were put off, and time


def put_off(value):
    return ref(value, environment=WITH_TORCH, why_no_shadow=WhyNoShadow(NoShadow.PUT_OFF))


def test_a_shadow_that_was_put_off_is_computed_only_if_the_old_code_gives_other_bits():
    question, near = Question(NEW, put_off(1.0)), measured(1.0000001)
    assert settled(question, {"new": measured(1.0)})[1] == ["new real"]
    finding, rounds = settled(question, {"new": near, "old": near})
    assert (finding.result.verdict, rounds) == ("unchanged", ["new real", "old real"])
    answers = {
        "new real": measured(2.0),
        "old real": measured(1.0),
        "new": shadowed(2.0, 2.0),
        "old": shadowed(1.0, 1.0),
    }
    finding, rounds = settled(question, answers)
    assert (finding.result.cause, rounds) == ("logic", ["new real", "old real", "new shadow", "old shadow"])


@pytest.mark.parametrize("old_code", [IN_HISTORY, SHALLOW])
def test_stored_values_still_count_where_a_library_has_moved_both_sides(old_code):
    answers = {
        "new real": measured(2.0),
        "old real": measured(2.0),
        "new": shadowed(2.0, 2.0),
        "old": shadowed(2.0, 2.0),
    }
    result = settled(Question(NEW, put_off(1.0)), answers, old_code)[0].result
    assert (result.verdict, "same logic" in result.drift) == ("changed", False)


def test_a_shadow_that_was_put_off_can_be_lost_too():
    without = measured(1.0000001, no_shadow=WhyNoShadow(NoShadow.NUMPY))
    answers = {"new": without, "old real": measured(1.0), "old": shadowed(1.0, 1.0)}
    assert settled(Question(NEW, put_off(1.0)), answers)[0].result.has_lost_evidence


@pytest.mark.parametrize(
    ("real", "verdict"),
    [(OUT_OF_TIME, "unmeasured"), (measured(1.001), "unmeasured"), (measured(1.1), "changed")],
)
def test_what_there_is_no_time_for_is_never_unchanged(real, verdict):
    question = Question(NEW, ref(1.0, shadow=shadow(1.0)))
    assert settled(question, {"new real": real, "new shadow": OUT_OF_TIME})[0].result.verdict == verdict
