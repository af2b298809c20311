"""The functions of CUDA's libdevice, by their symbols, on float64 arrays."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from baselinekit.worker.launches import Array, Unsupported

Function = Callable[..., Array]


def _of_torch(name: str) -> Function:
    return lambda values: getattr(torch.special, name)(torch.from_numpy(np.array(values))).numpy()


def _round_half_away(values: Array) -> Array:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def _gamma(value: float) -> float:
    try:
        return math.gamma(value)
    except (ValueError, OverflowError):
        return math.nan if value < 0 else math.copysign(math.inf, value)


# fmt: off
_SMOOTH: dict[str, Function] = {
    **{name: getattr(np, name) for name in (
        "sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p",
        "sqrt", "cbrt", "hypot", "fabs", "abs", "fmod", "copysign", "ldexp", "divide",
    )},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: _of_torch(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: _of_torch(f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    **{f"{size}{name}_rn": function for size in "fd" for name, function in (
        ("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("div", np.divide), ("sqrt", np.sqrt),
        ("rcp", np.reciprocal), ("rsqrt", lambda x: 1 / np.sqrt(x)),
    )},
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), lambda x, y, z: x * y + z),
    "cyl_bessel_i0": _of_torch("i0"), "cyl_bessel_i1": _of_torch("i1"), "lgamma": _of_torch("gammaln"),
    "normcdf": _of_torch("ndtr"), "normcdfinv": _of_torch("ndtri"), "tgamma": np.vectorize(_gamma, [float]),
    "pow": np.power, "powi": np.power, "scalbn": np.ldexp, "llabs": np.abs,
    "exp10": lambda x: 10.0**x, "rsqrt": lambda x: 1 / np.sqrt(x), "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: np.sin(np.pi * x), "cospi": lambda x: np.cos(np.pi * x),
    "rhypot": lambda x, y: 1 / np.hypot(x, y), "fdim": lambda x, y: np.maximum(x - y, 0),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
}
_CHOICES: dict[str, Function] = {
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint, "llrint": np.rint, "nearbyint": np.rint,
    "round": _round_half_away, "llround": _round_half_away,
    "isnan": np.isnan, "isnand": np.isnan, "isinf": np.isinf, "isinfd": np.isinf,
    "finite": np.isfinite, "isfinited": np.isfinite, "signbit": np.signbit, "signbitd": np.signbit,
    **{f"{source}2{target}_{mode}": function for source in ("float", "double") for target in ("int", "ll")
       for mode, function in (("rn", np.rint), ("rz", np.trunc), ("rd", np.floor), ("ru", np.ceil))},
}
# fmt: on


class Found(NamedTuple):
    name: str
    function: Function
    is_choice: bool


def find(symbol: str) -> Found:
    """For a symbol such as `__nv_fast_expf`. The approximate forms are computed as the exact ones."""
    bare = symbol.removeprefix("__nv_").removeprefix("fast_")
    for name in (bare, bare.removesuffix("f")):
        if function := _SMOOTH.get(name) or _CHOICES.get(name):
            return Found(name, function, name in _CHOICES)
    raise Unsupported(f"calls the external function {symbol}")
