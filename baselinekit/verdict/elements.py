"""Holding two shadows together element by element, each by what float64's rounding can do to it.

That is a fixed share of what the key's own dtypes do to the same element, which the real runs show.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from baselinekit.model.comparison import Drift
from baselinekit.verdict import sketches
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.tensors import Floats, Tensor

STEP = 2.0**-23
"""Shadows are stored in float32, so two that agree may be one step of it apart."""
SHARE_OF_LARGEST_ERROR = 2.0**-20
"""float64 rounds 2**29 times finer than float32. The rest is room for a rewrite that rounds more."""
_SHARE_OF_OWN_ERROR = 2.0**-16
"""More room still, since the error of a single element can be small by luck."""


class Run(NamedTuple):
    """One output of one run."""

    real: Tensor
    shadow: Tensor


def beyond_rounding(name: str, old: Run, new: Run, *, largest_error: float, floor: float) -> Drift | None:
    """The element that is furthest beyond it, if any is. No difference below `floor` counts."""
    forms = {(each.size, each.sketch and each.sketch.block) for each in (*old, *new)}
    if len(forms) > 1 or not all(DTYPES[each.dtype].constants for each in (*old, *new)):
        return None
    worst, outside, count = None, 0, 0
    for (offsets, old_real), (_, before), (_, new_real), (_, after) in zip(
        *map(_values, (*old, *new)), strict=True
    ):
        with np.errstate(all="ignore"):
            own_errors = np.fmax(np.abs(old_real - before), np.abs(new_real - after))
            # Where no bit has moved, the real runs may have lost the same digits, and tell nothing of the element.
            noise = np.where(
                old_real == new_real, SHARE_OF_LARGEST_ERROR * largest_error, _SHARE_OF_OWN_ERROR * own_errors
            )
            bounds = STEP * np.maximum(np.abs(before), np.abs(after)) + np.fmax(noise, floor)
            errors = np.abs(after - before)
            excess = np.where(errors > bounds, errors / bounds, 0.0)
        outside, count = outside + int(np.count_nonzero(excess)), count + excess.size
        at = int(excess.argmax())
        if excess[at] and (worst is None or excess[at] > worst.severity):
            worst = Drift(
                name,
                passed=False,
                moved=True,
                error=float(errors[at]),
                bound=float(bounds[at]),
                index=old.shadow.index(int(offsets[at])),
                before=float(before[at]),
                after=float(after[at]),
                sketch=bool(old.shadow.sketch),
            )
    return worst and replace(worst, share=outside / count)


def _values(tensor: Tensor) -> Iterator[tuple[Any, Floats]]:
    """A few at a time, with their offsets. A sketch gives its samples."""
    if tensor.sketch:
        yield sketches.positions(tensor.size, tensor.sketch.block), sketches.parts(tensor).samples
    else:
        yield from ((range(start, start + values.size), values) for start, values in tensor.chunks())
