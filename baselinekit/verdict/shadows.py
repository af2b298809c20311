"""Telling logic, precision and rounding apart, from two runs of a key and their shadows."""

import math
from collections.abc import Mapping
from dataclasses import replace

from baselinekit.model.comparison import Comparison, Drift, number
from baselinekit.model.names_of_outputs import is_gradient
from baselinekit.model.shadows import READ_OUT, WOBBLE, Cause, JudgedBy, Precision
from baselinekit.model.tolerance import Terms, Tolerance, is_stated, tolerance_for
from baselinekit.verdict import precision
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.elements import SHARE_OF_LARGEST_ERROR, STEP, Run, beyond_rounding
from baselinekit.verdict.limits import limits
from baselinekit.verdict.lining_up import line_up
from baselinekit.verdict.precision import (
    LESS_PRECISE,
    NOISE_OF_A_ZERO,
    Judgement,
    PrecisionJudge,
    ShadowedRun,
)
from baselinekit.verdict.rule import compare, compare_tensors, first_divergence, layers_that_only_locate
from baselinekit.verdict.tensors import Outputs
from baselinekit.wording import first_few

_SMALLEST_STORED = 2.0**-126
"""Below this, float32 has fewer digits."""
_ROOM_FOR_WOBBLE, _MOST_ROOM_FOR_WOBBLE = 64, 4.0
"""It is one sample of something chaotic. The second is in rounding errors of the key's own."""


def compare_shadows(
    old: Outputs, new: Outputs, real: Outputs, noises: Mapping[str, float] = {}
) -> dict[str, Drift]:
    """On each output's own scale, which is all that the sums of a sketch allow.

    `real` is the real run of the `old` shadow. Its noise gives a scale to an output that should be zero. No difference
    below an output's entry in `noises` counts.
    """
    terms = Terms({"*": Tolerance(k=1)})
    allowed, real_limits = limits(old, terms), limits(real, Terms())
    for name in allowed.keys() & real_limits.keys():
        if not allowed[name].exact and not real_limits[name].upper_tiers:
            noise = max(STEP * real_limits[name].scale, noises.get(name, 0.0))
            allowed[name] = replace(allowed[name], absolute=max(allowed[name].absolute, noise))
    return {
        name: compare_tensors(name, old.tensors.get(name), new.tensors.get(name), allowed.get(name))
        for name in sorted({*old.tensors, *new.tensors})
    }


def wobble(run: ShadowedRun, other_shadow: Outputs) -> float:
    """How far that is from the run's own shadow, as a share of the run's rounding errors."""
    shares = [0.0]
    for name, drift in compare_shadows(run.shadow, other_shadow, run.real).items():
        if not drift.passed:
            has_floats = (
                not drift.note and name in run.real.tensors and DTYPES[run.real.tensors[name].dtype].constants
            )
            error = run.rounding_error(name) if has_floats else None
            shares.append(drift.error / error if error else math.inf)
    return float(f"{max(shares):.2g}")


def differences_of_elements(old: ShadowedRun, new: ShadowedRun) -> dict[str, Drift]:
    """Among the outputs that both sides have a shadow of."""
    found = {}
    for name, largest_error in _largest_errors(old, new).items():
        runs = [Run(side.real.tensors[name], side.shadow.tensors[name]) for side in (old, new)]
        # What the key itself computes in float64 is as exact in the real run, which then shows no error to go by.
        has_float64 = any(
            side.precision.casts_from_float64 or run.real.dtype == "float64"
            for side, run in zip((old, new), runs, strict=True)
        )
        floor = max(_SMALLEST_STORED, NOISE_OF_A_ZERO * old.scale(name) if has_float64 else 0.0)
        if drift := beyond_rounding(name, *runs, largest_error=largest_error, floor=floor):
            found[name] = drift
    return found


def _largest_errors(old: ShadowedRun, new: ShadowedRun) -> dict[str, float]:
    names = set.intersection(*({*each.tensors} for side in (old, new) for each in (side.real, side.shadow)))
    errors = {
        name: max(side.rounding_error(name) or side.least_error(name) for side in (old, new))
        for name in names
        if all(DTYPES[side.real.tensors[name].dtype].constants for side in (old, new))
    }
    return {name: error for name, error in errors.items() if error < math.inf}


def output_that_replay_misses(real: Outputs, replay: Outputs, evidence: Precision) -> str:
    """Its name. Empty if the real run is where a run of the shadow's operations would be."""
    if evidence.has_flipped:
        return ""
    for drift in compare(replay, real, Terms()).tensors:
        tensor = real.tensors.get(drift.name)
        if drift.passed:
            continue
        if drift.note or tensor is None or not DTYPES[tensor.dtype].constants:
            return drift.name
        if evidence.errors and drift.name in evidence.errors:
            is_near = drift.error <= LESS_PRECISE * evidence.errors[drift.name]
        else:  # A Python number, which the replay takes from float64.
            is_near = drift.relative_error <= LESS_PRECISE * evidence.distances[READ_OUT]
        if not is_near:
            return drift.name
    return ""


def compare_with_shadows(old: ShadowedRun, new: ShadowedRun, terms: Terms) -> Comparison:
    lined_up = line_up(old.real, new.real)
    old, new = (
        ShadowedRun(lined_up.of(run.real), lined_up.of(run.shadow), run.precision) for run in (old, new)
    )
    return lined_up.told_in(_compare_pairs(old, new, terms))


def _compare_pairs(old: ShadowedRun, new: ShadowedRun, terms: Terms) -> Comparison:
    by_rule = compare(old.real, new.real, replace(terms, repeats_exactly=False))
    rows = {drift.name: drift for drift in by_rule.tensors}
    logic = _differences_of_logic(old, new, rows)
    layers = {name: replace(rows[name], passed=name not in logic) for name in new.real.layers}
    only_locating = layers_that_only_locate(old.real, new.real, rows | logic, terms).keys()
    logic = {name: drift for name, drift in logic.items() if name not in only_locating}
    judged = [
        name
        for name in rows
        if name not in only_locating
        and not is_stated(tolerance_for(name, terms.tolerance), same_machine=terms.same_machine)
    ]

    if logic.keys() & judged:
        findings, loss = {name: Judgement(Cause.LOGIC) for name in judged if name in logic}, ""
    else:
        findings, loss = _findings_of_precision(old, new, [rows[name] for name in judged])
    unvouched = [name for name, finding in findings.items() if finding.cause is None]
    by_strict_rule = compare(old.real, new.real, terms) if unvouched and terms.repeats_exactly else by_rule
    strictly = {drift.name: drift for drift in by_strict_rule.tensors}
    for name, finding in findings.items():
        if finding.cause is None:
            rows[name] = strictly[name]
        elif finding.cause is Cause.LOGIC and rows[name].passed:
            rows[name] = logic[name]
        else:
            rows[name] = replace(rows[name], passed=finding.cause is Cause.ROUNDING)

    failed = {name for name, drift in rows.items() if not drift.passed}
    if not logic and not loss and not failed.isdisjoint(unvouched):
        note = (
            f"Judged by the rule: the shadows cannot account for {first_few(sorted(failed & {*unvouched}))}."
        )
        return replace(by_rule, tensors=tuple(rows.values()), notes=(*by_rule.notes, note))
    deciding = failed or {name for name, drift in rows.items() if drift.moved}
    comparison = Comparison(
        tuple(rows.values()),
        notes=by_rule.notes,
        judged_by=JudgedBy.SHADOW
        if deciding & {*judged, *only_locating} or not deciding
        else JudgedBy.TOLERANCE,
    )
    if failed:
        begins_at = first_divergence(old.real, new.real, layers if logic else rows)
        comparison = replace(comparison, first_divergence=begins_at or by_rule.first_divergence)
    if loss:
        return replace(comparison, cause=Cause.PRECISION, headline=f"same logic, but {loss}")
    if logic:
        hint = _what_rounding_cannot_explain(list(logic.values()))
        of_results = [drift.is_only_of_signs for name, drift in logic.items() if not is_gradient(name)]
        headline = (
            "the results changed only in their signs"
            if of_results and all(of_results)
            else "the logic changed"
        )
        return replace(comparison, cause=Cause.LOGIC, headline=headline, hint=hint)
    headline = "same results, other layers" if deciding <= only_locating else "same logic, other rounding"
    return replace(comparison, cause=Cause.ROUNDING, headline=headline)


def _findings_of_precision(
    old: ShadowedRun, new: ShadowedRun, by_rule: list[Drift]
) -> tuple[dict[str, Judgement], str]:
    """One for each output, and in words how the key's precision has changed. Those are empty if it has not."""
    if not (old.precision.is_complete and new.precision.is_complete):
        return {drift.name: Judgement(None) for drift in by_rule}, ""
    judge = PrecisionJudge(old, new)
    findings = {drift.name: judge.judge(drift) for drift in by_rule}
    of_dtypes = judge.change_of_dtypes(fails_the_rule=not all(drift.passed for drift in by_rule))
    for drift in by_rule:
        if of_dtypes and drift.moved:
            findings[drift.name] = findings[drift.name]._replace(cause=Cause.PRECISION)
    losses = [finding for finding in findings.values() if finding.cause is Cause.PRECISION]
    if not losses:
        return findings, ""
    return findings, precision.describe(losses, of_dtypes, overflows=new.precision.overflows)


def _differences_of_logic(
    old: ShadowedRun, new: ShadowedRun, by_rule: Mapping[str, Drift]
) -> dict[str, Drift]:
    noise = NOISE_OF_A_ZERO * old.scale_of_a_zero
    # A test's shadow lacks what NumPy computes.
    without_shadow = {
        name for side in (old, new) for name in side.real.tensors if name not in side.shadow.tensors
    }
    wobble = max(run.precision.distances.get(WOBBLE, 0.0) for run in (old, new))
    share = max(SHARE_OF_LARGEST_ERROR, min(_ROOM_FOR_WOBBLE * wobble, _MOST_ROOM_FOR_WOBBLE))
    noises = {name: share * error for name, error in _largest_errors(old, new).items()}
    drifts = compare_shadows(old.shadow, new.shadow, old.real, noises)
    if not (new.precision.has_rounded_elements or wobble):
        drifts |= {
            name: each for name, each in differences_of_elements(old, new).items() if drifts[name].passed
        }
    return {
        name: drift
        for name, drift in drifts.items()
        if name in by_rule
        and name not in without_shadow
        and not drift.passed
        and (by_rule[name].moved or drift.note or drift.error >= noise)
    }


def _what_rounding_cannot_explain(logic: list[Drift]) -> str:
    worst = Comparison(tuple(logic)).worst()
    shown = next((drift for drift in worst if drift.name != "loss"), worst[0])
    what = shown.in_public().note or f"is off by {number(shown.error)}"
    return f"In float64, {shown.name} {what}, which rounding cannot explain."
