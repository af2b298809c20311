"""Making outputs of two dtypes comparable."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.tensors import Outputs, Tensor


def in_one_dtype(one: Outputs, other: Outputs) -> tuple[Outputs, Outputs]:
    """Floats that differ in dtype are widened, and both sides get the coarsest of these as their compute dtype."""
    mixed = [
        name
        for name in one.tensors.keys() & other.tensors.keys()
        if one.tensors[name].dtype != other.tensors[name].dtype
        and _is_real_float(one.tensors[name])
        and _is_real_float(other.tensors[name])
    ]
    dtypes = {
        one.precision,
        other.precision,
        *(side.tensors[name].dtype for side in (one, other) for name in mixed),
    }
    coarsest = max(sorted(dtypes), key=lambda name: getattr(DTYPES[name].constants, "eps", 0.0))
    return _widened(one, mixed, coarsest), _widened(other, mixed, coarsest)


def _is_real_float(tensor: Tensor) -> bool:
    return DTYPES[tensor.dtype].constants is not None and tensor.dtype != "complex64"


def _widened(outputs: Outputs, names: Collection[str], precision: str) -> Outputs:
    tensors = dict(outputs.tensors)
    for name in names:
        tensor = tensors[name]
        raw = tensor.raw if tensor.sketch else tensor.to_python().reshape(-1).astype(np.float64)
        tensors[name] = replace(tensor, dtype="float64", raw=raw)
    return replace(outputs, tensors=tensors, precision=precision)
