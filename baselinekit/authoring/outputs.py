"""Turning what a fixture returns into named tensors."""

import dataclasses
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baselinekit.authoring import context
from baselinekit.authoring.leaves import leaves
from baselinekit.errors import BaselineError, NotFinite
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.tensors import Outputs, Tensor

MAX_OUTPUTS = 100_000
_QUIET_NAN = {
    "float64": 0x7FF8 << 48,
    "float32": 0x7FC00000,
    "complex64": 0x7FC00000,
    "float16": 0x7E00,
    "bfloat16": 0x7FC0,
    "float8_e4m3fn": 0x7F,
    "float8_e5m2": 0x7F,
}


def flatten(value: object, precision: str, *, allow_nonfinite: bool, allow_infinity: bool = False) -> Outputs:
    tensors: dict[str, Tensor] = {}
    for name, leaf in leaves(value):
        if name in tensors:
            raise BaselineError(f"two outputs are both called {name!r}. Rename one.")
        if name != name.encode(errors="replace").decode():
            raise BaselineError(f"the output name {name!a} is not valid Unicode. Rename it.")
        if name == "__metadata__":
            raise BaselineError("safetensors keeps the name '__metadata__' for itself. Rename that output.")
        if len(tensors) == MAX_OUTPUTS:
            raise BaselineError(
                f"it returned more than {MAX_OUTPUTS:,} outputs. Return arrays, not long lists."
            )
        tensors[name] = _with_checked_nans(name, to_tensor(name, leaf), allow_nonfinite, allow_infinity)
    if not tensors:
        raise BaselineError("it returned nothing. Return its outputs, such as {'logits': logits}.")
    return Outputs(tensors, precision, tuple(name for name in tensors if name.startswith("layers.")))


def to_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, str):
        raw = np.frombuffer(value.encode(errors="backslashreplace"), np.uint8)
        return Tensor("string", raw.shape, raw)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _from_torch(name, value, torch)
    array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
    if array.dtype.kind == "U":  # Of a type that only NumPy knows how to open.
        return to_tensor(name, next(leaves(array))[1])
    dtype = _storable_dtype(name, array.dtype.name, value)
    flat = np.ascontiguousarray(
        array, array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else None
    )
    return Tensor(dtype, array.shape, flat.reshape(-1).view(DTYPES[dtype].storage))


def _from_torch(name: str, value: Any, torch: Any) -> Tensor:
    if value.is_meta:
        raise BaselineError(f"its result {name} is a meta tensor. Return one that has values.")
    context.current().named_packages.add("torch")
    value = value.detach()
    dtype = _storable_dtype(name, str(value.dtype).removeprefix("torch."), value)
    shape = tuple(value.shape)
    flat = value.cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
    # A tensor of one element or none counts as contiguous whatever its stride, which `view` then refuses.
    raw = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy(force=True).view(DTYPES[dtype].storage)
    return Tensor(dtype, (*shape[:-1], 2 * (shape or (1,))[-1]) if dtype.endswith("_x2") else shape, raw)


def _storable_dtype(name: str, dtype: str, value: object) -> str:
    if dtype == "object":
        raise BaselineError(
            f"its result {name} is of type {type(value).__name__}, which cannot be stored. "
            "Return tensors, arrays, numbers of up to 64 bits, booleans or strings, or register a "
            "baselinekit.converter for it."
        )
    if dtype not in DTYPES:
        cure = "Return its real and imaginary parts" if "complex" in dtype else "Convert it to another dtype"
        raise BaselineError(f"its result {name} is {dtype}, which safetensors cannot hold. {cure}.")
    return dtype


def _with_checked_nans(name: str, tensor: Tensor, allow_nonfinite: bool, allow_infinity: bool) -> Tensor:
    """Refuse NaN and infinity, or else give every NaN the same bits: its sign differs between processors."""
    raw: NDArray[Any] = tensor.raw
    for start, values in tensor.chunks() if DTYPES[tensor.dtype].constants else ():
        if (finite := np.isfinite(values)).all():
            continue
        if allow_infinity and not allow_nonfinite:
            if (nan := np.isnan(values)).any():
                raise NotFinite(
                    f"its result {name} is NaN at {list(tensor.index(start + int(nan.argmax())))}. Mend the cause."
                )
        elif not allow_nonfinite:
            at = int(finite.argmin())
            raise NotFinite(
                f"its result {name} is {'NaN' if np.isnan(values[at]) else 'infinite'} at "
                f"{list(tensor.index(start + at))}. Mend the cause, or pass allow_nonfinite=True."
            )
        if tensor.dtype in _QUIET_NAN and (nans := np.flatnonzero(np.isnan(values))).size:
            raw = raw.copy() if raw is tensor.raw else raw
            raw.view(f"<u{raw.itemsize}")[start + nans] = _QUIET_NAN[tensor.dtype]
    return dataclasses.replace(tensor, raw=raw)
