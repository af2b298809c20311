"""A variation of a test's call on which two sides differ."""

from dataclasses import dataclass
from enum import Enum


class WitnessKind(str, Enum):
    """In the order of a report. An intended change hides the first two, so they lead."""

    RAISES = "raises"
    NOT_FINITE = "not_finite"
    SHAPE = "shape"
    DTYPE = "dtype"
    ALIASING = "aliasing"
    SIDE_EFFECT = "side_effect"
    VALUE = "value"
    GRADIENT = "gradient"


@dataclass(frozen=True, kw_only=True)
class Witness:
    key: str
    """That of the test or fixture whose call was varied."""
    call: str
    variation: str
    kind: WitnessKind
    before: str
    after: str
    line: str | None = None
    """Where the sides part, such as `model.py:7`."""
    script: str | None = None
