"""Where and how large a tensor's errors are, as counts and cells for a report to draw."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from baselinekit.model.names_of_outputs import is_gradient
from baselinekit.verdict import sketches
from baselinekit.verdict.tensors import Outputs, Tensor, kinds

_NAME_OF_A_CURVE = re.compile(
    r"(?i)loss|curve|history|accurac|perplex|reward|norms|steps|(^|[._])lrs?($|[._])"
)
DECADES = range(-4, 5)
"""The histogram's bins: the error over its bound, in powers of ten."""


@dataclass(frozen=True)
class Picture:
    histogram: list[int]
    """How many elements are equal, then how many fall in each decade."""
    cells: list[list[float]]
    """The largest error over its bound in each patch, with the last axis across."""
    of_blocks: bool


def picture(old: Tensor, new: Tensor, bound: float) -> Picture | None:
    if old.describe() != new.describe() or old.dtype == "string" or old.size < 2:
        return None
    size, width = old.size, old.shape[-1] if old.shape else 1
    if old.sketch or new.sketch:
        if not (old.sketch and new.sketch and old.sketch.block == new.sketch.block):
            return None
        bound *= sketches.gain(old)
        old, new = (
            Tensor("float64", sums.shape, sums)
            for sums in (sketches.parts(old).sums, sketches.parts(new).sums)
        )
        size, width = old.size, 48
        of_blocks = True
    else:
        of_blocks = False
    height = -(-size // width)
    cells = np.zeros((min(height, 24), min(width, 48)))
    histogram = np.zeros(len(DECADES) + 1, np.int64)
    for (start, before), (_, after) in zip(old.chunks(), new.chunks(), strict=True):
        with np.errstate(all="ignore"):
            error = np.where(kinds(before, np.inf) == 0, np.abs(after - before), 0.0)
            error[kinds(before, np.inf) != kinds(after, np.inf)] = np.inf
            ratio = np.where(error > 0, error / bound, 0.0)
            decade = np.clip(np.floor(np.log10(ratio)), DECADES[0], DECADES[-1]) - DECADES[0] + 1
        histogram += np.bincount(np.where(ratio > 0, decade, 0).astype(np.int64), minlength=histogram.size)
        row, column = np.divmod(np.arange(start, start + before.size), width)
        np.maximum.at(cells, (row * cells.shape[0] // height, column * cells.shape[1] // width), ratio)
    return Picture(histogram.tolist(), cells.tolist(), of_blocks)


@dataclass(frozen=True)
class Curve:
    name: str
    old: list[float]
    new: list[float]


def curves(old: Outputs, new: Outputs, moved: Collection[str]) -> list[Curve]:
    """The series over steps that have moved, such as `losses`."""
    before, after = _series(old), _series(new)
    names = {*moved, *(name.rpartition(".")[0] for name in moved)}
    return [Curve(name, before[name], after[name]) for name in before if name in after and name in names]


def _series(outputs: Outputs) -> dict[str, list[float]]:
    """A short list is stored as one number for each step, and a long one as a vector, which its name must tell."""
    steps: dict[str, dict[int, float]] = defaultdict(dict)
    for name, tensor in outputs.tensors.items():
        if (
            tensor.sketch
            or not tensor.dtype.startswith(("float", "bfloat"))
            or is_gradient(name)
            or name in outputs.layers
        ):
            continue
        stem, _, step = name.rpartition(".")
        if not tensor.shape and step.isdecimal():
            steps[stem][int(step)] = float(tensor.to_python())
        elif len(tensor.shape) == 1 and _NAME_OF_A_CURVE.search(name):
            steps[name] = dict(enumerate(map(float, tensor.to_python())))
    return {
        name: [values[step] for step in sorted(values)] for name, values in steps.items() if len(values) > 2
    }
