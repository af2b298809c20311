"""Sketches: what is kept of a tensor that is too large to store.

A sketch holds some elements, one weighted sum for each block of elements, and the extremes. Errors
within a bound `t` that do not depend on the pseudo-random weights `w` move a sum by more than
`8 * |w| * t` with a probability under 3e-14 (Hoeffding), so a sketch passes what the tensor passes.
"""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from baselinekit.model.tolerance import Tolerance, Tolerances, tolerance_for
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.tensors import CHUNK, HUGE, Floats, Outputs, Sketch, Tensor, kinds
from baselinekit.verdict.tiers import tiers_of

BUDGET = 490_000
SMALLEST_BLOCK = 256
LARGEST_BLOCK = 1 << 20
SMALLEST_WEIGHT = 0.5
SHORT_HASH = 16
"""How many digits of a sketch's sha256 a test keeps. They tell only whether any bit moved."""


class Detail(NamedTuple):
    """How much of one output a test keeps."""

    most_whole: int
    """Elements."""
    smallest_block: int
    most_sums: int


FULL_DETAIL, BRIEF_DETAIL = Detail(256, 1024, 64), Detail(16, 8192, 4)
_LARGEST_BLOCK_IN_TESTS = 1 << 16


@cache
def weights(block: int) -> Floats:
    """Of either sign and between 0.5 and 1, so that swapping two elements moves the sum too."""
    bits = np.frombuffer(hashlib.shake_128(b"baselinekit sketch").digest(2 * block), "<u2")
    sizes = SMALLEST_WEIGHT + (bits >> 1) / 65536
    return np.asarray(np.where(bits & 1, sizes, -sizes), np.float64)


def gain(tensor: Tensor) -> float:
    """How many times the bound of one element a sum in the tensor's sketch may move."""
    assert tensor.sketch
    return 8 * float(np.sqrt(np.square(weights(tensor.sketch.block)[: tensor.size]).sum()))


def smallest_visible(bound: float, tensor: Tensor) -> float:
    """The error of a single element that its sketch sees, wherever in the tensor it is."""
    return bound * gain(tensor) / SMALLEST_WEIGHT


def are_of_equal_bits(one: Sketch, other: Sketch) -> bool:
    return one.sha256[:SHORT_HASH] == other.sha256[:SHORT_HASH]


def _sample_count(size: int, block: int) -> int:
    return min(size, max(8, 256 * SMALLEST_BLOCK // block))


def positions(size: int, block: int) -> NDArray[np.int64]:
    """The sampled elements: one in each of some equal stretches, off any regular stride."""
    count = _sample_count(size, block)
    stretch = np.arange(count, dtype=np.int64)
    return stretch * size // count + stretch * 2654435761 % (size // count)


def length(size: int, block: int, *, is_relative: bool = False) -> int:
    blocks = -(-size // block)
    return _sample_count(size, block) + blocks * (2 if is_relative else 1)


def storage(dtype: str) -> str:
    return "float64" if dtype == "float64" or DTYPES[dtype].constants is None else "float32"


class Parts(NamedTuple):
    samples: Floats
    sums: Floats
    relative_sums: Floats
    """Empty unless the sketch was made for an `rtol`."""


def parts(tensor: Tensor) -> Parts:
    assert tensor.sketch
    count = _sample_count(tensor.size, tensor.sketch.block)
    return Parts(*np.split(tensor.raw.astype(np.float64), [count, length(tensor.size, tensor.sketch.block)]))


def relative_from(tensor: Tensor, rule: Tolerance) -> float | None:
    """`atol + rtol * |x|` is `rtol * (|x| + relative_from)`. None if a sketch needs no relative sums."""
    if not rule.rtol or rule.rtol >= 1 or DTYPES[tensor.dtype].constants is None:
        return None
    return max((rule.atol or 0) / rule.rtol, 2.0**-149)


def _rough_log2(values: Floats) -> Floats:
    """Straight between powers of two, so that every machine gives the same bits. Its slope is 1/x to 2/x."""
    fraction, exponent = np.frexp(values)
    return np.asarray(exponent + 2 * fraction)


def _block_sums(values: Floats, block: int) -> Floats:
    width = min(block, _power_of_two_from(2 * values.size))  # More zeros than these would move no bit.
    blocks = np.zeros((-(-values.size // width), width))
    blocks.ravel()[: values.size] = values
    blocks *= weights(block)[:width]
    # Halving fixes the order of the additions, which BLAS and NumPy's own sum leave to the machine.
    while blocks.shape[1] > 1:
        half = blocks.shape[1] // 2
        blocks = blocks[:, :half] + blocks[:, half:]
    return np.asarray(blocks.ravel())


def _power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def sketched(
    tensor: Tensor, block: int, *, offset: float | None = None, in_first_format: bool = False
) -> Tensor:
    """`offset` is what `relative_from` gave."""
    is_float = DTYPES[tensor.dtype].constants is not None
    upper_tiers = tiers_of(tensor)[1:] if is_float and not in_first_format else []
    masks = [tier for tier in upper_tiers if tier.start < HUGE]
    special_from = masks[0].start if masks else HUGE
    sampled = positions(tensor.size, block)
    samples, sums, relative_sums = [], [], []
    places, huge_values, count, first = hashlib.sha256(), hashlib.sha256(), 0, -1
    for start, values in tensor.chunks(max(CHUNK, block)):
        codes = kinds(values, special_from)
        special = np.flatnonzero(codes)
        if special.size:
            places.update(((special + start) * 8 + codes[special] + 2).astype("<i8").tobytes())
            huge_values.update(values[np.isfinite(values) & (np.abs(values) >= HUGE)].astype("<f8").tobytes())
            first = first if count else start + int(special[0])
            count += special.size
            values[special] = 0
        samples.append(values[sampled[(sampled >= start) & (sampled < start + values.size)] - start])
        sums.append(_block_sums(values, block))
        if offset is not None:
            logs = _rough_log2(np.abs(values) + offset) - _rough_log2(np.array(offset))
            relative_sums.append(_block_sums(np.sign(values) * logs, block))
    low, high, _ = tensor.extremes(below=special_from)
    sketch = Sketch(
        block,
        hashlib.sha256(tensor.raw.data).hexdigest(),
        low,
        high,
        count,
        first,
        places.hexdigest() if count else "",
        masks_from=masks[0].start if masks else None,
        masks_up_to=masks[-1].scale if masks else None,
        huge_sha256=huge_values.hexdigest() if len(upper_tiers) > len(masks) else None,
        relative_from=offset,
    )
    raw = np.concatenate(samples + sums + relative_sums).astype(DTYPES[storage(tensor.dtype)].storage)
    return Tensor(tensor.dtype, tensor.shape, raw, sketch)


def each_by_itself(outputs: Outputs, in_full_detail: Collection[str]) -> Outputs:
    """For a test. No output's sketch depends on the other outputs, which a refactor may add or remove."""
    tensors = dict(outputs.tensors)
    for name, tensor in outputs.tensors.items():
        detail = FULL_DETAIL if name in in_full_detail else BRIEF_DETAIL
        if tensor.size > detail.most_whole and tensor.dtype != "string":
            block = _power_of_two_from(max(detail.smallest_block, tensor.size // detail.most_sums))
            tensors[name] = sketched(tensor, min(block, _LARGEST_BLOCK_IN_TESTS))
    return replace(outputs, tensors=tensors)


def within_budget(outputs: Outputs, table: Tolerances | None = None, *, budget: int = BUDGET) -> Outputs:
    """Sketch the largest tensors, as finely as fits."""
    tensors = outputs.tensors
    offsets = {
        name: relative_from(tensor, tolerance_for(name, table or {})) for name, tensor in tensors.items()
    }
    block, chosen = _choose(outputs, {name for name, offset in offsets.items() if offset is not None}, budget)
    sketches = {name: sketched(tensors[name], block, offset=offsets[name]) for name in chosen}
    return replace(outputs, tensors={**tensors, **sketches})


def _choose(outputs: Outputs, relative: Collection[str], budget: int) -> tuple[int, list[str]]:
    """The block, and the tensors to sketch. Both follow from names, shapes and dtypes, and never from values."""
    tensors = outputs.tensors
    largest_first = sorted(tensors, key=lambda name: (-tensors[name].raw.nbytes, name))
    header = sum(len(name) + 90 for name in tensors) + sum(len(name) + 6 for name in outputs.layers)
    # A header that alone breaks the budget is no reason to make every sketch useless.
    whole = min(header, budget // 2) + sum(tensor.raw.nbytes for tensor in tensors.values())
    for block in (SMALLEST_BLOCK << step for step in range(13)):
        total, chosen = whole, []
        for name in largest_first:
            if total <= budget:
                break
            tensor = tensors[name]
            width = 8 if storage(tensor.dtype) == "float64" else 4
            size = length(tensor.size, block, is_relative=name in relative) * width + len(name) + 320
            if size < tensor.raw.nbytes and tensor.dtype != "string":
                total -= tensor.raw.nbytes - size
                chosen.append(name)
        if total <= budget or block >= max(tensors[name].size for name in chosen or largest_first):
            break
    return block, chosen
