"""The dtypes that safetensors holds, and the rule's constants for each."""

from typing import NamedTuple


class Constants(NamedTuple):
    eps: float
    k_outputs: float
    k_gradients: float
    floor: float


class Dtype(NamedTuple):
    code: str
    """The name in a safetensors header."""
    storage: str
    """The NumPy dtype of the raw elements."""
    constants: Constants | None = None
    """None for the dtypes that are compared exactly."""


_FLOAT32 = Constants(2.0**-23, 256, 4096, 0.01)
INFERRED_FLOAT64 = Constants(2.0**-52, 2**20, 2**24, 0.01)
"""For a key that states no dtype and was seen to compute in float64: 500 times finer than float32's step."""

DTYPES = {
    "bool": Dtype("BOOL", "?"),
    "string": Dtype("U8", "u1"),
    **{f"uint{bits}": Dtype(f"U{bits}", f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"int{bits}": Dtype(f"I{bits}", f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    "float64": Dtype("F64", "<f8", Constants(2.0**-52, 256, 4096, 0.01)),
    "float32": Dtype("F32", "<f4", _FLOAT32),
    "complex64": Dtype("C64", "<f4", _FLOAT32),
    "float16": Dtype("F16", "<f2", Constants(2.0**-10, 16, 64, 1)),
    "bfloat16": Dtype("BF16", "<u2", Constants(2.0**-7, 16, 64, 1)),
    # Below 16 bits the noise is one rounding that falls the other way, so one step is allowed.
    "float8_e4m3fn": Dtype("F8_E4M3", "u1", Constants(2.0**-3, 1, 1, 1)),
    "float8_e4m3fnuz": Dtype("F8_E4M3FNUZ", "u1", Constants(2.0**-3, 1, 1, 1)),
    "float8_e5m2": Dtype("F8_E5M2", "u1", Constants(2.0**-2, 1, 1, 1)),
    "float8_e5m2fnuz": Dtype("F8_E5M2FNUZ", "u1", Constants(2.0**-2, 1, 1, 1)),
    "float8_e8m0fnu": Dtype("F8_E8M0", "u1", Constants(1.0, 0.5, 0.5, 1)),
    "float4_e2m1fn_x2": Dtype("F4", "u1", Constants(2.0**-1, 0.75, 0.75, 1)),
}


def constants_for(stored: str, precision: str) -> Constants | None:
    """Those of the compute dtype, or of the stored dtype if that is coarser."""
    own, compute = DTYPES[stored].constants, DTYPES[precision].constants or _FLOAT32
    return own and max(compute, own, key=lambda constants: constants.eps)
