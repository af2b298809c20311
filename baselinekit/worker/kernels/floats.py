"""Triton's float dtypes in NumPy, which lacks bfloat16 and float8. Those are held in float32, rounded."""

from typing import Any

import numpy as np
import torch

from baselinekit.worker.launches import Array

NARROW = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
"""By Triton's names. A shadow widens these."""
OF_16_BITS = ("fp16", "bf16")
QUANTIZED = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
ALL = {**NARROW, **QUANTIZED, "fp64": torch.float64}
_IN_NUMPY = {"fp16": np.float16, "fp32": np.float32, "fp64": np.float64}


def held_as(dtype: str, *, is_wide: bool) -> Any:
    """None if it is no float."""
    if dtype not in ALL:
        return None
    return np.float64 if is_wide else _IN_NUMPY.get(dtype, np.float32)


def rounded(values: Array, dtype: str) -> Array:
    if dtype in _IN_NUMPY:
        return values.astype(_IN_NUMPY[dtype], copy=False)
    return from_bits(to_bits(values, dtype), dtype)


def rounded_toward_zero(values: Array, dtype: str) -> Array:
    bits = to_bits(values, dtype)
    return from_bits(bits - (np.abs(from_bits(bits, dtype)) > np.abs(values)).astype(bits.dtype), dtype)


def as_tf32(values: Array) -> Array:
    """Tensor cores ignore the last 13 bits."""
    return from_bits(to_bits(values, "fp32") & np.uint32(0xFFFFE000), "fp32")


def to_bits(values: Array, dtype: str) -> Array:
    """Unsigned integers, after rounding to the nearest. As on a GPU, float8 saturates."""
    if dtype in _IN_NUMPY:
        return values.astype(_IN_NUMPY[dtype], copy=False).view(f"u{ALL[dtype].itemsize}")
    if dtype == "bf16":
        bits = values.astype(np.float32, copy=False).view(np.uint32)
        nearest = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
        return np.where(np.isnan(values), 0x7FC0, nearest).astype(np.uint16)
    largest = torch.finfo(ALL[dtype]).max
    clipped = torch.from_numpy(np.array(values, np.float32).clip(-largest, largest))
    return clipped.to(ALL[dtype]).view(torch.uint8).numpy()


def from_bits(bits: Array, dtype: str) -> Array:
    if dtype in _IN_NUMPY:
        return bits.view(_IN_NUMPY[dtype])
    if dtype == "bf16":
        return (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return torch.from_numpy(np.array(bits).view(np.uint8)).view(ALL[dtype]).float().numpy()
