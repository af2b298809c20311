"""Whether a key's shadow can vouch for it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from baselinekit.errors import Damage
from baselinekit.model.comparison import Drift
from baselinekit.model.failures import Failed, FailureKind, why_no_outputs
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, Measurement, ReadObject
from baselinekit.model.provenance import Repeats
from baselinekit.model.refs import Ref
from baselinekit.model.shadows import WOBBLE, NoShadow, Shadow, WhyNoShadow

_MOST_WOBBLE = 2.0
"""Where rounding leaks into a shadow, the jitter moves it by thousands of times the key's own errors."""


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
    from baselinekit.store.objects import decode
    from baselinekit.verdict.shadows import compare_shadows

    first, second, of_real_run = (decode(read_object(name)) for name in (one, other, real))
    on_one_side = first.tensors.keys() ^ second.tensors.keys()
    for name, drift in compare_shadows(first, second, of_real_run).items():
        # Whether a buffer, or a test's state or argument, counts as changed can hang on rounding.
        is_doubtful = name in on_one_side and (first.is_of_test or name.startswith("buffers."))
        if not drift.passed and not is_doubtful:
            return drift
    return None


def _differ_by_element(real: str, one: Shadow, other: Shadow, read_object: ReadObject) -> bool:
    if one.sha256 == other.sha256:
        return False
    from baselinekit.store.objects import decode
    from baselinekit.verdict.precision import ShadowedRun
    from baselinekit.verdict.shadows import differences_of_elements

    outputs = decode(read_object(real))
    first, second = (
        ShadowedRun(outputs, decode(read_object(each.sha256)), one.precision) for each in (one, other)
    )
    return bool(differences_of_elements(first, second))


def _wobble(real: str, one: Shadow, other: Shadow, read_object: ReadObject) -> float:
    from baselinekit.store.objects import decode
    from baselinekit.verdict.precision import ShadowedRun
    from baselinekit.verdict.shadows import wobble

    run = ShadowedRun(decode(read_object(real)), decode(read_object(one.sha256)), one.precision)
    return wobble(run, decode(read_object(other.sha256)))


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


def with_shadow(real: Measured, answer: Measurement, read_object: ReadObject) -> Measured:
    if not isinstance(answer, Measured) or not answer.shadow:
        return _without(real, _why_none(answer))
    if answer.sha256 != real.sha256:
        from baselinekit.store.objects import decode
        from baselinekit.verdict.shadows import output_that_replay_misses

        outputs, replay = (decode(read_object(each.sha256)) for each in (real, answer))
        if name := output_that_replay_misses(outputs, replay, answer.shadow.precision):
            kind = NoShadow.COMPILED_DIFFERS if real.has_compiled_code else NoShadow.OTHER_PATH
            return _without(real, WhyNoShadow(kind, name))
        if real.has_compiled_code:
            precision = replace(answer.shadow.precision, is_of_eager_code=True)
            return replace(real, shadow=replace(answer.shadow, precision=precision))
    return replace(real, shadow=answer.shadow)


def compared_with_cpu(measured: Measured, on_cpu: Measurement, read_object: ReadObject) -> Measured:
    """`verify --logic` must not take what the device alone makes different for a change."""
    shadow, other = measured.shadow, on_cpu.shadow if isinstance(on_cpu, Measured) else None
    assert shadow
    if other and not first_difference(shadow.sha256, other.sha256, measured.sha256, read_object):
        return measured
    return replace(measured, shadow=replace(shadow, precision=replace(shadow.precision, differs_on_cpu=True)))


def as_stored(measured: Measured) -> Measured | Failed:
    if measured.shadow and measured.shadow.precision.overflows:
        measured = _without(measured, WhyNoShadow(NoShadow.OVERFLOWS))
    if measured.shadow or measured.provenance.repeats is not Repeats.BY_SHADOW:
        return measured
    return Failed(
        f"its bits need not repeat, and it has no shadow to vouch for them: {measured.no_shadow}. "
        "Seed what it draws, or pass deterministic=False to the fixture and state a Tolerance.",
        kind=FailureKind.NOT_REPEATABLE,
    )


def confirmed(first: Measured, second: Measurement, read_object: ReadObject) -> Measured:
    """A second run that fails in company leaves it unconfirmed."""
    assert first.shadow
    had_company = isinstance(second, Measured) and second.had_company
    if not isinstance(second, Measured) or not second.shadow:
        return first if had_company else _without(first, _why_none(second))
    distances = dict(first.shadow.precision.distances)
    if drift := first_difference(first.shadow.sha256, second.shadow.sha256, first.sha256, read_object):
        if had_company:
            return first
        distances[WOBBLE] = _wobble(first.sha256, first.shadow, second.shadow, read_object)
        if distances[WOBBLE] > _MOST_WOBBLE or first.provenance.repeats:  # Then it may be chance.
            return _without(first, WhyNoShadow(NoShadow.NOT_REPEATABLE, drift.name))
    # The error of a few elements can be small by luck. The second run has told what to expect of those.
    expected = second.shadow.precision.errors or {}
    errors = {
        name: max(error, expected.get(name, 0.0))
        for name, error in (first.shadow.precision.errors or {}).items()
    }
    is_rounded = _differ_by_element(first.sha256, first.shadow, second.shadow, read_object)
    precision = replace(
        first.shadow.precision, errors=errors, distances=distances, has_rounded_elements=is_rounded
    )
    return replace(first, shadow=replace(first.shadow, precision=precision, repeated=True))
