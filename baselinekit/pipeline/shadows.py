"""Part of stage 3: which keys need a shadow, and whether theirs can vouch for them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from baselinekit.errors import Damage
from baselinekit.model.comparison import Drift
from baselinekit.model.failures import Failed, FailureKind, why_no_outputs
from baselinekit.model.keys import Key
from baselinekit.model.measurements import ANY_OBJECT, Instrument, Measured, MeasureJob, Measurement
from baselinekit.model.refs import BY_SHADOW, REPEATS_FIELD, Ref, live
from baselinekit.model.shadows import NoShadow, Shadow, WhyNoShadow
from baselinekit.pipeline.measure import Measurer, as_repeated
from baselinekit.pipeline.select import Selection

ReadObject = Callable[[str], bytes]
Measurements = Mapping[Key, Measurement]

_PLAIN = (Instrument.SHADOW,)
_JITTERED = (Instrument.JITTERED_SHADOW, Instrument.FIRST_OPERATIONS)


class Need(IntEnum):
    """Each takes in those before it."""

    SHADOW = auto()
    CONFIRMED = auto()
    """It has to come out the same under other kernels."""
    FIT_TO_STORE = auto()


@dataclass(frozen=True, kw_only=True)
class Occasion:
    """What a command knows so far that bears on shadows."""

    to_store: Collection[Key] = ()
    """Keys whose ref is about to be written, or could be from a bundle."""
    must_agree: Collection[Key] = ()
    failed_by_shadow_alone: Collection[Key] = ()
    has_touched_keys: bool = False
    """Whether the keys are those that a change touches, as in a `record` without arguments."""
    is_recording: bool = False
    already_recorded: Collection[Key] = ()
    """Since the last commit."""
    with_lost_shadow: Collection[Key] = ()


def shadows_needed(
    measurements: Measurements, refs: Mapping[Key, Ref], occasion: Occasion
) -> dict[Key, Need]:
    measured = dict(_measured(measurements, measurements))
    with_shadow = {key: shadow for key in measured if key in refs and (shadow := refs[key].shadow)}
    moved = {key for key in with_shadow if refs[key].sha256 != measured[key].sha256}
    needs = dict.fromkeys(moved, Need.SHADOW)
    # In 16 bits, a small change of logic often moves no bit.
    needs |= {key: Need.SHADOW for key, shadow in with_shadow.items() if shadow.precision.has_16_bits}
    if occasion.is_recording:
        # A change of logic may move no bit of a key here, and some on another machine, which would then fail it.
        fixtures = {key.fixture for key in (*moved, *occasion.already_recorded)}
        for key in with_shadow:
            if not occasion.has_touched_keys or key.fixture in fixtures or key in occasion.with_lost_shadow:
                needs[key] = Need.SHADOW
    for key in occasion.must_agree:
        if not live(refs.get(key)):
            needs[key] = Need.CONFIRMED
    # Such an alarm must not come from rounding that has newly found a way into the shadow.
    needs |= dict.fromkeys(occasion.failed_by_shadow_alone, Need.CONFIRMED)
    needs |= dict.fromkeys(occasion.to_store, Need.FIT_TO_STORE)
    return {key: needs[key] for key in measured if key in needs}


class Shadower:
    def __init__(self, selection: Selection, measurer: Measurer) -> None:
        self._jobs = selection.jobs
        self._measurer = measurer

    def add_as_repeats(self, keys: Collection[Key], measurements: Measurements) -> Measurements:
        """For keys that are about to be stored. A replay that gives the real run's bits has also repeated it."""
        new = {
            key: each
            for key, each in _measured(keys, measurements)
            if each.ran_now and not (each.shadow or each.no_shadow)
        }
        new = dict(
            sorted(new.items(), key=lambda each: -each[1].seconds)
        )  # So that no long one is left for last.
        # Together, so that the parents of both kinds import side by side.
        pairs = {
            key: (self._job(key, each, *_PLAIN), self._job(key, each, *_JITTERED))
            for key, each in new.items()
        }
        answers = self._measurer.measure_again([job for pair in pairs.values() for job in pair])
        for key, (plain, jittered) in pairs.items():
            real, answer = new[key], answers[plain]
            self._remember(plain, answer, real)
            new[key] = _with_shadow(real, answer, self._measurer.read_object)
            if isinstance(answer, Measured) and answer.sha256 == real.sha256 and not real.has_compiled_code:
                new[key] = as_repeated(new[key], answer)
            if new[key].shadow:
                new[key] = _confirmed(new[key], answers[jittered], self._measurer.read_object)
        return {**measurements, **new}

    def add(self, measurements: Measurements, refs: Mapping[Key, Ref], occasion: Occasion) -> Measurements:
        """The same measurements, in which each key that needs a shadow has one or says why not."""
        needs, read = shadows_needed(measurements, refs, occasion), self._measurer.read_object
        measured = dict(_measured(needs, measurements))

        # A shadow that is held against one of format 2 is made as that one was. One that is to be stored is not.
        to_match = {
            key
            for key in needs
            if needs[key] is not Need.FIT_TO_STORE
            and key in refs
            and refs[key].shadow
            and refs[key].lacks_evidence
        }
        for key, each in measured.items():
            if each.shadow and each.shadow.has_rounded_assignments and key not in to_match:
                measured[key] = replace(each, shadow=None)

        untried = [key for key, each in measured.items() if not each.shadow and not each.no_shadow]
        for job, answer in self._run(untried, measured, to_match, _PLAIN):
            self._remember(job, answer, measured[job.key])
            measured[job.key] = _with_shadow(measured[job.key], answer, read)

        for alone in (False, True):
            unconfirmed = [
                key
                for key, each in measured.items()
                if needs[key] >= Need.CONFIRMED and each.shadow and not each.shadow.repeated
            ]
            for job, answer in self._run(unconfirmed, measured, to_match, _JITTERED, alone=alone):
                measured[job.key] = _confirmed(measured[job.key], answer, read)

        to_store = {key: each for key, each in measured.items() if needs[key] is Need.FIT_TO_STORE}
        return {**measurements, **measured, **self._as_stored(to_store)}

    def _as_stored(self, to_store: Mapping[Key, Measured]) -> dict[Key, Measurement]:
        measured = dict(to_store)
        for key, each in to_store.items():
            if each.shadow and each.shadow.precision.overflows:
                measured[key] = _without(each, WhyNoShadow(NoShadow.OVERFLOWS))
        # `verify --logic` must not take what the device alone makes different for a change.
        off_the_cpu = [
            key
            for key, each in measured.items()
            if each.shadow and each.environment.get("device", "cpu") != "cpu"
        ]
        for job, answer in self._run(off_the_cpu, measured, (), (*_PLAIN, Instrument.ON_CPU)):
            measured[job.key] = _compared_with_cpu(measured[job.key], answer, self._measurer.read_object)
        return {key: _unless_unrepeatable(each) for key, each in measured.items()}

    def _run(
        self,
        keys: Iterable[Key],
        real: Mapping[Key, Measured],
        to_match: Collection[Key],
        instruments: Sequence[Instrument],
        *,
        alone: bool = False,
    ) -> list[tuple[MeasureJob, Measurement]]:
        jobs = []
        for key in keys:
            more = (Instrument.ROUNDED_ASSIGNMENTS,) if key in to_match else ()
            job = self._job(key, real[key], *instruments, *more)
            jobs.append(replace(job, expected="") if alone else job)
        answers = self._measurer.measure(jobs)
        return [(job, answers[job.key]) for job in jobs]

    def _job(self, key: Key, real: Measured, *instruments: Instrument) -> MeasureJob:
        """In company, a replay must give the real run's bits. A jittered one never does, so `_confirmed` decides."""
        job = replace(self._jobs[key].following(real), instruments=instruments)
        return job.expecting(ANY_OBJECT if Instrument.JITTERED_SHADOW in instruments else real.sha256)

    def _remember(self, job: MeasureJob, answer: Measurement, real: Measured) -> None:
        """A shadow's calls are not watched. With those of the real run, the memo spares it whenever it does that."""
        if isinstance(answer, Measured) and answer.shadow and answer.ran_now and answer.sha256 == real.sha256:
            files_read = replace(answer.files_read, functions=real.files_read.functions)
            self._measurer.remember(job, replace(answer, files_read=files_read))


def unlike_siblings(
    new: Collection[Key], refs: Mapping[Key, Ref | None], read_object: ReadObject
) -> Iterator[str]:
    """A warning for each `new` key whose shadow is not that of its variant on another platform."""
    by_variant: dict[tuple[str, str], dict[Key, str]] = defaultdict(dict)
    for key, ref in refs.items():
        if ref and ref.shadow:
            by_variant[key.fixture, key.variant][key] = ref.shadow.sha256
    for key in new:
        siblings = by_variant[key.fixture, key.variant]
        ours = siblings.pop(key, None)  # So that two new keys warn once.
        for sibling, theirs in siblings.items():
            with suppress(Damage):
                if ours and (drift := first_difference(theirs, ours, theirs, read_object)):
                    yield f"{key} computes something else than {sibling}: their shadows differ ({drift.summary()})."
                    break


def first_difference(one: str, other: str, real: str, read_object: ReadObject) -> Drift | None:
    if one == other:
        return None
    from baselinekit.compare.shadows import compare_shadows
    from baselinekit.store.objects import decode

    first, second, of_real_run = (decode(read_object(name)) for name in (one, other, real))
    on_one_side = first.tensors.keys() ^ second.tensors.keys()
    for name, drift in compare_shadows(first, second, of_real_run).items():
        # Whether a buffer, or a test's state or argument, counts as changed can hang on rounding.
        is_doubtful = name in on_one_side and (first.owners or name.startswith("buffers."))
        if not drift.passed and not is_doubtful:
            return drift
    return None


def _differ_by_element(real: str, one: Shadow, other: Shadow, read_object: ReadObject) -> bool:
    if one.sha256 == other.sha256:
        return False
    from baselinekit.compare.precision import Side
    from baselinekit.compare.shadows import differences_of_elements
    from baselinekit.store.objects import decode

    outputs = decode(read_object(real))
    first, second = (Side(outputs, decode(read_object(each.sha256)), one.precision) for each in (one, other))
    return bool(differences_of_elements(first, second))


def _measured(keys: Iterable[Key], measurements: Measurements) -> list[tuple[Key, Measured]]:
    return [(key, each) for key in keys if isinstance(each := measurements.get(key), Measured)]


def _without(measured: Measured, why: WhyNoShadow | None) -> Measured:
    return replace(measured, shadow=None, no_shadow=why)


def _why_none(answer: Measurement) -> WhyNoShadow | None:
    if isinstance(answer, Measured):
        return answer.no_shadow
    if isinstance(answer, Failed) and answer.kind is FailureKind.OUT_OF_MEMORY:
        return WhyNoShadow(NoShadow.OUT_OF_MEMORY)
    if isinstance(answer, Failed) and answer.kind is FailureKind.CRASHED:  # Which the real run did not.
        return WhyNoShadow(NoShadow.OUR_FAULT, answer.in_public, error=answer.error)
    return WhyNoShadow(NoShadow.FAILED, answer.in_public, error=why_no_outputs(answer))


def _with_shadow(real: Measured, answer: Measurement, read_object: ReadObject) -> Measured:
    if not isinstance(answer, Measured) or not answer.shadow:
        return _without(real, _why_none(answer))
    if answer.sha256 != real.sha256:
        from baselinekit.compare.shadows import output_that_replay_misses
        from baselinekit.store.objects import decode

        outputs, replay = (decode(read_object(each.sha256)) for each in (real, answer))
        if name := output_that_replay_misses(outputs, replay, answer.shadow.precision):
            kind = NoShadow.COMPILED_DIFFERS if real.has_compiled_code else NoShadow.OTHER_PATH
            return _without(real, WhyNoShadow(kind, name))
        if real.has_compiled_code:
            precision = replace(answer.shadow.precision, is_of_eager_code=True)
            return replace(real, shadow=replace(answer.shadow, precision=precision))
    return replace(real, shadow=answer.shadow)


def _compared_with_cpu(measured: Measured, on_cpu: Measurement, read_object: ReadObject) -> Measured:
    shadow, other = measured.shadow, on_cpu.shadow if isinstance(on_cpu, Measured) else None
    assert shadow
    if other and not first_difference(shadow.sha256, other.sha256, measured.sha256, read_object):
        return measured
    return replace(measured, shadow=replace(shadow, precision=replace(shadow.precision, differs_on_cpu=True)))


def _unless_unrepeatable(measured: Measured) -> Measured | Failed:
    if measured.shadow or measured.provenance.get(REPEATS_FIELD) != BY_SHADOW:
        return measured
    return Failed(
        f"its bits need not repeat, and it has no shadow to vouch for them: {measured.no_shadow}. "
        "Seed what it draws, or pass deterministic=False to the fixture and state a Tolerance.",
        kind=FailureKind.NOT_REPEATABLE,
    )


def _confirmed(first: Measured, second: Measurement, read_object: ReadObject) -> Measured:
    """A second run that fails in company leaves it unconfirmed."""
    assert first.shadow
    had_company = isinstance(second, Measured) and second.had_company
    if not isinstance(second, Measured) or not second.shadow:
        return first if had_company else _without(first, _why_none(second))
    if drift := first_difference(first.shadow.sha256, second.shadow.sha256, first.sha256, read_object):
        return first if had_company else _without(first, WhyNoShadow(NoShadow.NOT_REPEATABLE, drift.name))
    # The error of a few elements can be small by luck. The second run has told what to expect of those.
    expected = second.shadow.precision.errors or {}
    errors = {
        name: max(error, expected.get(name, 0.0))
        for name, error in (first.shadow.precision.errors or {}).items()
    }
    is_rounded = _differ_by_element(first.sha256, first.shadow, second.shadow, read_object)
    precision = replace(first.shadow.precision, errors=errors, has_rounded_elements=is_rounded)
    return replace(first, shadow=replace(first.shadow, precision=precision, repeated=True))
