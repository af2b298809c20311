"""From a measurement and a ref to a verdict."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from baselinekit import environment
from baselinekit.engine import late_shadows
from baselinekit.engine.lost_evidence import what_is_lost
from baselinekit.errors import Damage
from baselinekit.model import hub
from baselinekit.model.comparison import OTHER_TEXT, Comparison, excerpt, was_and_is
from baselinekit.model.failures import Failed, Unmeasured, why_no_outputs
from baselinekit.model.keys import Key
from baselinekit.model.measurements import (
    Measured,
    Measurement,
)
from baselinekit.model.provenance import Provenance
from baselinekit.model.refs import Ref
from baselinekit.model.results import Result
from baselinekit.model.shadows import Cause, JudgedBy, NoShadow, Shadow, WhyNoShadow
from baselinekit.model.tolerance import Terms, describe_change, is_stated, tolerance_for
from baselinekit.model.verdict import Verdict
from baselinekit.store import headers, texts


class Objects(NamedTuple):
    """How to get an object's bytes from its sha256."""

    stored: Callable[[str], bytes]
    """Raises `Damage` if it is missing or corrupt."""
    measured: Callable[[str], bytes]

    def either(self, sha256: str) -> bytes:
        try:
            return self.measured(sha256)
        except FileNotFoundError:
            return self.stored(sha256)


class Stored(NamedTuple):
    """One of two runs that are compared."""

    sha256: str
    shadow: Shadow | None
    read: Callable[[str], bytes]


def held(result: Result, known_failures: Mapping[Key, str]) -> Result:
    return replace(result, held=known_failures.get(result.key)) if result.differs else result


def judge_key(
    key: Key, measurement: Measurement, ref: Ref | None, objects: Objects, *, describe_sketches: bool = True
) -> Result:
    baseline = ref.sha256 if ref else None
    if not isinstance(measurement, Measured):
        return without_outputs(key, measurement, baseline)
    result = Result(key, Verdict.NEW, measurement.ran_now, baseline, where=describe_measurement(measurement))
    if ref is None or baseline is None:
        return _tuning_points_against_first(result, measurement, objects)
    try:
        return _against_ref(result, measurement, ref, objects, describe_sketches)
    except Damage as damage:
        return replace(result, verdict=Verdict.ERROR, detail=str(damage))


def _against_ref(
    result: Result, measured: Measured, ref: Ref, objects: Objects, describe_sketches: bool
) -> Result:
    old_run = measured.old_run_for(ref.sha256)
    if old_run.stands_in and (old := old_run.measured):
        stand_in = replace(ref, sha256=old.sha256, environment=old.environment, provenance=old.provenance)
        stand_in = stand_in.with_shadow(old.shadow, old.no_shadow)
        measured = replace(measured, old_run=replace(old_run, baseline=old.sha256))
        in_session = Objects(objects.measured, objects.measured)
        result = _against_baseline(
            result, measured, stand_in, in_session, describe_sketches=describe_sketches
        )
        holds_text = ref.provenance.is_unedited_test and texts.has_text(objects.stored(str(ref.sha256)))
        holds_text |= measured.provenance.hides_keys and not ref.provenance.hides_keys
        return replace(result, is_against_old_commit=True, holds_text=holds_text)
    if ref.has_put_off_shadow and measured.sha256 != ref.sha256:
        result = _against_borrowed_shadow(result, measured, ref, objects, describe_sketches)
        return late_shadows.saying_what_was_compared(result, ref, measured)
    result = _against_stored_values(result, measured, ref, objects, describe_sketches)
    if old_run.why_none and result.verdict is Verdict.CHANGED:
        detail = f"an earlier release may have measured it in another way, and {old_run.why_none}"
        return replace(result, detail=detail, cannot_be_upgraded=True)
    return result


def _against_borrowed_shadow(
    result: Result, measured: Measured, ref: Ref, objects: Objects, describe_sketches: bool
) -> Result:
    ref, objects = late_shadows.with_borrowed_shadow(ref, measured), Objects(objects.either, objects.measured)
    judged = _against_stored_values(result, measured, ref, objects, describe_sketches)
    if judged.failed or not (ref.shadow and measured.shadow):
        return judged
    # A verdict takes the old values to follow their shadow. These may not, since a library may have changed.
    now, stored = (
        Stored(measured.sha256, measured.shadow, objects.stored),
        Stored(str(ref.sha256), ref.shadow, objects.stored),
    )
    if compare_runs(now, stored, ref.terms(same_machine=False)).passed:
        return judged
    ref = ref.with_shadow(None, WhyNoShadow(NoShadow.NOT_OF_STORED_VALUES))
    return _against_stored_values(result, measured, ref, objects, describe_sketches)


def _against_stored_values(
    result: Result, measured: Measured, ref: Ref, objects: Objects, describe_sketches: bool
) -> Result:
    if measured.provenance.is_unedited_test and ref.provenance.is_unedited_test:
        return _against_baseline_of_test(result, measured, ref, objects, describe_sketches)
    return _against_baseline(result, measured, ref, objects, describe_sketches=describe_sketches)


def without_outputs(key: Key, measurement: Failed | Unmeasured, baseline: str | None) -> Result:
    result = Result(
        key,
        Verdict.UNMEASURED,
        sha256=baseline,
        detail=why_no_outputs(measurement),
        public_detail=measurement.in_public,
    )
    if isinstance(measurement, Failed):
        return replace(result, verdict=Verdict.ERROR, ran_now=measurement.ran_now)
    return result


def _against_baseline_of_test(
    result: Result, measured: Measured, ref: Ref, objects: Objects, describe_sketches: bool
) -> Result:
    """An earlier release stored a test's text, so its objects are read as today's would be written."""

    stored = objects.stored(str(ref.sha256))
    if measured.sha256 == ref.sha256 and not has_other_shadow(measured, ref):
        return _against_baseline(result, measured, ref, objects, describe_sketches=describe_sketches)
    names = headers.names(objects.measured(measured.sha256))
    left_out = texts.names_left_out(names, headers.names(stored), ref.provenance.dropped)
    # Today's release drops a text that names the current commit. Any other output that is dropped is a change.
    stored_texts = headers.texts(stored) if ref.provenance.measured_by else {}
    dropped = [name for name in measured.provenance.dropped if name in stored_texts]
    old = measured.old_run_for(ref.sha256).measured
    # A dict's key may be private too, such as a token that each machine has its own of.
    is_the_machines = old and old.sha256 == measured.sha256 and ref.provenance.hides_keys
    renamed = texts.names_as_stored(objects.measured(measured.sha256), stored) if is_the_machines else {}
    alike = Objects(
        stored=lambda name: texts.without_text(objects.stored(name), dropped=dropped),
        measured=lambda name: texts.without_text(objects.measured(name), dropped=left_out, renamed=renamed),
    )
    result = _against_baseline(result, measured, ref, alike, describe_sketches=describe_sketches)
    newly_hides_keys = measured.provenance.hides_keys and not ref.provenance.hides_keys
    return replace(result, holds_text=newly_hides_keys or texts.has_text(stored))


def _against_baseline(
    result: Result, measured: Measured, ref: Ref, objects: Objects, *, describe_sketches: bool
) -> Result:
    baseline = str(ref.sha256)
    stored = objects.stored(baseline)
    terms = ref.terms(same_machine=environment.is_same_machine(ref.environment, measured.environment))
    terms = with_layers_of(terms, measured.provenance)
    # Equal bits need no comparison, unless the report is to say what a sketch sees or that `exact` gave way.
    exact_gave_way = not terms.same_machine and any(rule.exact for rule in ref.tolerance.values())
    if (
        measured.sha256 != baseline
        or has_other_shadow(measured, ref)
        or exact_gave_way
        or (describe_sketches and headers.has_sketches(stored))
    ):
        result = _compared(result, measured, ref, terms, objects)
    result = replace(
        result,
        detail=describe_change(ref.tolerance, measured.tolerance),
        environment_changes=(
            *environment.differences(ref.environment, measured.environment),
            *hub.differences(ref.provenance.hub, measured.provenance.hub),
        ),
    )
    if result.comparison:
        result = replace(result, comparison=_with_texts(result.comparison, measured, ref))
    has_changed = ref.tolerance != measured.tolerance or (result.comparison and not result.comparison.passed)
    if not has_changed and (lost := what_is_lost(ref, measured, result.comparison, *objects)):
        has_changed, result = True, replace(result, detail=lost, has_lost_evidence=True)
    if has_changed:
        return _tuning_points_against_first(replace(result, verdict=Verdict.CHANGED), measured, objects)
    result = replace(result, verdict=Verdict.UNCHANGED, reason=ref.reason)
    if result.cause:  # The first point has been vouched for, and may be beyond the rule's bound.
        return _tuning_points_against_first(result, measured, objects)
    # Another tuning point is other code, and may round otherwise.
    return _tuning_points_against(stored, replace(terms, repeats_exactly=False), result, measured, objects)


def _with_texts(comparison: Comparison, measured: Measured, ref: Ref) -> Comparison:
    """The store has only checks of a test's text, so the old text is that which the old code gives now."""
    of_old_code = measured.old_run_for(ref.sha256).measured
    old = of_old_code.texts if of_old_code else {}
    drifts = []
    for drift in comparison.tensors:
        if drift.note == OTHER_TEXT and drift.name in measured.texts:
            before, now = old.get(drift.name), measured.texts[drift.name]
            if (
                before == now and measured.has_read_private
            ):  # Such as a token, which each machine has its own of.
                drift = replace(drift, passed=True, note=f"{OTHER_TEXT} here, also with the old code")
            else:
                quote = f"is {excerpt(now, 0)}" if before in (None, now) else was_and_is(str(before), now)
                drift = replace(drift, note=f"{OTHER_TEXT}: {quote}", note_without_text=OTHER_TEXT)
        drifts.append(drift)
    return replace(comparison, tensors=tuple(drifts))


def with_layers_of(terms: Terms, other: Provenance) -> Terms:
    """An earlier release did not note whether layers were captured, so either side's word counts."""
    return replace(terms, layers_are_captured=terms.layers_are_captured or other.has_captured_layers)


def has_other_shadow(measured: Measured, ref: Ref) -> bool:
    return bool(measured.shadow and ref.shadow and measured.shadow.sha256 != ref.shadow.sha256)


def _compared(result: Result, measured: Measured, ref: Ref, terms: Terms, objects: Objects) -> Result:
    names = str(ref.sha256), measured.sha256
    old, new = objects.stored(names[0]), objects.measured(names[1])
    # A shadow does without some of an accelerator's kernels, and so may not feel their TF32.
    if terms.on_accelerator and ref.environment.get("tf32") != measured.environment.get("tf32"):
        measured = replace(measured, shadow=None, no_shadow=WhyNoShadow(NoShadow.TF32_SWITCHED))
    if not (ref.shadow and measured.shadow) or (old == new and not has_other_shadow(measured, ref)):
        comparison = _by_rule(old, new, terms)
        if _kernel_has_left_its_shadow(measured, ref):
            return replace(
                result, comparison=_failed_where_moved(comparison, terms, measured), compared=names
            )
        why = ref.no_shadow or measured.no_shadow
        if (
            why
            and why.kind is not NoShadow.WITHOUT_TORCH
            and comparison.judged_by is JudgedBy.RULE
            and comparison.moved
        ):
            comparison = replace(comparison, notes=(*comparison.notes, f"Judged without a shadow: {why}."))
        return replace(result, comparison=comparison, compared=names)
    now = Stored(names[1], measured.shadow, objects.measured)
    comparison = compare_runs(Stored(names[0], ref.shadow, objects.stored), now, terms)
    if (
        comparison.cause is Cause.LOGIC
        and compare_objects(old, new, replace(terms, repeats_exactly=False)).passed
    ):
        names, result = (
            (ref.shadow.sha256, measured.shadow.sha256),
            replace(result, shows_only_in_shadows=True),
        )
    return replace(result, comparison=comparison, compared=names)


def _kernel_has_left_its_shadow(measured: Measured, ref: Ref) -> bool:
    """The rule is looser than a shadow, so a fault must not get there by costing the key its shadow."""
    if not ref.shadow or not measured.no_shadow:
        return False
    kind, detail = measured.no_shadow.kind, measured.no_shadow.detail
    if kind is NoShadow.CUSTOM_OPERATION:
        return any(kernel.partition(" ")[2] == detail for kernel in ref.shadow.precision.kernels)
    return kind in (NoShadow.KERNEL_DIFFERS, NoShadow.COMPILED_DIFFERS)


def _failed_where_moved(comparison: Comparison, terms: Terms, measured: Measured) -> Comparison:
    """A stated tolerance still decides its outputs."""
    tensors = tuple(
        drift
        if is_stated(tolerance_for(drift.name, terms.tolerance), same_machine=terms.same_machine)
        else replace(drift, passed=drift.passed and not drift.moved)
        for drift in comparison.tensors
    )
    if all(drift.passed for drift in tensors):
        return comparison
    return replace(
        comparison,
        tensors=tensors,
        cause=Cause.PRECISION,
        headline="its kernel no longer follows its shadow",
        hint=f"It had a shadow, and now has none: {measured.no_shadow}.",
        judged_by=JudgedBy.SHADOW,
    )


def _by_rule(old: bytes, new: bytes, terms: Terms) -> Comparison:
    comparison = compare_objects(old, new, terms)
    terms, is_strict = replace(terms, repeats_exactly=False), terms.repeats_exactly
    if is_strict and not comparison.passed and compare_objects(old, new, terms).passed:
        note = (
            "This is the recorded environment, where 16 bits may move by one rounding step without a shadow."
        )
        return replace(comparison, notes=(*comparison.notes, note))
    return comparison


def _tuning_points_against_first(result: Result, measured: Measured, objects: Objects) -> Result:
    """The first tuning point would become the baseline, which no `record` can make true of one that differs."""
    if not measured.points:
        return result
    return _tuning_points_against(
        objects.measured(measured.sha256), Terms(measured.tolerance), result, measured, objects
    )


def _tuning_points_against(
    baseline: bytes, terms: Terms, result: Result, measured: Measured, objects: Objects
) -> Result:
    for point, name in measured.points.items():
        comparison = compare_objects(baseline, objects.measured(name), terms)
        if not comparison.passed:
            detail = (
                f"the tuning point {point} disagrees with the baseline of the first point. Mend the kernel."
            )
            return replace(result, verdict=Verdict.ERROR, detail=detail, comparison=comparison, compared=None)
    return result


def compare_objects(old: bytes, new: bytes, terms: Terms) -> Comparison:
    # NumPy is imported only now, since most commits move no bit.
    from baselinekit.store.objects import decode
    from baselinekit.verdict.rule import compare

    return compare(decode(old), decode(new), terms)


def compare_runs(old: Stored, new: Stored, terms: Terms) -> Comparison:
    """By their shadows if both have one, and else by the rule."""
    if not (old.shadow and new.shadow) or (old.sha256, old.shadow) == (new.sha256, new.shadow):
        return compare_objects(old.read(old.sha256), new.read(new.sha256), terms)
    from baselinekit.store.objects import decode
    from baselinekit.verdict.precision import ShadowedRun
    from baselinekit.verdict.shadows import compare_with_shadows

    sides = [
        ShadowedRun(decode(run.read(run.sha256)), decode(run.read(shadow.sha256)), shadow.precision)
        for run, shadow in ((old, old.shadow), (new, new.shadow))
    ]
    return compare_with_shadows(sides[0], sides[1], terms)


def describe_measurement(measured: Measured) -> str:
    """Such as `cpu x86_64 AVX2, torch 2.13.0, run 4711, repeated in a fresh process`."""
    parts = [environment.summary(measured.environment)]
    if measured.run_id:
        parts.append(f"run {measured.run_id}")
    if measured.repeated:
        parts.append("repeated in a fresh process")
    return ", ".join(parts)
