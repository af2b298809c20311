"""Telling logic, precision and rounding apart, from two runs of a key and their shadows."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from baselinekit.compare.dtypes import DTYPES
from baselinekit.compare.limits import limits
from baselinekit.compare.rule import compare, compare_tensors, first_divergence, layers_that_only_locate
from baselinekit.compare.tensors import Outputs
from baselinekit.model.comparison import Comparison, Drift, number
from baselinekit.model.shadows import OVERFLOWED, READ_OUT, Cause, JudgedBy, Precision, group_of
from baselinekit.model.tolerance import Terms, Tolerance, is_stated, tolerance_for

STEP = 2.0**-23
"""Shadows agree to within this share of their scale. They are stored in float32."""
LESS_PRECISE = 64
"""Harmless changes move a distance by up to 10 times, and a stray cast by hundreds."""
_NOISE_OF_A_ZERO = 2.0**-44
_FINEST_FIRST = ("float32", "float16", "bfloat16")
_CASTS = {"_to_copy", "copy", "clone"}
_EVERYWHERE = {
    "add",
    "sub",
    "rsub",
    "mul",
    "div",
    "neg",
    "cat",
    "stack",
    "where",
    "full",
    "fill",
    "scalar_tensor",
}
"""Any refactor moves the counts of these."""


class Side(NamedTuple):
    real: Outputs
    shadow: Outputs
    precision: Precision


def compare_shadows(old: Outputs, new: Outputs, real: Outputs) -> dict[str, Drift]:
    """`real` is the real run of the `old` shadow, whose noise gives a scale to an output that should be zero."""
    terms = Terms({"*": Tolerance(k=1)})
    allowed, real_limits = limits(old, terms), limits(real, Terms())
    for name in allowed.keys() & real_limits.keys():
        if not allowed[name].exact and not real_limits[name].upper_tiers:
            allowed[name] = replace(
                allowed[name], absolute=max(allowed[name].absolute, STEP * real_limits[name].scale)
            )
    return {
        name: compare_tensors(name, old.tensors.get(name), new.tensors.get(name), allowed.get(name))
        for name in sorted({*old.tensors, *new.tensors})
    }


def output_that_replay_misses(real: Outputs, replay: Outputs, precision: Precision) -> str:
    """Its name. Empty if the real run is where a run of the shadow's operations would be."""
    for drift in compare(replay, real, Terms()).tensors:
        one, other = real.tensors.get(drift.name), replay.tensors.get(drift.name)
        is_alike = one is not None and other is not None and one.dtype == other.dtype
        is_near = not drift.note and drift.relative_error <= LESS_PRECISE * _distance(precision, drift.name)
        is_integer = is_alike and one is not None and not DTYPES[one.dtype].constants
        if not (drift.passed or precision.has_flipped or (is_alike and is_near and not is_integer)):
            return drift.name
    return ""


def compare_with_shadows(old: Side, new: Side, terms: Terms) -> Comparison:
    by_rule = compare(old.real, new.real, terms)
    rows = {drift.name: drift for drift in by_rule.tensors}
    shadowed = rows.keys() & {*old.shadow.tensors, *new.shadow.tensors}
    ours = [
        drift
        for drift in by_rule.tensors
        if drift.name in shadowed
        and not is_stated(tolerance_for(drift.name, terms.tolerance), same_machine=terms.same_machine)
    ]
    judged = {drift.name for drift in ours}
    logic = _differences_of_logic(old, new, rows)
    layers = {name: replace(rows[name], passed=name not in logic) for name in new.real.layers}
    only_locating = layers_that_only_locate(old.real, new.real, rows | logic, terms).keys()
    ours = [drift for drift in ours if drift.name not in only_locating]
    judged -= only_locating
    logic = {name: drift for name, drift in logic.items() if name not in only_locating}
    for drift in ours:
        if drift.name in logic:
            rows[drift.name] = logic[drift.name] if drift.passed else drift
        elif _may_be_rounding(drift.name, old, new):
            rows[drift.name] = replace(drift, passed=True)
    loss_of_precision, showing = ("", set()) if judged & logic.keys() else _loss_of_precision(old, new, ours)
    rows |= {name: replace(rows[name], passed=False) for name in showing}

    failed = {name for name, drift in rows.items() if not drift.passed}
    deciding = failed or {name for name, drift in rows.items() if drift.moved}
    judged_by = JudgedBy.SHADOW if deciding & (judged | only_locating) or not deciding else JudgedBy.TOLERANCE
    hint = None
    if logic and not loss_of_precision:
        cause, headline = Cause.LOGIC, "the logic changed"
        hint = _what_rounding_cannot_explain(list(logic.values()))
    elif loss_of_precision or any(_has_other_dtype(name, old, new) for name in failed):
        cause, headline = Cause.PRECISION, f"same logic, but {loss_of_precision or 'other dtypes'}"
    elif failed & judged or failed - shadowed:
        return by_rule  # The real runs differ in a way of which the shadows know nothing.
    else:
        cause, headline = Cause.ROUNDING, "same logic, other rounding"
        if all(name in only_locating for name in deciding):
            headline = "same results, other layers"
    return Comparison(
        tuple(rows.values()),
        first_divergence=first_divergence(old.real, new.real, layers if logic else rows)
        or by_rule.first_divergence
        if failed
        else None,
        hint=hint,
        notes=by_rule.notes,
        cause=cause,
        judged_by=judged_by,
        headline=headline,
    )


def _differences_of_logic(old: Side, new: Side, by_rule: Mapping[str, Drift]) -> dict[str, Drift]:
    scales = [limit.scale for limit in limits(old.shadow, Terms()).values() if not limit.exact]
    noise = _NOISE_OF_A_ZERO * max([1.0, *scales])
    return {
        name: drift
        for name, drift in compare_shadows(old.shadow, new.shadow, old.real).items()
        if name in by_rule
        and not drift.passed
        and (by_rule[name].moved or drift.note or drift.error >= noise)
    }


def _what_rounding_cannot_explain(logic: list[Drift]) -> str:
    worst = Comparison(tuple(logic)).worst()
    shown = next((drift for drift in worst if drift.name != "loss"), worst[0])
    what = shown.in_public().note or f"is off by {number(shown.error)}"
    return f"In float64, {shown.name} {what}, which rounding cannot explain."


def _has_other_dtype(name: str, old: Side, new: Side) -> bool:
    before, after = old.real.tensors.get(name), new.real.tensors.get(name)
    return before is not None and after is not None and before.dtype != after.dtype


def _may_be_rounding(name: str, old: Side, new: Side) -> bool:
    before, after = old.real.tensors.get(name), new.real.tensors.get(name)
    if before is None or after is None or before.dtype != after.dtype:
        return False
    has_flipped = old.precision.has_flipped or new.precision.has_flipped
    return has_flipped or (before.shape == after.shape and DTYPES[before.dtype].constants is not None)


def _distance(precision: Precision, name: str) -> float:
    return precision.distances.get(group_of(name), precision.distances.get(READ_OUT, STEP))


def _loss_of_precision(old: Side, new: Side, by_rule: list[Drift]) -> tuple[str, set[str]]:
    """In words, and the outputs that show it."""
    beyond_rule = [drift for drift in by_rule if not drift.passed]
    factors = dict(_changed_distances(old, new, by_rule))
    narrowed = _narrowed(old.precision, new.precision)
    widened = _narrowed(new.precision, old.precision) if beyond_rule else None
    showing = set(factors)
    if narrowed or widened:
        showing |= {drift.name for drift in by_rule if drift.moved}
    if not showing:
        return "", set()
    factor = max(factors.values(), key=lambda each: abs(math.log(each)), default=1.0)
    if any(_distance(new.precision, name) >= OVERFLOWED for name in factors):
        words = "it overflows now"
    elif factor != 1:
        words = f"{float(f'{max(factor, 1 / factor):.2g}'):,.0f}x {'less' if factor > 1 else 'more'} precise"
    else:
        words = "less precise" if narrowed else "more precise"
    if narrowed:
        dtype, kinds = narrowed
        words += f": {_who_runs(kinds, dtype, new.precision)} now runs in {dtype}"
    elif widened:
        dtype, kinds = widened
        words += f": {kinds[0]} no longer runs in {dtype}"
    return words, showing


def _changed_distances(old: Side, new: Side, by_rule: list[Drift]) -> Iterator[tuple[str, float]]:
    coarsest = next(
        (dtype for dtype in reversed(_FINEST_FIRST) if dtype in old.precision.elements), "float32"
    )
    constants = DTYPES[coarsest].constants
    assert constants
    # Where rounding is hardly amplified, a failure by the rule is a surprise, and a smaller factor confirms it.
    close_factor = math.sqrt(constants.k_outputs)
    # An output can be exact and still move, because what chose it is no longer precise.
    of_decisions = _distance(new.precision, READ_OUT) / _distance(old.precision, READ_OUT)
    for drift in by_rule:
        before, after = _distance(old.precision, drift.name), _distance(new.precision, drift.name)
        if not drift.passed:
            limit = close_factor if min(before, after) <= close_factor * constants.eps else LESS_PRECISE
            if not 1 / limit <= after / before <= limit:
                yield drift.name, after / before
            elif new.precision.has_flipped and of_decisions > LESS_PRECISE:
                yield drift.name, of_decisions
        elif (
            drift.moved and group_of(drift.name) in old.precision.distances and after > LESS_PRECISE * before
        ):
            yield drift.name, after / before


def _narrowed(old: Precision, new: Precision) -> tuple[str, list[str]] | None:
    """A dtype of 16 bits, and the kinds of operation that have moved to it from a finer one."""
    for position, dtype in enumerate(_FINEST_FIRST[1:], 1):
        now = new.elements.get(dtype, {})
        finer = _FINEST_FIRST[:position]
        if (
            now
            and dtype not in old.elements
            and (not old.elements or any(each in old.elements for each in finer))
        ):
            return dtype, sorted(now, key=lambda kind: kind in _CASTS)
        kinds = []
        for kind in sorted(now.keys() - _CASTS):
            gained = now[kind] - old.elements.get(dtype, {}).get(kind, 0)
            lost = _elements(old, finer, kind) - _elements(new, finer, kind)
            if gained > 0 and lost > 0 and (kind not in _EVERYWHERE or gained == lost):
                kinds.append(kind)
        if kinds:
            return dtype, kinds
    return None


def _elements(precision: Precision, dtypes: tuple[str, ...], kind: str) -> int:
    counts: list[Mapping[str, int]] = [precision.elements.get(dtype, {}) for dtype in dtypes]
    return sum(each.get(kind, 0) for each in counts)


def _who_runs(kinds: list[str], dtype: str, precision: Precision) -> str:
    functions = Counter(name for kind in kinds for name in precision.functions.get(f"{dtype} {kind}", ()))
    return f"`{functions.most_common(1)[0][0]}`" if functions else kinds[0]
