"""A key's shadow: its outputs when every float is computed in float64."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

READ_OUT = "(read out)"
"""The group of the floats from which integers, text and Python numbers were made."""
OVERFLOWED = 1e9
"""The distance of an output that is finite only in float64."""
NO_SHADOW = "no_shadow"
"""The field of a ref's provenance that says why it has none."""


class NoShadow(str, Enum):
    """Why a key has no shadow, in the words that a ref keeps. `{}` stands for the detail."""

    WITHOUT_TORCH = "it does not use torch"
    NOT_TRIED = "none was tried yet, which `baselinekit record --all` does"
    SWITCHED_OFF = "shadows are switched off"
    NOT_IN_BUNDLE = "the bundle that brought it had none"
    TF32_SWITCHED = "TF32 was switched"
    ALREADY_FLOAT64 = "it already computes in float64"
    DEVICE_LACKS_FLOAT64 = "{} has no float64"
    COMPILED = "it runs compiled code, which cannot be widened"
    CUSTOM_OPERATION = "it runs the custom operation {}, which cannot be widened"
    CUSTOM_KERNEL = "code other than torch's operations writes to its tensors, as a custom kernel does"
    OPERATION_LACKS_FLOAT64 = "{} cannot run in float64"
    NUMPY = "NumPy computes a part of it"
    VIEWS_BITS = "it views the bits of floats"
    OTHER_PROCESSES = "it computes in other processes, as DataLoader's workers do"
    NOTHING_TO_WIDEN = "torch computes none of its floats"
    NAN_IN_FLOAT64 = "it gives NaN in float64"
    OVERFLOWS = "it overflows, which its shadow does not"
    OTHER_PATH = "its shadow takes another path than the real run, which shows in {}"
    NOT_REPEATABLE = "its shadow's {} does not repeat under other kernels"
    OUT_OF_MEMORY = "its shadow ran out of memory"
    FAILED = "its shadow failed: {}"
    OUR_FAULT = "baselinekit itself crashed in its shadow: {}"
    OTHER = "{}"
    """One that another release wrote."""


@dataclass(frozen=True)
class WhyNoShadow:
    kind: NoShadow
    detail: str = ""
    """A name, or the kind of a failure. It is committed, so it never quotes the run."""
    error: str = field(default="", compare=False)
    """The failure's own text, for the terminal."""

    def __str__(self) -> str:
        return self.kind.value.format(self.detail)

    @classmethod
    def from_text(cls, text: str) -> "WhyNoShadow":
        for kind in NoShadow:
            if match := re.fullmatch(re.escape(kind.value).replace(r"\{\}", "(.*)"), text, re.DOTALL):
                return cls(kind, *match.groups())
        raise AssertionError("OTHER matches any text")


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
