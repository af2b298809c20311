"""What a ref or a measurement says of how its outputs came about."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any


class Repeats(str, Enum):
    """For a key whose second run need not give the same bits."""

    WITHIN_TOLERANCE = "within tolerance"
    BY_SHADOW = "in its shadow"
    """Its operations have no deterministic form. It has a baseline only with a shadow."""


class Release(IntEnum):
    """An earlier one. `engine/earlier_releases.py` knows what each measured otherwise than today's."""

    FIRST = 1
    SECOND = 2
    THIRD = 3


@dataclass(frozen=True, kw_only=True)
class Provenance:
    timeout: float | None = None
    is_in_float64: bool = False
    """Throughout."""
    has_captured_layers: bool = False
    """Whether its `layers` all come from `capture`, and are not its own outputs of that name."""
    ranks: int = 0
    """The size of its process group, if it has one."""
    runs_alone: bool = False
    """Whether `record` has seen it give other bits in company."""
    runs_in_order: bool = False
    """Whether it is a test that depends on those before it in its file."""
    repeats: Repeats | None = None
    hub: Mapping[str, str] = field(default_factory=dict)
    """The revision of each model that it loaded from the Hugging Face Hub's cache."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Those of its case file."""
    is_unedited_test: bool = False
    """Whether nobody has chosen its outputs."""
    is_screened: bool = False
    """Whether such a test's object is not as its process wrote it, since text was taken out."""
    dropped: tuple[str, ...] = ()
    """The outputs of such a test that are not kept at all."""
    hides_keys: bool = False
    """Whether such a test's outputs are named by the checks of dicts' keys."""
    measured_by: Release | None = None
    """None for today's release."""
