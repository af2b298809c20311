"""The comparison rule: `max|new - ref| <= k * eps * scale`, for each tensor."""

import math
import reprlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baselinekit.compare import hints, sketches
from baselinekit.compare.dtypes import DTYPES, constants_for
from baselinekit.compare.tensors import Floats, Outputs, Tensor, is_gradient, kinds
from baselinekit.model.comparison import Comparison, Drift
from baselinekit.model.tolerance import Tolerance, Tolerances, tolerance_for


@dataclass(frozen=True)
class Limit:
    """An element may move by `absolute + relative * |baseline|`."""

    absolute: float
    relative: float
    scale: float
    exact: bool

    @property
    def widest(self) -> float:
        return self.absolute + self.relative * self.scale


def limits(baseline: Outputs, table: Tolerances, *, same_machine: bool) -> dict[str, Limit]:
    scales = {name: tensor.scale() for name, tensor in baseline.tensors.items()}
    floats = {name for name, tensor in baseline.tensors.items() if DTYPES[tensor.dtype].constants}
    steepest = max((scales[name] for name in floats if is_gradient(name)), default=0.0)

    def limit(name: str, rule: Tolerance) -> Limit:
        constants, scale = constants_for(baseline.tensors[name].dtype, baseline.precision), scales[name]
        if rule.exact and same_machine:
            return Limit(0.0, 0.0, scale, exact=True)
        if constants is None:
            return _limit_of_integers(baseline.tensors[name], rule, scale)
        if rule.is_elementwise:
            return Limit(rule.atol or 0.0, rule.rtol or 0.0, scale, exact=False)
        k, floor = (constants.k_gradients, constants.floor) if is_gradient(name) else (constants.k_outputs, 0)
        unit = constants.eps * max(scale, floor * steepest)
        return Limit((k if rule.k is None else rule.k) * unit, 0.0, scale, exact=False)

    return {name: limit(name, tolerance_for(name, table)) for name in baseline.tensors}


def _limit_of_integers(tensor: Tensor, rule: Tolerance, scale: float) -> Limit:
    """`rtol` does not apply: one that is meant for a fixture's floats would let its token ids move."""
    steps = math.floor(rule.atol or 0) if "int" in tensor.dtype else 0
    if tensor.sketch and scale >= 2**53:  # A sketch's float64 cannot tell such integers apart.
        steps = 0
    return Limit(float(steps), 0.0, scale, exact=steps == 0)


def compare(baseline: Outputs, new: Outputs, table: Tolerances, *, same_machine: bool = True) -> Comparison:
    allowed = limits(baseline, table, same_machine=same_machine)
    drifts = {}
    for name in sorted({*baseline.tensors, *new.tensors}):
        drift = _compare(name, baseline.tensors.get(name), new.tensors.get(name), allowed.get(name))
        if tolerance_for(name, table).report_only:
            drift = replace(drift, passed=True, report_only=True)
        drifts[name] = drift
    rows = list(drifts.values())
    if baseline.precision != new.precision:
        note = f"was {baseline.precision}, is {new.precision}"
        rows.append(Drift("(compute dtype)", passed=False, moved=True, note=note))
    layers = (name for name in (*new.layers, *baseline.layers) if not drifts[name].passed)
    notes = []
    if not same_machine and any(rule.exact for rule in table.values()):
        notes.append("exact=True was not applied, because this is not the recorded environment")
    return Comparison(
        tuple(rows),
        first_divergence=next((name.removeprefix("layers.").partition(":")[0] for name in layers), None),
        hint=hints.hint(baseline, rows, same_machine=same_machine),
        notes=tuple(notes),
    )


def _compare(name: str, old: Tensor | None, new: Tensor | None, limit: Limit | None) -> Drift:
    def other(note: str) -> Drift:
        return Drift(name, passed=False, moved=True, note=note)

    if old is None or limit is None:
        return other("is added")
    if new is None:
        return other("is missing")
    if old.describe() != new.describe():
        return other(f"was {old.describe()}, is {new.describe()}")
    if old.dtype == "string":
        same = np.array_equal(old.raw, new.raw)
        return Drift(name) if same else other(f"was {reprlib.repr(old.text)}, is {reprlib.repr(new.text)}")
    with np.errstate(all="ignore"):
        drift = (_sketches if old.sketch or new.sketch else _elements)(name, old, new, limit)
    if limit.exact and drift.moved:
        drift = replace(drift, passed=False, note=drift.note or ("" if drift.error else "has other bits"))
    return replace(drift, relative_error=drift.error / limit.scale if limit.scale else 0.0)


def _elements(name: str, old: Tensor, new: Tensor, limit: Limit) -> Drift:
    if np.array_equal(old.raw.view("u1"), new.raw.view("u1")):
        return Drift(
            name, bound=limit.widest, finite=all(np.isfinite(part).all() for _, part in new.chunks())
        )
    constants = DTYPES[old.dtype].constants
    worst, excess = Drift(name), -math.inf
    outside, misplaced, largest, ulps, finite = 0, [], 0.0, 0.0, True
    for (start, before), (_, after) in zip(old.chunks(), new.chunks(), strict=True):
        old_kinds, new_kinds = kinds(before), kinds(after)
        ordinary = (old_kinds == 0) & (new_kinds == 0)
        error = np.where(ordinary, np.abs(after - before), 0.0)
        if constants is None:
            part = slice(start, start + before.size)
            error = _distance_of_integers(old.raw[part], new.raw[part])
        size = np.where(ordinary, np.abs(before), 0.0)
        bound = limit.absolute + limit.relative * size
        wrong = old_kinds != new_kinds
        if wrong.any():
            at = int(wrong.argmax())
            misplaced.append(f"was {before[at]:g}, is {after[at]:g} at {list(old.index(start + at))}")
        outside += int(np.count_nonzero(wrong | (error > bound)))
        finite = finite and bool(np.isfinite(after).all())
        largest = max(largest, float(error.max()))
        over = np.where(error > 0, error - bound, -np.inf)
        if over[at := int(over.argmax())] > excess:
            excess = over[at]
            magnitude = max(size[at], abs(after[at]))
            step = constants.eps * 2.0 ** (math.frexp(magnitude)[1] - 1) if constants else 1.0
            ulps = float(error[at] / step)
            worst = Drift(
                name,
                error=float(error[at]),
                bound=float(bound[at]),
                index=old.index(start + at),
                before=float(before[at]),
                after=float(after[at]),
            )
    return replace(
        worst,
        passed=not outside,
        moved=True,
        note=misplaced[0] if misplaced else "",
        error=worst.error if outside else largest,
        ulps=ulps,
        share=outside / old.size,
        finite=finite,
    )


def _distance_of_integers(old: NDArray[Any], new: NDArray[Any]) -> Floats:
    """Exact where it is small, although float64 cannot tell large integers apart."""
    larger, smaller = np.maximum(old, new).astype(np.uint64), np.minimum(old, new).astype(np.uint64)
    return np.asarray(larger - smaller, np.float64)


def _sketches(name: str, old: Tensor, new: Tensor, limit: Limit) -> Drift:
    block = max(tensor.sketch.block for tensor in (old, new) if tensor.sketch)
    old, new = (tensor if tensor.sketch else sketches.sketched(tensor, block) for tensor in (old, new))
    assert old.sketch
    assert new.sketch
    gain = sketches.gain(block)
    drift = Drift(
        name,
        moved=old.sketch.sha256 != new.sketch.sha256,
        bound=limit.widest,
        finite=not new.sketch.special_count,
        sketch=True,
        smallest_visible=sketches.smallest_visible(limit.widest, block),
    )
    if not drift.moved:
        return drift
    if old.sketch.block != new.sketch.block:
        return replace(drift, passed=False, note="has other bits, in a sketch of another size")
    if old.sketch.special_sha256 != new.sketch.special_sha256:
        first = new.sketch.special_first if new.sketch.special_count else old.sketch.special_first
        counts = (
            f"had {old.sketch.special_count} NaN, infinite or huge values, has {new.sketch.special_count}"
        )
        return replace(
            drift, passed=False, note=f"{counts}, from {list(old.index(first))}", index=old.index(first)
        )

    # Each row is a statistic that moves by no more than the elements do: samples, sums, the two extremes.
    at = sketches.positions(old.size, block)
    before, after = old.raw.astype(np.float64), new.raw.astype(np.float64)
    rounding = np.finfo(old.raw.dtype).eps * np.maximum(np.abs(before), np.abs(after))[at.size :]
    sampled = np.abs(after - before)[: at.size]
    summed = np.maximum(np.abs(after - before)[at.size :] - rounding, 0)
    extreme = max(abs(new.sketch.low - old.sketch.low), abs(new.sketch.high - old.sketch.high))
    bad_samples = sampled > limit.absolute + limit.relative * np.abs(before[: at.size])
    bad_sums = summed > limit.widest * gain
    from_sums = float(summed.max()) / gain
    offset = int(summed.argmax()) * block if from_sums > sampled.max() else int(at[sampled.argmax()])
    return replace(
        drift,
        passed=not (bad_samples.any() or bad_sums.any() or extreme > limit.widest),
        error=max(float(sampled.max()), from_sums, extreme),
        share=max(float(bad_sums.mean()), float(bad_samples.mean())),
        index=old.index(offset),
    )
