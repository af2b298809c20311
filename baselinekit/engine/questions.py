"""What evidence each verdict still lacks. Nothing here runs a job or changes anything.

`_find` reads as if all evidence were there. Where some is not, `_require` stops it and names the runs that would give
it, and in the next round it begins again from the top. It asks for the cheapest first: this side's bits, the old side's
bits on this machine, and then shadows. A verdict that fails may ask for more, to be sure that the change is to blame.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from baselinekit.engine import earlier_releases, logic, shadows
from baselinekit.engine.judge import Objects, judge_key
from baselinekit.engine.trials import Need, RunKind, Trial
from baselinekit.errors import Damage
from baselinekit.model.failures import Unmeasured
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Instrument, Measured, MeasureJob, Measurement, OldRun
from baselinekit.model.refs import Ref, live
from baselinekit.model.results import Result
from baselinekit.model.shadows import Cause
from baselinekit.model.sides import Side
from baselinekit.model.verdict import Verdict

FAR = 0.01
"""An error, as a share of the output's scale."""


class Subject(NamedTuple):
    """One key on one side."""

    side: Side
    job: MeasureJob


@dataclass(frozen=True, eq=False)
class Question:
    """Does this key, on this side, give its baseline?"""

    subject: Subject
    ref: Ref | None = None
    _: KW_ONLY
    ref_key: Key | None = None
    """The name that the ref is stored under, if the key has another now."""
    need: Need = Need.BITS
    """What is wanted even if the verdict can do with less."""
    repeat: bool = False
    stores_if_moved: bool = False
    """Whether a key that is not just as its ref says is to be made ready for storing, as for a bundle."""
    not_here: Unmeasured | None = None
    """Why it cannot run, if that is known already."""
    checks_logic: bool = False
    """Whether to run its shadow on the CPU if its platform is not here."""
    is_of_a_commit: bool = False
    """Whether the report is to tell only of the rounding that the next commit brings."""
    is_judged: bool = True
    """False if only the measurement is wanted."""


class Finding(NamedTuple):
    """The answer to a question."""

    measurement: Measurement
    result: Result | None = None
    stand_in: Subject | None = None
    """What it was held against, if that is not the stored baseline."""


class Request(NamedTuple):
    """One run that is lacking."""

    subject: Subject
    kind: RunKind
    job: MeasureJob


@dataclass(frozen=True, kw_only=True)
class OldCode:
    """Where the code of a committed baseline is to be found."""

    own: Subject | None = None
    """In the commit that wrote its ref."""
    why_not_own: str = ""
    at_head: Subject | None = None
    """It can show that the change is to blame. It excuses nothing, since it may hold a change that skipped the hook."""


FindOldCode = Callable[[Question], OldCode]


@dataclass(frozen=True, kw_only=True)
class State:
    open: Sequence[Question]
    trials: Mapping[Subject, Trial] = field(default_factory=dict)
    settled: Mapping[Question, Finding] = field(default_factory=dict)
    given_up: Mapping[tuple[Subject, RunKind], Unmeasured] = field(default_factory=dict)
    """The runs that a hook had no time for."""
    objects: Objects
    old_code: FindOldCode
    quick_seconds: float = 0.0
    """A key that takes longer is repeated by a run of its own."""
    describes_sketches: bool = True

    @cached_property
    def _examined(self) -> dict[Question, Finding | list[Request]]:
        examined: dict[Question, Finding | list[Request]] = {}
        for question in self.open:
            try:
                examined[question] = _find(question, self)
            except _Lacking as lacking:
                why = self.why_given_up(lacking.requests)
                examined[question] = _without_time(question, why, self) if why else lacking.requests
        return examined

    def why_given_up(self, requests: Iterable[Request]) -> Unmeasured | None:
        return next(filter(None, (self.given_up.get((each.subject, each.kind)) for each in requests)), None)

    @property
    def findings(self) -> dict[Question, Finding]:
        new = {question: found for question, found in self._examined.items() if isinstance(found, Finding)}
        return {**self.settled, **new}

    def after(self, answers: Iterable[tuple[Request, Measurement]]) -> "State":
        trials, given_up, settled = dict(self.trials), dict(self.given_up), self.findings
        for (subject, kind, job), answer in answers:
            if isinstance(answer, Unmeasured) and answer.is_out_of_time:
                given_up[subject, kind] = answer
            else:
                trial = trials.get(subject) or Trial(subject.job)
                trials[subject] = trial.after(kind, job, answer, self.objects.measured)
        still_open = [question for question in self.open if question not in settled]
        return replace(self, open=still_open, trials=trials, given_up=given_up, settled=settled)

    def trial_of(self, subject: Subject) -> Trial:
        return self.trials.get(subject) or Trial(subject.job)


def next_jobs(state: State) -> list[Request]:
    """Empty once every question has its finding."""
    lacking = (found for found in state._examined.values() if not isinstance(found, Finding))
    return list(dict.fromkeys(request for requests in lacking for request in requests))


class _Lacking(Exception):
    def __init__(self, subject: Subject, jobs: Mapping[RunKind, MeasureJob]) -> None:
        self.requests = [Request(subject, kind, job) for kind, job in jobs.items()]


def _require(state: State, subject: Subject, need: Need, *, repeat: bool = False) -> Measurement:
    """Its measurement, with at least as much evidence as is needed. Raises `_Lacking` until there is one."""
    trial = state.trial_of(subject)
    if jobs := trial.lacks(need, repeat=repeat, quick_seconds=state.quick_seconds):
        raise _Lacking(subject, jobs)
    assert trial.measurement
    if need is Need.SHADOW_TO_STORE and isinstance(trial.measurement, Measured):
        return shadows.as_stored(trial.measurement)
    return trial.measurement


def _find(question: Question, state: State) -> Finding:
    if not question.is_judged:
        return Finding(_require(state, question.subject, question.need, repeat=question.repeat))
    now = question.not_here or _require(state, question.subject, Need.BITS)
    if not isinstance(now, Measured):
        return _without_outputs(question, now, state)
    try:
        finding = _with_outputs(question, now, state)
        if finding.result and finding.result.failed and live(question.ref):
            finding = _without_shortcuts(question, finding, state)
        return _telling_old_rounding(question, finding, state) if question.is_of_a_commit else finding
    except Damage:  # Judging it meets the same, and makes an error of that.
        return Finding(now, _judged(question, now, state))


def _without_shortcuts(question: Question, alarm: Finding, state: State) -> Finding:
    """A test must not fail only because it ran after other tests than its baseline did."""
    ref, now, (side, job) = live(question.ref), alarm.measurement, question.subject
    if not (ref and isinstance(now, Measured) and now.is_test) or now.is_from_bundle:
        return alarm
    old = now.old_run_for(ref.sha256).measured
    others = []
    if now.is_out_of_order and not job.in_order and not (old and old.sha256 == ref.sha256):
        others.append(replace(job, in_order=True))
    # An earlier test may have read something private. Names that the baseline has are public all the same.
    if now.provenance.hides_keys and not ref.provenance.hides_keys and not ref.provenance.measured_by:
        others.append(replace(job, hides_keys=False))
    for other in (Subject(side, each) for each in others):
        if (other, RunKind.REAL) in state.given_up:
            continue
        bits = _require(state, other, Need.BITS)
        if isinstance(bits, Measured) and bits.sha256 != now.sha256:
            finding = _with_outputs(replace(question, subject=other), bits, state)
            if other.job.in_order != job.in_order or not (finding.result and finding.result.failed):
                return finding
    return alarm


def _with_outputs(question: Question, bits: Measured, state: State) -> Finding:
    ref, objects = live(question.ref), state.objects
    if ref and ref.has_put_off_shadow and bits.sha256 != ref.sha256 and not bits.is_from_bundle:
        return _with_late_shadows(question, ref, bits, state)
    old = None
    if ref and not bits.is_from_bundle:
        is_outdated = ref.lacks_evidence and earlier_releases.has_outdated_shadow(ref, bits)
        if is_outdated or earlier_releases.may_be_measured_otherwise(ref, bits, objects):
            old = _old_run(question, ref, bits, Need.BITS, state)

    need, repeat = _what_is_wanted(question, bits)
    if ref and ref.shadow:
        baseline = old.measured.sha256 if old and old.stands_in and old.measured else ref.sha256
        # In 16 bits, a small change of logic often moves no bit.
        if bits.sha256 != baseline or ref.shadow.precision.has_16_bits:
            need = max(need, Need.SHADOW)
    now = _require(state, question.subject, need, repeat=repeat)
    if not (ref and isinstance(now, Measured)) or now.is_from_bundle:
        return Finding(now, _judged(question, now, state))
    if old and ref.shadow and need >= Need.SHADOW:
        old = _old_run(question, ref, now, Need.SHADOW, state)

    now = replace(now, old_run=old)
    result = _judged(question, now, state)
    if result.failed:
        now = _with_evidence_for_an_alarm(question, ref, now, result, state)
        result = _judged(question, now, state) if now.old_run is not old else result
    has_stand_in = now.old_run and now.old_run.stands_in
    stand_in = _old_subject(state.old_code(question).own, question, now) if has_stand_in else None
    return Finding(now, result, stand_in)


def _with_evidence_for_an_alarm(
    question: Question, ref: Ref, now: Measured, alarm: Result, state: State
) -> Measured:
    if alarm.shows_only_in_shadows:
        # It must not come from rounding that has newly found a way into the shadow. If it does, `now` has none in the
        # next round.
        _require(state, question.subject, Need.CONFIRMED_SHADOW)
    if now.old_run or earlier_releases.has_outdated_shadow(ref, now) or alarm.may_be_the_machines_fault:
        need = Need.CONFIRMED_SHADOW if ref.shadow else Need.BITS
        return replace(now, old_run=_old_run(question, ref, now, need, state))
    return now


def _with_late_shadows(question: Question, ref: Ref, bits: Measured, state: State) -> Finding:
    """For a key whose bits have moved, and whose ref has put its shadow off."""
    wanted, repeat = _what_is_wanted(question, bits)

    def with_evidence(need: Need) -> tuple[Measurement, Result]:
        now = _require(state, question.subject, max(need, wanted), repeat=repeat)
        if isinstance(now, Measured):
            now = replace(now, old_run=_old_run(question, ref, now, need, state))
        return now, _judged(question, now, state)

    old = _old_run(question, ref, bits, Need.BITS, state).measured
    if old and old.sha256 == bits.sha256:  # So it is this machine that has moved them.
        now, result = with_evidence(Need.BITS)
        if not result.failed:
            return Finding(now, result)
    now, result = with_evidence(Need.SHADOW)
    if result.failed and (result.cause is not Cause.LOGIC or result.shows_only_in_shadows):
        now, result = with_evidence(Need.CONFIRMED_SHADOW)  # As a stored shadow would have been.
    return Finding(now, result)


def _what_is_wanted(question: Question, now: Measured) -> tuple[Need, bool]:
    """Apart from the verdict: how much evidence, and whether a repeat."""
    ref = question.ref
    if question.stores_if_moved and not (ref and ref.expects(now.sha256, now.tolerance)):
        return Need.SHADOW_TO_STORE, True
    if question.stores_if_moved and ref and ref.lacks_evidence and not ref.has_put_off_shadow:
        return Need.SHADOW_TO_STORE, False
    return question.need, question.repeat


def _telling_old_rounding(question: Question, finding: Finding, state: State) -> Finding:
    now, result, _ = finding
    has_moved = (
        result and result.verdict is Verdict.UNCHANGED and result.comparison and result.comparison.moved
    )
    if not (result and has_moved and isinstance(now, Measured)):
        return finding
    code = state.old_code(question)
    head = _old_subject(code.at_head or code.own, question, now)
    if head is None or (head, RunKind.REAL) in state.given_up:
        return finding
    at_head = _require(state, head, Need.BITS)
    has_bits_of_head = isinstance(at_head, Measured) and at_head.sha256 == now.sha256
    return finding._replace(result=replace(result, has_bits_of_head=has_bits_of_head))


def _without_time(question: Question, why: Unmeasured, state: State) -> Finding:
    """It is unmeasured, unless it is so far from its baseline that there is no need to wait for a shadow."""
    ref, bits = live(question.ref), state.trial_of(question.subject).measurement
    if ref and isinstance(bits, Measured) and question.is_judged:
        result = _judged(question, replace(bits, shadow=None), state)
        drifts = result.comparison.tensors if result.comparison else ()
        is_far = any(not each.passed and (each.note or each.relative_error > FAR) for each in drifts)
        if is_far and not earlier_releases.may_be_measured_otherwise(ref, bits, state.objects):
            return Finding(bits, result)
    return Finding(why, _judged(question, why, state))


def _judged(question: Question, now: Measurement, state: State) -> Result:
    key = question.subject.job.key
    return judge_key(key, now, question.ref, state.objects, describe_sketches=state.describes_sketches)


# The old side


def _old_run(question: Question, ref: Ref, now: Measured, need: Need, state: State) -> OldRun:
    baseline, code = str(ref.sha256), state.old_code(question)
    why_none = code.why_not_own
    if own := _old_subject(code.own, question, now):
        old = _require(state, own, need)
        if isinstance(old, Measured):
            return OldRun(baseline, old, earlier_releases.stands_in(ref, old, state.objects))
        why_none = f"the commit that recorded it gives no outputs here ({old.in_public})"
    is_outdated = earlier_releases.has_outdated_shadow(ref, now)
    is_needed = ref.has_put_off_shadow or is_outdated
    if is_needed or earlier_releases.may_be_measured_otherwise(ref, now, state.objects):
        return OldRun(baseline, why_none=why_none)
    return OldRun(baseline)


def _old_subject(old: Subject | None, question: Question, now: Measured) -> Subject | None:
    """Its outputs are to go by the same names as those of `now`."""
    if old is None or old == question.subject:
        return old
    return Subject(old.side, old.job.following(now).expecting(now.sha256))


def _without_outputs(question: Question, now: Measurement, state: State) -> Finding:
    if isinstance(now, Unmeasured) and _is_a_skip(now) and _ran_before(question, state):
        now = replace(now, is_due_to_the_change=True)
    if (
        isinstance(now, Unmeasured)
        and now.has_nothing_to_keep
        and _kept_only_by_earlier_release(question, state)
    ):
        now = Unmeasured("the test sees none of the values that an earlier baselinekit kept of it")
    result, ref = _judged(question, now, state), live(question.ref)
    lacks_platform = isinstance(now, Unmeasured) and (now.lacks_platform or now.lacks_device)
    if question.checks_logic and lacks_platform and ref:
        result = _with_logic_checked(question, ref, result, state)
    return Finding(now, result)


def _kept_only_by_earlier_release(question: Question, state: State) -> bool:
    ref = live(question.ref)
    own = state.old_code(question).own if ref and ref.provenance.measured_by else None
    old = own and _require(state, own, Need.BITS)
    return isinstance(old, Unmeasured) and old.has_nothing_to_keep


def _is_a_skip(measurement: Measurement) -> bool:
    return isinstance(measurement, Unmeasured) and (measurement.is_skipped or measurement.lacks_platform)


def _ran_before(question: Question, state: State) -> bool:
    """Whether the old code runs on this machine, so that it is the change which keeps the key from running."""
    code = state.old_code(replace(question, ref=None))
    for subject in filter(None, (code.own, code.at_head)):
        old = _require(state, subject, Need.BITS)
        if isinstance(old, Measured) or _is_a_skip(old):
            return isinstance(old, Measured)
    return False


# A key whose platform is not here


def _with_logic_checked(question: Question, ref: Ref, result: Result, state: State) -> Result:
    """It is `changed` if its logic has moved, and otherwise stays unmeasured."""
    if ref.lacks_evidence:
        return logic.without_shadow(result, ref)
    runs = state.trial_of(question.subject).only_on_cpu

    def lacking(kind: RunKind, shadow: Instrument) -> _Lacking:
        job = question.subject.job.expecting(ref.objects[-1])
        return _Lacking(question.subject, {kind: replace(job, instruments=(shadow, Instrument.ON_CPU))})

    if not runs:
        raise lacking(RunKind.ON_CPU, Instrument.SHADOW)
    judged = logic.judged(result, runs[0], ref, state.objects)
    if judged.verdict is not Verdict.CHANGED:
        return judged
    if len(runs) < 2:
        raise lacking(RunKind.JITTERED_ON_CPU, Instrument.JITTERED_SHADOW)
    return judged if logic.repeats(runs[0], runs[1], state.objects) else logic.not_repeating(result)
