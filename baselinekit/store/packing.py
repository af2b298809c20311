"""Many small outputs as one entry of an object, since each entry's header would outweigh its values."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from baselinekit.store import headers
from baselinekit.verdict import sketches
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.tensors import Sketch, Tensor

FEW_OUTPUTS = 12
"""Up to this many, each has an entry of its own."""
MOST_BYTES = 128
_HASH_BYTES = sketches.SHORT_HASH // 2


def to_pack(tensors: Mapping[str, Tensor]) -> list[str]:
    if len(tensors) <= FEW_OUTPUTS:
        return []
    return sorted(name for name, tensor in tensors.items() if _is_small_and_plain(tensor))


def _is_small_and_plain(tensor: Tensor) -> bool:
    if tensor.dtype == "string" or tensor.dtype.endswith("_x2") or tensor.raw.nbytes > MOST_BYTES:
        return False
    return not tensor.sketch or (tensor.sketch.is_in_first_format and not tensor.sketch.special_count)


def pack(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Any], Tensor]:
    """The index, which goes into the metadata, and the entry."""
    layouts: dict[tuple[str, tuple[int, ...], int], int] = {}
    rows, data, previous = [], bytearray(), ""
    for name, tensor in tensors.items():
        sketch = tensor.sketch
        layout = layouts.setdefault((tensor.dtype, tensor.shape, sketch.block if sketch else 0), len(layouts))
        shared = len(os.path.commonprefix([previous, name]))  # noqa: RUF071 (these are no paths)
        rows.append((shared, name[shared:], layout))
        previous = name
        data += tensor.raw.tobytes()
        if sketch:
            data += np.array([sketch.low, sketch.high], tensor.raw.dtype).tobytes()
            data += bytes.fromhex(sketch.sha256[: sketches.SHORT_HASH])
    return {"layouts": list(layouts), "outputs": rows}, Tensor(
        "uint8", (len(data),), np.frombuffer(data, "u1")
    )


def unpack(index: Mapping[str, Any], entry: Tensor) -> dict[str, Tensor]:
    data, position = entry.raw.tobytes(), 0

    def take(dtype: str, count: int) -> Any:
        nonlocal position
        values = np.frombuffer(data, DTYPES[dtype].storage, count, position).copy()
        position += values.nbytes
        return values

    tensors = {}
    for name, (_, _, layout) in zip(headers.packed_names(index), index["outputs"], strict=True):
        dtype, shape, block = index["layouts"][layout]
        size = Tensor(dtype, tuple(shape), entry.raw).size
        if not (0 <= block <= sketches.LARGEST_BLOCK and min(shape, default=0) >= 0):
            raise ValueError(f"{name} has no valid layout")
        if not block:
            tensors[name] = Tensor(dtype, tuple(shape), take(dtype, size))
            continue
        raw = take(sketches.storage(dtype), sketches.length(size, block))
        low, high = map(float, take(sketches.storage(dtype), 2))
        sketch = Sketch(block, take("uint8", _HASH_BYTES).tobytes().hex(), low, high, 0, -1, "")
        tensors[name] = Tensor(dtype, tuple(shape), raw, sketch)
    if position != len(data):
        raise ValueError("its packed outputs have the wrong size")
    return tensors
