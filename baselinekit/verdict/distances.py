"""How far an output lies from its shadow."""

import math

import numpy as np

from baselinekit.verdict import sketches
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.tensors import HUGE, Floats, Tensor
from baselinekit.verdict.tiers import tiers_of


def half_step(dtype: str) -> float:
    """The largest relative error of one rounding."""
    constants = DTYPES[dtype].constants
    return constants.eps / 2 if constants else 0.0


def error_of(real: Tensor, shadow: Tensor) -> float | None:
    """The largest, leaving masks out. It is infinite if they are not alike, and None if sketches hide it."""
    if not DTYPES[real.dtype].constants:
        return math.inf if differing_elements(real, shadow, 0) else 0.0
    if real.size != shadow.size:
        return math.inf
    if real.sketch and shadow.sketch and real.sketch.block == shadow.sketch.block:
        return _largest(sketches.parts(real).samples, sketches.parts(shadow).samples, HUGE)
    if real.sketch or shadow.sketch:
        return None
    _, *upper_tiers = tiers_of(shadow)
    masks_from = upper_tiers[0].start if upper_tiers else HUGE
    pairs = zip(real.chunks(), shadow.chunks(), strict=True)
    return max((_largest(rounded, exact, masks_from) for (_, rounded), (_, exact) in pairs), default=0.0)


def typical_error(real: Tensor, shadow: Tensor) -> float | None:
    """The root mean square, leaving masks out. None if they are not alike, or if sketches hide it."""
    if real.size != shadow.size:
        return None
    if real.sketch and shadow.sketch and real.sketch.block == shadow.sketch.block:
        pairs = [(sketches.parts(real).samples, sketches.parts(shadow).samples)]
    elif real.sketch or shadow.sketch:
        return None
    else:
        pairs = [(one, other) for (_, one), (_, other) in zip(real.chunks(), shadow.chunks(), strict=True)]
    with np.errstate(invalid="ignore"):
        errors = [(rounded - exact)[np.abs(exact) < HUGE] for rounded, exact in pairs]
    count = sum(each.size for each in errors)
    return math.sqrt(sum(float(np.square(each).sum()) for each in errors) / count) if count else None


def _largest(rounded: Floats, exact: Floats, masks_from: float) -> float:
    with np.errstate(invalid="ignore"):
        errors = np.abs(rounded - exact)[np.abs(exact) < masks_from]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))


def differing_elements(real: Tensor, shadow: Tensor, beyond: float) -> int:
    """How many lie further than `beyond` from the shadow. All may, if that cannot be told."""
    if real.sketch and shadow.sketch and sketches.are_of_equal_bits(real.sketch, shadow.sketch):
        return 0
    if real.sketch or shadow.sketch or real.size != shadow.size:
        return max(real.size, shadow.size)
    if not DTYPES[real.dtype].constants:
        return int(np.count_nonzero(real.raw != shadow.raw))
    with np.errstate(invalid="ignore"):
        pairs = zip(real.chunks(), shadow.chunks(), strict=True)
        return sum(int(np.count_nonzero(np.abs(one - other) > beyond)) for (_, one), (_, other) in pairs)
