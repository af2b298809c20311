"""Sketches: what is kept of a tensor that is too large to store.

A sketch holds some elements, one weighted sum for each block of elements, and the extremes. Errors
within a bound `t` that do not depend on the pseudo-random weights `w` move a sum by more than
`8 * |w| * t` with a probability under 3e-14 (Hoeffding), so a sketch passes what the tensor passes.
"""

import hashlib
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from baselinekit.compare.dtypes import DTYPES
from baselinekit.compare.tensors import CHUNK, Floats, Outputs, Sketch, Tensor, kinds

BUDGET = 490_000
SMALLEST_BLOCK = 256
SMALLEST_WEIGHT = 0.5


@cache
def weights(block: int) -> Floats:
    """Of either sign and between 0.5 and 1, so that swapping two elements moves the sum too."""
    bits = np.frombuffer(hashlib.shake_128(b"baselinekit sketch").digest(2 * block), "<u2")
    sizes = SMALLEST_WEIGHT + (bits >> 1) / 65536
    return np.asarray(np.where(bits & 1, sizes, -sizes), np.float64)


def gain(block: int) -> float:
    """How many times the bound of one element a block's sum may move."""
    return 8 * float(np.sqrt(np.square(weights(block)).sum()))


def smallest_visible(bound: float, block: int) -> float:
    """The error of a single element that is seen wherever in the tensor it is."""
    return bound * gain(block) / SMALLEST_WEIGHT


def _sample_count(size: int, block: int) -> int:
    return min(size, max(8, 256 * SMALLEST_BLOCK // block))


def positions(size: int, block: int) -> NDArray[np.int64]:
    """The sampled elements: one in each of some equal stretches, off any regular stride."""
    count = _sample_count(size, block)
    stretch = np.arange(count, dtype=np.int64)
    return stretch * size // count + stretch * 2654435761 % (size // count)


def length(size: int, block: int) -> int:
    return _sample_count(size, block) - (-size // block)


def storage(dtype: str) -> str:
    return "float64" if dtype == "float64" or DTYPES[dtype].constants is None else "float32"


def sketched(tensor: Tensor, block: int) -> Tensor:
    at = positions(tensor.size, block)
    samples, sums = [], []
    special, count, first = hashlib.sha256(), 0, -1
    for start, values in tensor.chunks(max(CHUNK, block)):
        codes = kinds(values)
        if (found := np.flatnonzero(codes)).size:
            special.update(((found + start) * 8 + codes[found] + 2).astype("<i8").tobytes())
            count, first = count + found.size, first if count else start + int(found[0])
            values[found] = 0
        samples.append(values[at[(at >= start) & (at < start + values.size)] - start])
        blocks = np.pad(values, (0, -values.size % block)).reshape(-1, block) * weights(block)
        # Halving fixes the order of the additions, which BLAS and NumPy's own sum leave to the machine.
        while (half := blocks.shape[1] // 2) > 0:
            blocks = blocks[:, :half] + blocks[:, half:]
        sums.append(blocks.ravel())
    low, high, _ = tensor.extremes()
    whole = hashlib.sha256(tensor.raw.data).hexdigest()
    sketch = Sketch(block, whole, low, high, count, first, special.hexdigest() if count else "")
    raw = np.concatenate(samples + sums).astype(DTYPES[storage(tensor.dtype)].storage)
    return Tensor(tensor.dtype, tensor.shape, raw, sketch)


def within_budget(outputs: Outputs) -> Outputs:
    """Sketch the largest tensors, as finely as fits. The choice follows from names, shapes and dtypes alone."""
    tensors = outputs.tensors
    largest = sorted(tensors, key=lambda name: (-tensors[name].raw.nbytes, name))
    header = sum(len(name) + 90 for name in tensors) + sum(len(name) + 6 for name in outputs.layers)
    # A header that alone breaks the budget is no reason to make every sketch useless.
    full = min(header, BUDGET // 2) + sum(tensor.raw.nbytes for tensor in tensors.values())
    for block in (SMALLEST_BLOCK << step for step in range(13)):
        total, chosen = full, []
        for name in largest:
            if total <= BUDGET:
                break
            tensor = tensors[name]
            width = 8 if storage(tensor.dtype) == "float64" else 4
            saved = tensor.raw.nbytes - length(tensor.size, block) * width - len(name) - 320
            if saved > 0 and tensor.dtype != "string":
                total -= saved
                chosen.append(name)
        if total <= BUDGET or block >= max(tensors[name].size for name in chosen or largest):
            break
    return replace(outputs, tensors={**tensors, **{name: sketched(tensors[name], block) for name in chosen}})
