"""Part of stage 3: adding shadows to measurements, and dropping those that cannot vouch."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from baselinekit.errors import Damage
from baselinekit.model.comparison import Drift
from baselinekit.model.failures import Failed, FailureKind, why_no_outputs
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, Measurement, Pass
from baselinekit.model.refs import Ref
from baselinekit.model.shadows import OVERFLOWED, NoShadow, WhyNoShadow
from baselinekit.pipeline.measure import Measurer
from baselinekit.pipeline.select import Selection

ReadObject = Callable[[str], bytes]
Measurements = Mapping[Key, Measurement]


class Shadower:
    """Each method returns the same measurements, in which each of `keys` has a shadow or says why not."""

    def __init__(self, selection: Selection, measurer: Measurer) -> None:
        self._jobs = selection.jobs
        self._measurer = measurer

    def add(self, keys: Collection[Key], measurements: Measurements) -> Measurements:
        real = {
            key: each for key, each in _measured(keys, measurements) if not each.shadow and not each.no_shadow
        }
        answers = self._run(real, Pass.SHADOW)
        read = self._measurer.read_object
        return {**measurements, **{key: _with_shadow(real[key], answers[key], read) for key in real}}

    def add_confirmed(self, keys: Collection[Key], measurements: Measurements) -> Measurements:
        """Those that come out the same under other kernels."""
        measurements = self.add(keys, measurements)
        first = {
            key: each
            for key, each in _measured(keys, measurements)
            if each.shadow and not each.shadow.repeated
        }
        answers = self._run(first, Pass.SHADOW_AGAIN)
        read = self._measurer.read_object
        return {**measurements, **{key: _confirmed(first[key], answers[key], read) for key in first}}

    def add_for_storing(self, keys: Collection[Key], measurements: Measurements) -> Measurements:
        confirmed = dict(self.add_confirmed(keys, measurements))
        for key, each in _measured(keys, confirmed):
            if each.shadow and OVERFLOWED in each.shadow.precision.distances.values():
                confirmed[key] = _without(each, WhyNoShadow(NoShadow.OVERFLOWS))
        return confirmed

    def _run(self, keys: Iterable[Key], run: Pass) -> Measurements:
        return self._measurer.measure([replace(self._jobs[key], run=run) for key in keys])


def keys_that_need_one(measurements: Measurements, refs: Mapping[Key, Ref]) -> list[Key]:
    """Their bits have moved from a baseline that has a shadow."""
    return [
        key
        for key, each in _measured(refs, measurements)
        if refs[key].shadow and refs[key].sha256 != each.sha256
    ]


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
                if ours and (drift := _first_difference(theirs, ours, theirs, read_object)):
                    yield f"{key} computes something else than {sibling}: their shadows differ ({drift.summary()})."
                    break


def _first_difference(one: str, other: str, real: str, read_object: ReadObject) -> Drift | None:
    if one == other:
        return None
    from baselinekit.compare.shadows import compare_shadows
    from baselinekit.store.objects import decode

    drifts = compare_shadows(*(decode(read_object(name)) for name in (one, other, real)))
    # Whether a buffer counts as updated can hang on rounding.
    differing = (
        drift
        for drift in drifts.values()
        if not (drift.name.startswith("buffers.") and drift.note.startswith("is "))
    )
    return next((drift for drift in differing if not drift.passed), None)


def _measured(keys: Iterable[Key], measurements: Measurements) -> list[tuple[Key, Measured]]:
    return [(key, each) for key in keys if isinstance(each := measurements.get(key), Measured)]


def _without(measured: Measured, why: WhyNoShadow | None) -> Measured:
    return replace(measured, shadow=None, no_shadow=why)


def _why_none(answer: Measurement) -> WhyNoShadow | None:
    if isinstance(answer, Measured):
        return answer.no_shadow
    if isinstance(answer, Failed) and answer.kind is FailureKind.OUT_OF_MEMORY:
        return WhyNoShadow(NoShadow.OUT_OF_MEMORY)
    return WhyNoShadow(NoShadow.FAILED, answer.in_public, error=why_no_outputs(answer))


def _with_shadow(real: Measured, answer: Measurement, read_object: ReadObject) -> Measured:
    if not isinstance(answer, Measured) or not answer.shadow:
        return _without(real, _why_none(answer))
    if answer.sha256 != real.sha256:
        from baselinekit.compare.shadows import output_that_replay_misses
        from baselinekit.store.objects import decode

        outputs, replay = (decode(read_object(each.sha256)) for each in (real, answer))
        if name := output_that_replay_misses(outputs, replay, answer.shadow.precision):
            return _without(real, WhyNoShadow(NoShadow.OTHER_PATH, name))
    return replace(real, shadow=answer.shadow)


def _confirmed(first: Measured, second: Measurement, read_object: ReadObject) -> Measured:
    assert first.shadow
    if not isinstance(second, Measured) or not second.shadow:
        return _without(first, _why_none(second))
    if drift := _first_difference(first.shadow.sha256, second.shadow.sha256, first.sha256, read_object):
        return _without(first, WhyNoShadow(NoShadow.NOT_REPEATABLE, drift.name))
    return replace(first, shadow=replace(first.shadow, repeated=True))
