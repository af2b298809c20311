import pytest

from baselinekit.engine import problems
from baselinekit.engine.observe import Observation
from baselinekit.engine.problems import Purpose
from baselinekit.model.choice import Choice, Shard
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.results import Result
from baselinekit.model.verdict import Verdict
from tests.engine.values import GPU, OBJECTS, A, B, declaration, dependencies, measured, ref

UNCHANGED, NO_GPU = Result(A, Verdict.UNCHANGED), Result(GPU, Verdict.UNMEASURED, detail="no GPU")


def footprint(*lines, **declared):
    return Footprint(declaration("a", **declared), dependencies(*lines))


def gaps(seen, stored, result=UNCHANGED):
    found = problems.gaps(
        {"a": Observation(seen=seen, accumulated=seen)}, {"a": stored} if stored else {}, [result]
    )
    return [(problem.kind, problem.text) for problem in found]


UPGRADE = "If only baselinekit has changed, it traces more than it did: run `baselinekit upgrade`."


@pytest.mark.parametrize(
    ("seen", "stored", "kind", "text"),
    [
        (footprint(), None, ProblemKind.GAP, "a has no footprint."),
        (
            footprint("file x", "probe y"),
            footprint(),
            ProblemKind.GAP,
            f"the footprint of a lacks file x, probe y. {UPGRADE}",
        ),
        (footprint(tags=("t",)), footprint(), ProblemKind.GAP, "the footprint of a lacks tag t."),
        (
            footprint("probe y"),
            footprint(runs_in_hook=False),
            ProblemKind.GAP,
            "the footprint of a still has hook false.",
        ),
        (
            footprint("probe y"),
            footprint(),
            ProblemKind.GAP_IN_PROBES,
            f"the footprint of a lacks probe y. {UPGRADE}",
        ),
    ],
)
def test_gaps(seen, stored, kind, text):
    assert gaps(seen, stored) == [(kind, text)]
    assert gaps(seen, stored, Result(A, Verdict.NEW)) == []


def test_a_footprint_may_hold_more_than_this_run_read():
    assert gaps(footprint(depends=("*.cu",)), footprint("file x", "glob *.cu", keys=(A, GPU))) == []


@pytest.mark.parametrize(
    ("kind", "stopped"),
    [
        (ProblemKind.DAMAGE, set(Purpose)),
        (ProblemKind.BROKEN_FILE, set(Purpose)),
        (ProblemKind.GAP, {Purpose.COMMIT, Purpose.VERIFY}),
        (ProblemKind.UNTRACKED_READ, {Purpose.COMMIT}),
        (ProblemKind.NOTHING_MEASURED, {Purpose.VERIFY}),
    ],
)
def test_whom_a_problem_stops(kind, stopped):
    assert {
        each for each in Purpose if problems.conclude(each, [UNCHANGED], [Problem(kind, "")]).failed
    } == stopped


@pytest.mark.parametrize(
    ("verdict", "stopped"),
    [("error", set(Purpose)), ("changed", set(Purpose) - {Purpose.RECORD}), ("unmeasured", set())],
)
def test_whom_a_verdict_stops(verdict, stopped):
    assert {
        each for each in Purpose if problems.conclude(each, [Result(A, Verdict(verdict))], []).failed
    } == stopped


@pytest.mark.parametrize(
    ("choice", "results", "said"),
    [
        (Choice(), [UNCHANGED, NO_GPU], []),
        (Choice(), [NO_GPU], ["no key was measured: no GPU."]),
        (Choice(shard=Shard(1, 9)), [NO_GPU], []),
        (Choice(platforms=("cpu",), shard=Shard(1, 9)), [], []),
        (Choice(platforms=("cpu",)), [], ["no key of the platform cpu was measured: it has none."]),
        (
            Choice(platforms=("cpu", "cuda"), shard=Shard(1, 9)),
            [UNCHANGED],
            ["no key of the platform cuda was measured: absent."],
        ),
    ],
)
def test_when_nothing_was_measured(choice, results, said):
    found = problems.nothing_measured(
        choice, results, lambda platform: "absent" if platform == "cuda" else ""
    )
    assert [problem.text for problem in found] == said


def test_the_cure_asks_for_a_reason_only_where_one_is_needed():
    def advice(verdict):
        return problems.advice_to_record(problems.conclude(Purpose.COMMIT, [Result(A, verdict)], []), "a")

    assert advice(Verdict.NEW) == "Run: baselinekit record a"
    assert advice(Verdict.REMOVED) == 'If this is intended: baselinekit record a --reason "..."'


def test_each_key_of_a_lost_object_is_named():
    refs = {A: ref(1.0), B: ref(1.0, sha256="0" * 64), GPU: ref(1.0, sha256="0" * 64)}
    assert [problem.text.partition(":")[0] for problem in problems.damaged_objects(refs, OBJECTS.stored)] == [
        B,
        GPU,
    ]


def test_a_problem_that_many_fixtures_share_is_reported_once_and_cured_for_all():
    def of(name, *lines):
        return Footprint(declaration(name), dependencies(*lines))

    seen = {name: of(name, "file x") for name in "abcde"} | {"f": of("f", "file y")}
    found = problems.gaps(
        {name: Observation(seen=each, accumulated=each) for name, each in seen.items()},
        {name: of(name) for name in seen},
        [Result(Key.of("cpu", name, "default"), Verdict.UNCHANGED) for name in seen],
    )
    outcome = problems.conclude(Purpose.VERIFY, [], found)
    assert [each.text for each in outcome.problems] == [
        f"the footprint of a lacks file x. {UPGRADE} The same goes for b, c, d and 1 more.",
        f"the footprint of f lacks file y. {UPGRADE}",
    ]
    assert problems.fixtures_to_record(outcome) == list("abcdef")


@pytest.mark.parametrize(("keys", "warnings"), [(10, 10), (11, 1)])
def test_warnings_with_the_same_advice_become_one_rather_than_be_cut_off(keys, warnings):
    runs = {Key(f"cpu/t/{n}"): measured(1.0, warnings=(f"w{n} is zero. Mend it.",)) for n in range(keys)}
    assert len(problems.conclude(Purpose.RECORD, [], problems.weaknesses(runs)).warnings) == warnings
