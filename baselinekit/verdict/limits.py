"""How far each output may move: `k * eps * scale`, unless the fixture states otherwise."""

import math
from dataclasses import dataclass

import numpy as np

from baselinekit.model.names_of_outputs import is_gradient
from baselinekit.model.tolerance import Terms, Tolerance, tolerance_for
from baselinekit.verdict.dtypes import DTYPES, INFERRED_FLOAT64, Constants, constants_for
from baselinekit.verdict.tensors import Floats, Outputs, Tensor
from baselinekit.verdict.tiers import Tier, tiers_of

_OF_16_BITS = (DTYPES["float16"].constants, DTYPES["bfloat16"].constants)


@dataclass(frozen=True)
class Limit:
    """An element may move by `absolute + relative * |baseline|`."""

    absolute: float
    relative: float
    scale: float
    exact: bool = False
    upper_tiers: tuple[Tier, ...] = ()
    """Masks and other outsized values. Each tier has its own scale in place of `scale`."""
    per_scale: float = 0.0
    """`k * eps`, for those."""

    @property
    def widest(self) -> float:
        return self.absolute + self.relative * self.scale

    def bounds(self, magnitudes: Floats) -> Floats:
        bounds = self.absolute + self.relative * magnitudes
        for tier in self.upper_tiers:
            bounds[magnitudes >= tier.start] = self.per_scale * tier.scale
        return np.asarray(bounds)

    def scale_at(self, magnitude: float) -> float:
        return max([self.scale, *(tier.scale for tier in self.upper_tiers if magnitude >= tier.start)])


def limits(baseline: Outputs, terms: Terms) -> dict[str, Limit]:
    tiers = {name: _tiers(tensor, terms) for name, tensor in baseline.tensors.items()}
    gradients = [
        name
        for name, tensor in baseline.tensors.items()
        if is_gradient(name) and DTYPES[tensor.dtype].constants
    ]
    largest_gradient = max((tiers[name][0].scale for name in gradients), default=0.0)

    def limit(name: str, tensor: Tensor, rule: Tolerance) -> Limit:
        ordinary, *upper_tiers = tiers[name]
        constants, scale = _constants(tensor, baseline.precision, rule, terms), ordinary.scale
        if rule.exact and terms.same_machine:
            return Limit(0.0, 0.0, scale, exact=True)
        if constants is None:
            return _limit_of_integers(tensor, rule, scale)
        if rule.is_elementwise:
            return Limit(rule.atol or 0.0, rule.rtol or 0.0, scale)
        k, floor = (constants.k_gradients, constants.floor) if is_gradient(name) else (constants.k_outputs, 0)
        if terms.repeats_exactly and constants in _OF_16_BITS:  # The rest of the bound is for other machines.
            k = 1
        per_scale = (k if rule.k is None else rule.k) * constants.eps
        absolute = per_scale * max(scale, floor * largest_gradient)
        return Limit(absolute, 0.0, scale, upper_tiers=tuple(upper_tiers), per_scale=per_scale)

    return {
        name: limit(name, tensor, tolerance_for(name, terms.tolerance))
        for name, tensor in baseline.tensors.items()
    }


def _tiers(tensor: Tensor, terms: Terms) -> list[Tier]:
    if DTYPES[tensor.dtype].constants is None:
        return [Tier(0.0, tensor.scale())]
    return tiers_of(tensor)


def _constants(tensor: Tensor, precision: str, rule: Tolerance, terms: Terms) -> Constants | None:
    # A stated `k` was chosen for float32's eps.
    if (
        terms.in_float64
        and precision == "float32"
        and tensor.dtype == "float64"
        and rule.k is None
        and not tensor.fits_float32()
    ):
        return INFERRED_FLOAT64
    return constants_for(tensor.dtype, precision)


def _limit_of_integers(tensor: Tensor, rule: Tolerance, scale: float) -> Limit:
    """`rtol` does not apply: one that is meant for a fixture's floats would let its token ids move."""
    steps = math.floor(rule.atol or 0) if "int" in tensor.dtype else 0
    if tensor.sketch and scale >= 2**53:  # A sketch's float64 cannot tell such integers apart.
        steps = 0
    return Limit(float(steps), 0.0, scale, exact=steps == 0)
