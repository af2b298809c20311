"""Telling masks and other outsized values from the rest of a tensor, so that they do not widen its bound."""

import math
from typing import NamedTuple

import numpy as np

from baselinekit.verdict.tensors import HUGE, Tensor

SMALLEST_MASK = 9_900.0
"""Just under 1e4, since a score may have been added to it."""
GAP = 1000
_NEVER_AN_ORDINARY_PEAK = 1e8
_FLOAT16_MAX = 65504.0
_EXPONENTS = range(-1074, 1026)


class Tier(NamedTuple):
    """The values from one magnitude up to the next tier's."""

    start: float
    scale: float
    """Their largest magnitude."""


class _Band(NamedTuple):
    """The values that share a binary exponent."""

    least: float
    most: float
    has_positive: bool


def tiers_of(tensor: Tensor) -> list[Tier]:
    """From the smallest up. The first starts at 0. Most tensors have no other."""
    low, high, special = tensor.extremes()
    if tensor.sketch or (max(high, -low) < SMALLEST_MASK and not special):
        return [Tier(0.0, max(high, -low))]
    bands = _bands(tensor)
    tiers = [Tier(0.0, 0.0)]
    for position, band in enumerate(bands):
        below = tiers[-1].scale
        stands_apart = below > 0 and band.least >= GAP * below and _look_like_masks(bands[position:])
        is_additive_mask = (
            below == 0 and band is bands[-1] and _look_like_masks([band]) and band.least == band.most
        )
        if stands_apart or is_additive_mask or band.least >= HUGE > below:
            tiers.append(Tier(band.least, band.most))
        else:
            tiers[-1] = Tier(tiers[-1].start, band.most)
    return tiers


def _look_like_masks(bands: list[_Band]) -> bool:
    """Not the peaks of a spectrum or a Gram matrix, beside which the rest is only their rounding error."""
    lowest = bands[0]
    if lowest.least < SMALLEST_MASK:
        return False
    is_round = lowest.least == lowest.most and (
        lowest.most == _FLOAT16_MAX or math.log10(lowest.most).is_integer()
    )
    are_negative = not any(band.has_positive for band in bands if band.least < HUGE)
    return is_round or are_negative or lowest.least >= _NEVER_AN_ORDINARY_PEAK


def _bands(tensor: Tensor) -> list[_Band]:
    size = len(_EXPONENTS) + 1
    least, most, has_positive = np.full(size, np.inf), np.zeros(size), np.zeros(size, bool)
    for _, values in tensor.chunks():
        values = values[np.isfinite(values) & (values != 0)]
        magnitudes = np.abs(values)
        # One more for huge values, so that no band holds both kinds.
        index = np.frexp(magnitudes)[1] - _EXPONENTS.start + (magnitudes >= HUGE)
        np.minimum.at(least, index, magnitudes)
        np.maximum.at(most, index, magnitudes)
        has_positive[index[values > 0]] = True
    return [_Band(float(least[at]), float(most[at]), bool(has_positive[at])) for at in np.flatnonzero(most)]
