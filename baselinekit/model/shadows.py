"""A key's shadow: its outputs when every float is computed in float64."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

READ_OUT = "(read out)"
"""The group of the floats from which integers, text and Python numbers were made."""
OVERFLOWED = 1e9
"""The distance of an output that is finite only in float64."""
NO_SHADOW = "no_shadow"
"""The field of a ref's provenance that says why it has none."""
SWITCHED_OFF = "shadows are switched off"
NOT_IN_BUNDLE = "the bundle that brought it had none"
WITHOUT_TORCH = "it does not use torch"


def group_of(output: str) -> str:
    return output.partition(".")[0]


@dataclass(frozen=True)
class Precision:
    """How well the key's own dtypes follow its shadow."""

    distances: Mapping[str, float]
    """For each group of outputs, the largest error that rounding makes, over the scale."""
    elements: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """How many are computed, by dtype and kind of operation. Empty if none has 16 bits."""
    has_flipped: bool = False
    """Whether rounding changes some decision, such as a token or the side of a ReLU."""
    functions: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    """Which run each `dtype kind` of 16 bits. A ref does not keep them."""


@dataclass(frozen=True)
class Shadow:
    sha256: str
    precision: Precision
    repeated: bool = field(default=False, compare=False)
    """Whether it came out the same under other kernels."""


class Cause(str, Enum):
    LOGIC = "logic"
    PRECISION = "precision"
    ROUNDING = "rounding"


class JudgedBy(str, Enum):
    BITS = "bits"
    TOLERANCE = "tolerance"
    SHADOW = "shadow"
    RULE = "rule"
