"""Comparing two sets of outputs, each tensor within its limit."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baselinekit.model.checks import is_check
from baselinekit.model.comparison import (
    OTHER_TEXT,
    Comparison,
    Drift,
    excerpt,
    first_other_character,
    was_and_is,
)
from baselinekit.model.shadows import JudgedBy
from baselinekit.model.tolerance import Terms, covers, is_stated, tolerance_for
from baselinekit.verdict import hints, sketches
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.limits import Limit, limits
from baselinekit.verdict.lining_up import line_up
from baselinekit.verdict.tensors import Floats, Outputs, Sketch, Tensor, kinds

_SHARE_BESIDE_SIGNS = 1e-4


def compare(baseline: Outputs, new: Outputs, terms: Terms) -> Comparison:
    lined_up = line_up(baseline, new)
    return lined_up.told_in(_compare(lined_up.of(baseline), lined_up.of(new), terms))


def _compare(baseline: Outputs, new: Outputs, terms: Terms) -> Comparison:
    allowed = limits(baseline, terms)
    drifts = {}
    for name in sorted({*baseline.tensors, *new.tensors}):
        drift = compare_tensors(name, baseline.tensors.get(name), new.tensors.get(name), allowed.get(name))
        if tolerance_for(name, terms.tolerance).report_only:
            drift = replace(drift, passed=True, report_only=True)
        drifts[name] = drift
    begins_at = first_divergence(baseline, new, drifts)
    rows = list((drifts | layers_that_only_locate(baseline, new, drifts, terms)).values())
    if baseline.precision != new.precision:
        rows.append(
            Drift(
                "(compute dtype)",
                passed=False,
                moved=True,
                note=f"was {baseline.precision}, is {new.precision}",
            )
        )
    notes = []
    if not terms.same_machine and any(rule.exact for rule in terms.tolerance.values()):
        notes.append("exact=True was not applied, because this is not the recorded environment")
    deciding = [row for row in rows if not row.passed] or [row for row in rows if row.moved]
    are_stated = (
        is_stated(tolerance_for(row.name, terms.tolerance), same_machine=terms.same_machine)
        for row in deciding
    )
    return Comparison(
        tuple(rows),
        first_divergence=None if all(row.passed for row in rows) else begins_at,
        hint=hints.hint(baseline, rows, terms),
        judged_by=JudgedBy.TOLERANCE if deciding and all(are_stated) else JudgedBy.RULE,
        notes=tuple(notes),
    )


def first_divergence(baseline: Outputs, new: Outputs, drifts: Mapping[str, Drift]) -> str | None:
    """Of the layers that both have."""
    for name in new.layers:
        if name in baseline.tensors and not drifts[name].passed:
            return name.removeprefix("layers.").partition(":")[0]
    return None


def layers_that_only_locate(
    baseline: Outputs, new: Outputs, drifts: Mapping[str, Drift], terms: Terms
) -> dict[str, Drift]:
    """Their rows, as passed. Where layers are all the floats that a key has, they are judged."""
    layers = {*baseline.layers, *new.layers}
    has_other_floats = any(
        DTYPES[tensor.dtype].constants
        and name not in layers
        and not tolerance_for(name, terms.tolerance).report_only
        for name, tensor in baseline.tensors.items()
    )
    if not terms.layers_are_captured:
        return {}
    in_both = {*baseline.layers} & {*new.layers}
    stated = {
        name
        for name in in_both
        if any(pattern.startswith("layers") and covers(pattern, name) for pattern in terms.tolerance)
    }
    unjudged = layers - stated if has_other_floats else layers - in_both if in_both else set()
    return {
        name: replace(drifts[name], passed=True, report_only=True) for name in unjudged if drifts[name].moved
    }


def compare_tensors(name: str, old: Tensor | None, new: Tensor | None, limit: Limit | None) -> Drift:
    def other(note: str, quote: str = "") -> Drift:
        if quote:
            return Drift(name, passed=False, moved=True, note=f"{note}: {quote}", note_without_text=note)
        return Drift(name, passed=False, moved=True, note=note)

    if old is None or limit is None:
        return other("is added", excerpt(new.text, 0) if new and new.dtype == "string" else "")
    if new is None:
        return other("is missing")
    if old.describe() != new.describe():
        return other(f"was {old.describe()}, is {new.describe()}{_first_other_token(old, new)}")
    if old.dtype == "string":
        if np.array_equal(old.raw, new.raw):
            return Drift(name)
        if is_check(new.text):
            return other(OTHER_TEXT)
        return other(
            f"first differs at character {first_other_character(old.text, new.text)}",
            was_and_is(old.text, new.text),
        )
    with np.errstate(all="ignore"):
        drift = (_sketches if old.sketch or new.sketch else _elements)(name, old, new, limit)
    if limit.exact and drift.moved and old.shape and (where := _first_other_token(old, new)):
        drift = replace(drift, note=where.removeprefix(", and "))
    if limit.exact and drift.moved:
        drift = replace(drift, passed=False, note=drift.note or ("" if drift.error else "has other bits"))
    scale = limit.scale_at(abs(drift.before or 0))
    return replace(drift, relative_error=drift.error / scale if scale else 0.0)


def _first_other_token(old: Tensor, new: Tensor) -> str:
    """Of integers, also where a sequence has grown or shrunk."""
    if "int" not in old.dtype or old.dtype != new.dtype or old.sketch or new.sketch:
        return ""
    if not old.shape or len(old.shape) != len(new.shape):
        return ""
    shared = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
    before, after = old.to_python()[shared], new.to_python()[shared]
    differs = before != after
    if not differs.any():
        return ""
    at = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
    return f", and first differs at {list(at)}: was {before[at]}, is {after[at]}"


def _elements(name: str, old: Tensor, new: Tensor, limit: Limit) -> Drift:
    if np.array_equal(old.raw.view("u1"), new.raw.view("u1")):
        return Drift(
            name, bound=limit.widest, finite=all(np.isfinite(part).all() for _, part in new.chunks())
        )
    constants = DTYPES[old.dtype].constants
    worst, worst_excess = Drift(name), -math.inf
    outside, misplaced, largest, finite = 0, "", 0.0, True
    largest_of_magnitudes = 0.0
    for (start, before), (_, after) in zip(old.chunks(), new.chunks(), strict=True):
        old_kinds, new_kinds = kinds(before, huge_from=np.inf), kinds(after, huge_from=np.inf)
        both_finite = (old_kinds == 0) & (new_kinds == 0)
        if constants is None:
            part = slice(start, start + before.size)
            errors = _distance_of_integers(old.raw[part], new.raw[part])
        else:
            errors = np.where(both_finite, np.abs(after - before), 0.0)
        bounds = limit.bounds(np.where(both_finite, np.abs(before), 0.0))
        other_kind = old_kinds != new_kinds
        if other_kind.any() and not misplaced:
            at = int(other_kind.argmax())
            misplaced = f"was {before[at]:g}, is {after[at]:g} at {list(old.index(start + at))}"
        outside += int(np.count_nonzero(other_kind | (errors > bounds)))
        finite = finite and bool(np.isfinite(after).all())
        largest = max(largest, float(errors.max()))
        of_magnitudes = np.where(both_finite, np.abs(np.abs(after) - np.abs(before)), 0.0)
        largest_of_magnitudes = max(largest_of_magnitudes, float(of_magnitudes.max()))
        excess = np.where(errors > 0, errors - bounds, -np.inf)
        at = int(excess.argmax())
        if excess[at] > worst_excess:
            worst_excess = excess[at]
            exponent = math.frexp(max(abs(before[at]), abs(after[at])))[1]
            step = max(math.ldexp(constants.eps, exponent - 1), math.ulp(0)) if constants else 1.0
            worst = Drift(
                name,
                error=float(errors[at]),
                bound=float(bounds[at]),
                ulps=float(errors[at] / step),
                index=old.index(start + at),
                before=float(before[at]),
                after=float(after[at]),
            )
    shows_largest = not outside and not limit.upper_tiers
    return replace(
        worst,
        passed=not outside,
        moved=True,
        note=misplaced,
        error=largest if shows_largest else worst.error,
        share=outside / old.size,
        finite=finite,
        is_only_of_signs=bool(constants)
        and not misplaced
        and largest_of_magnitudes < _SHARE_BESIDE_SIGNS * largest,
    )


def _distance_of_integers(old: NDArray[Any], new: NDArray[Any]) -> Floats:
    """Exact where it is small, although float64 cannot tell large integers apart."""
    larger, smaller = np.maximum(old, new).astype(np.uint64), np.minimum(old, new).astype(np.uint64)
    return np.asarray(larger - smaller, np.float64)


def _sketches(name: str, old: Tensor, new: Tensor, limit: Limit) -> Drift:
    old, new = _sketched_like(old, new), _sketched_like(new, old)
    assert old.sketch
    assert new.sketch
    block = old.sketch.block
    drift = Drift(
        name,
        moved=not sketches.are_of_equal_bits(old.sketch, new.sketch),
        bound=limit.widest,
        finite=not new.sketch.special_count,
        sketch=True,
        smallest_visible=sketches.smallest_visible(limit.widest, old),
    )
    if not drift.moved:
        return drift
    if block != new.sketch.block:
        return replace(drift, passed=False, note="has other bits, in a sketch of another size")
    if note := _change_of_special_values(old.sketch, new.sketch, limit):
        index = old.index(new.sketch.special_first if new.sketch.special_count else old.sketch.special_first)
        return replace(drift, passed=False, note=f"{note}, from {list(index)}", index=index)

    # Samples, sums and extremes each move by no more than the elements do.
    before, after, gain = sketches.parts(old), sketches.parts(new), sketches.gain(old)
    storage_eps = float(np.finfo(old.raw.dtype).eps)
    sample_errors = np.abs(after.samples - before.samples)
    sum_errors = _beyond_rounding(before.sums, after.sums, storage_eps) / gain
    extreme_error = max(abs(new.sketch.low - old.sketch.low), abs(new.sketch.high - old.sketch.high))
    bad_samples = sample_errors > limit.bounds(np.abs(before.samples))
    bad_blocks = sum_errors > limit.widest
    if sum_errors.max() > sample_errors.max():
        offset = int(sum_errors.argmax()) * block
    else:
        offset = int(sketches.positions(old.size, block)[sample_errors.argmax()])
    drift = replace(drift, error=max(float(sample_errors.max()), float(sum_errors.max()), extreme_error))
    if (
        old.sketch.relative_from
        and old.sketch.relative_from == new.sketch.relative_from
        and not bad_blocks.any()
    ):
        log_errors = _beyond_rounding(before.relative_sums, after.relative_sums, storage_eps) / gain
        bad_blocks = log_errors > _bound_of_logs(limit, old.sketch.relative_from)
        if bad_blocks.any():
            offset = int(log_errors.argmax()) * block
            drift = replace(drift, note="has small values that moved by more than rtol allows")
    return replace(
        drift,
        passed=not (bad_samples.any() or bad_blocks.any() or extreme_error > limit.widest),
        share=max(float(bad_blocks.mean()), float(bad_samples.mean())),
        index=old.index(offset),
    )


def _sketched_like(tensor: Tensor, other: Tensor) -> Tensor:
    if tensor.sketch:
        return tensor
    assert other.sketch
    model = other.sketch
    return sketches.sketched(
        tensor, model.block, offset=model.relative_from, in_first_format=model.is_in_first_format
    )


def _change_of_special_values(old: Sketch, new: Sketch, limit: Limit) -> str:
    if old.special_sha256 != new.special_sha256:
        return f"had {old.special_count} NaN, infinite, huge or masked values, has {new.special_count}"
    if old.huge_sha256 and new.huge_sha256 and old.huge_sha256 != new.huge_sha256:
        return 'has other huge values (store="full" would let them move within tolerance)'
    for before, after in ((old.masks_from, new.masks_from), (old.masks_up_to, new.masks_up_to)):
        if (
            before
            and after
            and abs(after - before) > limit.absolute + (limit.relative + limit.per_scale) * before
        ):
            return f"had masks of the size {before:g}, has {after:g}"
    return ""


def _beyond_rounding(before: Floats, after: Floats, eps: float) -> Floats:
    """The errors of sums, less what storing them may have added."""
    return np.asarray(np.maximum(np.abs(after - before) - eps * np.maximum(np.abs(before), np.abs(after)), 0))


def _bound_of_logs(limit: Limit, offset: float) -> float:
    """How far the rough logarithm of `|x| + offset` can move while x keeps within the limit."""
    share = max(limit.relative, limit.absolute / offset)
    return 2 * share / (1 - share) if share < 1 else math.inf
