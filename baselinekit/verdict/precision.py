"""Whether rounding explains how an output has moved, given that its shadow has not.

Two errors are known of each run. Its *real error* is the distance from its shadow. Its *rounding error* is what that
would be if every choice, such as an `argmax` or the side of a ReLU, were float64's.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from baselinekit.model.comparison import Drift
from baselinekit.model.names_of_outputs import is_gradient
from baselinekit.model.shadows import INTEGER_CASTS, Cause, Precision
from baselinekit.verdict import choices, kernels
from baselinekit.verdict.distances import differing_elements, error_of, half_step, typical_error
from baselinekit.verdict.dtypes import DTYPES, constants_for
from baselinekit.verdict.narrowing import FINEST_FIRST, narrowing
from baselinekit.verdict.tensors import Outputs
from baselinekit.verdict.tiers import tiers_of

LESS_PRECISE = 64
"""Harmless changes move an error by up to 10 times, and a stray cast by hundreds."""
FEW_ELEMENTS = 16
"""The error of fewer than these can be small by luck."""
NOISE_OF_A_ZERO = 2.0**-44
"""What a few hundred roundings of float64 leave of numbers that cancel, as a share of them."""
_BEYOND_ROUNDING = 4
"""A real error of this many rounding errors comes from something else, such as a flipped choice."""
_USELESS = 0.5
"""A shadow vouches for nothing once the rounding error is this share of the values."""
_ZERO = 2.0**-20
"""A shadow that is this small beside the error is zero, and the real values are only noise."""
_FLOAT64_NOISE = 2.0**-32
_MANY_ELEMENTS = 64
"""The typical error of this many is well below their largest, unless it is a bias."""


@dataclass(frozen=True)
class ShadowedRun:
    """One run of a key, with its shadow."""

    real: Outputs
    shadow: Outputs
    precision: Precision

    @cached_property
    def _own_scales(self) -> dict[str, float]:
        floats = {name: each for name, each in self.shadow.tensors.items() if DTYPES[each.dtype].constants}
        return {name: tiers_of(tensor)[0].scale for name, tensor in floats.items()}

    @cached_property
    def _largest_gradient(self) -> float:
        return max((scale for name, scale in self._own_scales.items() if is_gradient(name)), default=0.0)

    def scale(self, name: str) -> float:
        """A gradient that should be zero has the noise of the largest."""
        return self._largest_gradient if is_gradient(name) else self._own_scales.get(name, 0.0)

    @property
    def scale_of_a_zero(self) -> float:
        """An output that is zero does not tell what has cancelled in it."""
        return max([1.0, *self._own_scales.values()])

    def is_exactly_zero(self, name: str) -> bool:
        is_noise = self.scale(name) <= NOISE_OF_A_ZERO * self.scale_of_a_zero
        return is_noise and self.real.tensors[name].extremes() == (0, 0, 0)

    @property
    def coarsest_dtype(self) -> str:
        return next((each for each in reversed(FINEST_FIRST) if each in self.precision.elements), "float32")

    @property
    def has_flips(self) -> bool:
        return any(each.flipped for kind, each in self.precision.choices.items() if kind != INTEGER_CASTS)

    def may_follow_flips(self, name: str) -> bool:
        return name not in self.precision.clear_of_flips

    def is_mostly_rounding(self, name: str) -> bool:
        """Unlike a zero, whose shadow says just what it should be."""
        error = self.rounding_error(name)
        return bool(error and _ZERO * error < self.scale(name) <= error / _USELESS)

    def real_error(self, name: str) -> float | None:
        return error_of(self.real.tensors[name], self.shadow.tensors[name])

    def least_error(self, name: str) -> float:
        """That of one rounding. Anything smaller is luck."""
        tensor = self.real.tensors[name]
        step = half_step(tensor.dtype)
        if tensor.size < FEW_ELEMENTS or tensor.dtype == "float64":
            step = max(step, half_step(self.coarsest_dtype))
        return step * self.scale(name)

    def rounding_error(self, name: str) -> float | None:
        """None if flipped choices or sketches hide it, as they may for a Python number."""
        errors, least = self.precision.errors, self.least_error(name)
        if errors and name in errors:
            return max(errors[name], least)
        real = self.real_error(name)
        return None if real is None or self.has_flips else max(real, least)


class Judgement(NamedTuple):
    cause: Cause | None
    """None if the shadows cannot vouch for the output, so that the rule decides."""
    factor: float = 1.0
    """How many times the error has grown."""
    words: str = ""


_ROUNDING, _NO_EVIDENCE = Judgement(Cause.ROUNDING), Judgement(None)


class PrecisionJudge:
    def __init__(self, old: ShadowedRun, new: ShadowedRun) -> None:
        self._old, self._new = old, new

    def judge(self, drift: Drift) -> Judgement:
        """`drift` is the rule's finding for an output whose logic is the same."""
        before, after = self._old.real.tensors.get(drift.name), self._new.real.tensors.get(drift.name)
        if not drift.moved:
            return _ROUNDING
        has_shadows = drift.name in self._old.shadow.tensors and drift.name in self._new.shadow.tensors
        if before is None or after is None or not has_shadows:
            return _NO_EVIDENCE
        if before.dtype != after.dtype:
            return Judgement(Cause.PRECISION, words="other dtypes")
        if DTYPES[before.dtype].constants and before.shape == after.shape:
            return self._judge_floats(drift)
        if self._new.real_error(drift.name) == 0:  # It was the baseline that a flipped choice had moved.
            return _ROUNDING if self._old.precision.has_flipped else _NO_EVIDENCE
        if self._new.precision.is_of_eager_code:
            return _ROUNDING if self._flips_as_before(drift.name, 0.0) else _NO_EVIDENCE
        may_have_flipped = self._new.precision.has_flipped and self._new.may_follow_flips(drift.name)
        return self._finding_of_flips if may_have_flipped else _NO_EVIDENCE

    def _judge_floats(self, drift: Drift) -> Judgement:
        name, old, new = drift.name, self._old, self._new
        if self._has_lost_float64(drift):
            return Judgement(
                Cause.PRECISION, words="less precise: float64 values now pass through a coarser float"
            )
        if old.is_exactly_zero(
            name
        ):  # That was luck, so the rule's bound stands for the error that it might have had.
            constants = constants_for(new.real.tensors[name].dtype, new.coarsest_dtype)
            assert constants
            if drift.error <= constants.k_outputs * constants.eps * old.scale_of_a_zero and not drift.note:
                return _ROUNDING
        rounding_before, rounding_now = old.rounding_error(name), new.rounding_error(name)
        real_before = max(old.real_error(name) or 0.0, rounding_before or old.least_error(name))
        growth = _ratio(rounding_now or 0.0, real_before if rounding_before is None else rounding_before)
        limit = self._limit(drift, rounding_before, rounding_now)
        is_measured = name in (new.precision.errors or {})
        if growth > limit and (is_measured or not drift.passed):
            return Judgement(Cause.PRECISION, growth)
        has_many = new.real.tensors[name].size >= FEW_ELEMENTS
        if not drift.passed and has_many and rounding_before and rounding_now and growth < 1 / limit:
            return Judgement(Cause.PRECISION, growth)
        if old.is_mostly_rounding(
            name
        ):  # Its real values never meant anything, so its shadow alone judges it.
            return _ROUNDING
        if new.is_mostly_rounding(name):
            return _NO_EVIDENCE

        real_now = new.real_error(name)
        if real_now is None:  # It is at least this far off, unless it was the baseline that a flip had moved.
            real_now = 0.0 if old.has_flips and not new.has_flips else drift.error - real_before
        if new.precision.is_of_eager_code:
            return self._judge_compiled(name, real_now, real_before)
        if real_now <= _BEYOND_ROUNDING * (
            real_before if drift.passed else rounding_now or new.least_error(name)
        ):
            return _ROUNDING
        if new.has_flips and new.may_follow_flips(name):
            return self._finding_of_flips
        # Python has decided something, or rounded it, where the shadow could not see.
        growth = _ratio(real_now, real_before)
        return Judgement(Cause.PRECISION, growth) if growth > limit and not drift.passed else _NO_EVIDENCE

    def _judge_compiled(self, name: str, real_now: float, real_before: float) -> Judgement:
        """The replay's errors and flips are those of eager code. A fault in the compiled code shows in neither."""
        old, new = self._old, self._new
        rounding = max(new.rounding_error(name) or new.least_error(name), old.rounding_error(name) or 0.0)
        allowed = kernels.allowed_growth(new.coarsest_dtype) * rounding
        has_many = new.real.tensors[name].size >= _MANY_ELEMENTS
        typical_before, typical_now = (
            typical_error(side.real.tensors[name], side.shadow.tensors[name]) or 0.0 for side in (old, new)
        )
        is_biased = has_many and typical_now > max(2 * typical_before, allowed / 6)
        if real_now <= allowed and not is_biased:
            return _ROUNDING
        if (
            real_now <= _BEYOND_ROUNDING * real_before
            and not is_biased
            and self._flips_as_before(name, allowed)
        ):
            return _ROUNDING
        if new.precision.has_flipped or new.precision.choices.keys() - {INTEGER_CASTS}:
            return self._finding_of_flips if self._finding_of_flips.cause is Cause.PRECISION else _NO_EVIDENCE
        if not has_many and real_now <= LESS_PRECISE * rounding:
            return _NO_EVIDENCE
        words = "less precise: the compiled code is further from its shadow than eager code is"
        return Judgement(Cause.PRECISION, _ratio(real_now, real_before), words)

    def _flips_as_before(self, name: str, rounding: float) -> bool:
        """Whether about as few elements are beyond `rounding` as flipped choices moved in the baseline."""
        before, now = (
            differing_elements(side.real.tensors[name], side.shadow.tensors[name], rounding)
            for side in (self._old, self._new)
        )
        return before > 0 and now <= min(choices.as_rare_as(before), self._new.real.tensors[name].size // 2)

    def _limit(self, drift: Drift, before: float | None, now: float | None) -> float:
        """Where rounding is hardly amplified, a failure by the rule is a surprise, and a smaller factor confirms it."""
        constants = DTYPES[self._old.coarsest_dtype].constants
        assert constants
        close_factor = math.sqrt(constants.k_outputs)
        finest = min(before or math.inf, now or math.inf)
        is_hardly_amplified = finest <= close_factor * constants.eps * self._old.scale(drift.name)
        return close_factor if is_hardly_amplified and not drift.passed else LESS_PRECISE

    def _has_lost_float64(self, drift: Drift) -> bool:
        """The noise of float32 inputs hides that from the errors."""
        before = self._old.real.tensors[drift.name]
        if before.dtype != "float64" or before.fits_float32() or drift.relative_error < _FLOAT64_NOISE:
            return False
        return self._new.precision.casts_from_float64 > self._old.precision.casts_from_float64

    @cached_property
    def _finding_of_flips(self) -> Judgement:
        """The same for every output that flipped choices have moved."""
        old, new = self._old.precision, self._new.precision
        words = choices.unexplained_flips(old, new)
        if words:
            return Judgement(Cause.PRECISION, words=f"less precise: {words}")
        growth = choices.read_out_growth(old, new)
        return Judgement(Cause.PRECISION, growth) if growth > LESS_PRECISE else _ROUNDING

    def change_of_dtypes(self, *, fails_the_rule: bool) -> str:
        """What the key as a whole now computes more coarsely, or if it fails the rule, more finely."""
        old, new = self._old.precision, self._new.precision
        if found := narrowing(old, new):
            return f"less precise: {found.who_runs_them(new)} now runs in {found.dtype}"
        are_worse = any(
            error > 2 * (old.errors or {}).get(name, 0.0) for name, error in (new.errors or {}).items()
        )
        if words := kernels.less_precise_kernel(old, new, outputs_are_worse=are_worse):
            return f"less precise: {words}"
        if words := choices.lost_integers(old, new):
            return f"less precise: {words}"
        if fails_the_rule and (found := narrowing(new, old)):
            return f"more precise: {found.kinds[0]} no longer runs in {found.dtype}"
        return ""


def _ratio(now: float, before: float) -> float:
    if now == before:
        return 1.0
    return now / before if before else math.inf


def describe(findings: list[Judgement], change_of_dtypes: str, *, overflows: bool) -> str:
    """Such as `73,000x less precise: rms_norm now runs in bfloat16`."""
    if overflows:
        return "it overflows now"
    factors = [each.factor for each in findings if 0 < each.factor < math.inf and each.factor != 1]
    factor = max(factors, key=lambda each: abs(math.log(each)), default=1.0)
    words = change_of_dtypes or next((each.words for each in findings if each.words), "")
    if factor == 1:
        return words or "less precise"
    size = f"{float(f'{max(factor, 1 / factor):.2g}'):,.0f}x {'less' if factor > 1 else 'more'} precise"
    how = words.partition(": ")[2]
    return f"{size}: {how}" if how else size
