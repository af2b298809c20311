"""A key's shadow: its outputs when every float is computed in float64."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

READ_OUT = "(read out)"
"""Stands for the floats from which choices and Python numbers were made."""
WOBBLE = "(wobble)"
"""Stands for how far two runs of the shadow were apart, as a share of the key's own rounding errors.

A solver on an ill-conditioned problem amplifies float64's rounding too, until it shows.
"""
INTEGER_CASTS = "cast of an integer"
"""The kind of choice that counts the integers which a float cannot hold."""
RANKINGS = ("argmax", "argmin")
"""The kinds of operation that rank floats and return none."""
KERNEL_ROUNDINGS = "tl.cast"
"""The kind of operation that counts a Triton kernel's casts to 16 bits whose results it goes on to compute with."""
REDUCTION = "reduce_across_ranks"
"""One kind for all such collectives, so that a move from all-reduce to reduce-scatter hides no loss of precision."""


class NoShadow(str, Enum):
    """Why a key has no shadow, in the words that a ref keeps. `{}` stands for the detail."""

    WITHOUT_TORCH = "it does not use torch"
    NOT_TRIED = "none was tried yet, which `baselinekit record --all` does"
    PUT_OFF = "it is computed when a verdict needs it, or stored by `baselinekit record --shadows`"
    NOT_OF_STORED_VALUES = "the stored values are too far from the shadow that is computed today"
    SWITCHED_OFF = "shadows are switched off"
    NOT_IN_BUNDLE = "the bundle that brought it had none"
    TF32_SWITCHED = "TF32 was switched"
    ALREADY_FLOAT64 = "it already computes in float64"
    DEVICE_LACKS_FLOAT64 = "{} has no float64"
    CUSTOM_OPERATION = "the custom operation {} cannot run in float64, and has no `baselinekit.reference`"
    KERNEL_DIFFERS = "the custom operation {} is further from its float64 form than rounding explains"
    REFERENCE_RAISES = "the reference of {} raises an error"
    STATEFUL_OPERATION = "it runs the operation {}, which cannot be run twice"
    CUSTOM_KERNEL = "code other than torch's operations writes to its tensors, as a custom kernel does"
    TRITON_KERNEL = "its Triton kernel {}"
    OPERATION_LACKS_FLOAT64 = "{} cannot run in float64"
    NUMPY = "NumPy computes a part of it"
    VIEWS_BITS = "it views the bits of floats"
    OTHER_PROCESSES = "it computes in other processes, as DataLoader's workers do"
    NOTHING_TO_WIDEN = "torch computes none of its floats"
    NAN_IN_FLOAT64 = "it gives NaN in float64"
    OVERFLOWS = "it overflows, which its shadow does not"
    OTHER_PATH = "its shadow takes another path than the real run, which shows in {}"
    COMPILED_DIFFERS = "its compiled code gives other results than eager code, which shows in {}"
    NOT_REPEATABLE = "rounding reaches its shadow's {}, as it does when values leave torch and come back"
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


@dataclass(frozen=True)
class Choices:
    """What all the operations of one kind decided from floats, such as each `argmax` or the side of each ReLU."""

    count: int = 0
    flipped: int = 0
    """How many the key's own dtypes decide otherwise than float64."""
    near_ties: int = 0
    """How many would flip if rounding errors were 16 times as large."""
    flip_percent: int = 0
    """The share that flipped in the call where that was highest, which the sums of many calls would hide."""
    tie_percent: int = 0
    """Likewise for near ties."""
    function: str = field(default="", compare=False)
    """Which made that call. A ref does not keep it."""

    def __add__(self, other: "Choices") -> "Choices":
        worst = max(self, other, key=lambda each: (each.flip_percent, each.flipped))
        return Choices(
            self.count + other.count,
            self.flipped + other.flipped,
            self.near_ties + other.near_ties,
            worst.flip_percent,
            max(self.tie_percent, other.tie_percent),
            worst.function,
        )


@dataclass(frozen=True, kw_only=True)
class Precision:
    """How well the key's own dtypes follow its shadow."""

    errors: Mapping[str, float] | None = None
    """For each output tensor, the largest error that rounding makes when every choice is float64's.

    None in a ref of format 2, which also lacks `choices`, `needless_upcasts` and `casts_from_float64`.
    """
    distances: Mapping[str, float] = field(default_factory=dict)
    """Errors over the scale, such as that of `READ_OUT`."""
    choices: Mapping[str, Choices] = field(default_factory=dict)
    """By kind of operation, for those that have a near tie."""
    has_flipped: bool = False
    """Whether rounding changes some choice, or may have changed one that Python made."""
    elements: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """How many are computed, by dtype and kind of operation. Empty if none has 16 bits."""
    needless_upcasts: Mapping[str, int] = field(default_factory=dict)
    """Of those in float32, the ones that a single operation made from 16 bits and that went straight back."""
    casts_from_float64: int = 0
    """How many elements are cast from float64 to a coarser float."""
    kernels: Mapping[str, float] = field(default_factory=dict)
    """For each `dtype name` of a custom operation that was not opened, its largest relative error in one call."""
    is_of_eager_code: bool = field(default=False, compare=False)
    """Whether the real run was compiled, and so has other `errors` than these."""
    differs_on_cpu: bool = field(default=False, compare=False)
    """For a key of another device: whether its shadow came out otherwise on the CPU, or could not run there."""
    # A ref does not keep the rest.
    functions: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    """Which run each `dtype kind` of 16 bits."""
    clear_of_flips: frozenset[str] = field(default=frozenset(), compare=False)
    """The outputs that are known to depend on no flipped choice."""
    flips_of_whole_numbers: frozenset[str] = field(default=frozenset(), compare=False)
    """The kinds of operation that flipped a choice among such, as among positions. Those are never near ties."""
    has_settled_ties: bool = field(default=False, compare=False)
    """Whether float64's own rounding would have made some choice otherwise, had it not been treated as a tie."""
    has_rounded_elements: bool = field(default=False, compare=False)
    """Whether its two runs agree on each output's scale, and not element by element."""

    def renamed(self, names: Mapping[str, str]) -> "Precision":
        """For the outputs that have one of these new names. The others are left out."""
        errors = self.errors and {names[name]: error for name, error in self.errors.items() if name in names}
        clear = frozenset(names[name] for name in self.clear_of_flips if name in names)
        return replace(self, errors=errors, clear_of_flips=clear)

    @property
    def is_complete(self) -> bool:
        return self.errors is not None

    @property
    def has_16_bits(self) -> bool:
        return bool(self.elements)

    @property
    def overflows(self) -> bool:
        """Whether some output is finite only in float64."""
        return math.inf in (self.errors or {}).values()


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
