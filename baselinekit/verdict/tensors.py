"""Tensors as raw elements, so that bfloat16 and float8 need neither torch nor ml_dtypes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baselinekit.verdict.dtypes import DTYPES

Floats = NDArray[np.float64]

CHUNK = 1 << 16
HUGE = 1e30


@dataclass(frozen=True)
class Sketch:
    """What is known of a tensor that is too large to keep. Its samples and sums are the tensor's `raw`."""

    block: int
    sha256: str
    low: float
    high: float
    special_count: int
    special_first: int
    special_sha256: str
    """Of the places and kinds of the NaN, infinite, huge and masked values, which the sums leave out."""
    masks_from: float | None = None
    """The smallest magnitude of a mask, where there are some below `HUGE`."""
    masks_up_to: float | None = None
    huge_sha256: str | None = None
    """Of the finite values from `HUGE` up."""
    relative_from: float | None = None
    """If set, a second sum for each block is of about `log2(|x| + relative_from)`, for an `rtol`."""

    @property
    def is_in_first_format(self) -> bool:
        return self.masks_from is None and self.huge_sha256 is None and self.relative_from is None


@dataclass(frozen=True, eq=False)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    raw: NDArray[Any]
    """Flat and contiguous, in the dtype's storage type."""
    sketch: Sketch | None = None

    @property
    def size(self) -> int:
        """The number of real values."""
        return math.prod(self.shape) * (2 if self.dtype == "complex64" else 1)

    @property
    def text(self) -> str:
        return self.raw.tobytes().decode(errors="replace")

    def describe(self) -> str:
        return "string" if self.dtype == "string" else f"{self.dtype}{list(self.shape)}"

    def chunks(self, length: int = CHUNK) -> Iterator[tuple[int, Floats]]:
        """The values as float64, a few at a time so that memory stays flat, each run with its offset."""
        packed = 2 if self.dtype == "float4_e2m1fn_x2" else 1
        for start in range(0, self.size, length):
            yield start, _widen(self.dtype, self.raw[start // packed : (start + length) // packed])

    def index(self, offset: int) -> tuple[int, ...]:
        flat = offset // 2 if self.dtype == "complex64" else offset
        return tuple(int(at) for at in np.unravel_index(flat, self.shape))

    def extremes(self, below: float = HUGE) -> tuple[float, float, int]:
        """The lowest and highest of the ordinary values and 0, and how many values are not ordinary."""
        if self.sketch:
            return self.sketch.low, self.sketch.high, self.sketch.special_count
        low, high, special = 0.0, 0.0, 0
        for _, values in self.chunks():
            ordinary = np.abs(values) < below
            low = min(low, float(values.min(where=ordinary, initial=0)))
            high = max(high, float(values.max(where=ordinary, initial=0)))
            special += values.size - int(np.count_nonzero(ordinary))
        return low, high, special

    def fits_float32(self) -> bool:
        """Whether it holds only values that a float32 can, as one that was merely widened does."""
        parts = [self.raw[:8].astype(np.float64)] if self.sketch else (values for _, values in self.chunks())
        with np.errstate(over="ignore"):
            return all(np.array_equal(values.astype(np.float32), values, equal_nan=True) for values in parts)

    def scale(self) -> float:
        low, high, _ = self.extremes()
        return max(high, -low)

    def to_python(self) -> Any:
        """A string, or an array. The dtypes that NumPy lacks are widened to float32."""
        if self.dtype == "string":
            return self.text
        if self.dtype == "complex64":
            return self.raw.view("<c8").reshape(self.shape)
        if self.dtype.startswith(("bfloat", "float8", "float4")):
            return _widen(self.dtype, self.raw).astype(np.float32).reshape(self.shape)
        return self.raw.reshape(self.shape)


@dataclass(frozen=True)
class Outputs:
    tensors: Mapping[str, Tensor]
    precision: str = "float32"
    """The variant's compute dtype."""
    layers: tuple[str, ...] = ()
    """The names of the captured layers' outputs, in the order of execution."""
    is_of_test: bool = False
    """Whether they are an unedited test's."""

    @property
    def has_only_float64(self) -> bool:
        """Whether it has floats, and none of another dtype."""
        return {each.dtype for each in self.tensors.values() if DTYPES[each.dtype].constants} == {"float64"}


def kinds(values: Floats, huge_from: float = HUGE) -> NDArray[np.int8]:
    """0 for an ordinary value; otherwise a code that tells NaN, infinities and huge values apart, by sign."""
    codes = np.zeros(values.shape, np.int8)
    special = ~(np.abs(values) < huge_from)
    if special.any():
        found = values[special]
        codes[special] = np.where(np.isnan(found), 3, np.where(found > 0, 1, -1) * (1 + np.isinf(found)))
    return codes


def _widen(dtype: str, raw: NDArray[Any]) -> Floats:
    if dtype == "bfloat16":
        raw = (raw.astype(np.uint32) << 16).view(np.float32)
    elif dtype == "float4_e2m1fn_x2":
        raw = _table(dtype)[np.stack([raw & 15, raw >> 4], axis=1).ravel()]
    elif DTYPES[dtype].code.startswith("F8"):
        raw = _table(dtype)[raw]
    with np.errstate(invalid="ignore"):
        return raw.astype(np.float64)


@cache
def _table(dtype: str) -> Floats:
    """The value of each bit pattern of a small float."""
    if dtype == "float8_e8m0fnu":
        return np.append(2.0 ** np.arange(-127, 128), np.nan)
    exponent_bits, fraction_bits = int(dtype[8]), int(dtype[10])
    bias = 2 ** (exponent_bits - 1) - (0 if dtype.endswith("uz") else 1)
    exponent, fraction = np.divmod(np.arange(2 ** (exponent_bits + fraction_bits)), 2**fraction_bits)
    positive = (fraction / 2**fraction_bits + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if dtype == "float8_e5m2":
        positive[-4:] = np.inf, np.nan, np.nan, np.nan
    elif dtype == "float8_e4m3fn":
        positive[-1] = np.nan
    table: Floats = np.concatenate([positive, -positive])
    if dtype.endswith("uz"):
        table[128] = np.nan
    return table
