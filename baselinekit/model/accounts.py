"""What has become of each test that pytest collects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum


class NoBaseline(str, Enum):
    """Why a test has none, as reports and JSON say it, and in their order."""

    NOTHING_TO_KEEP = "nothing to keep"
    HAD_NONE_BEFORE = "waiting for `upgrade`"
    FAILED = "failed"
    SKIPPED = "skipped"
    NOT_REPEATABLE = "not repeatable"
    NOT_FINITE = "NaN or infinity"
    DESELECTED = "deselected"
    PRIVATE_ID = "private id"
    NOT_A_FUNCTION = "not a test function"
    NOT_TRIED = "not tried here"


class NotCollected(str, Enum):
    """Why pytest cannot say which tests a file has."""

    NOT_IMPORTABLE = "not importable"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Unrecorded:
    test: str
    """Its key. If it can have none, the name of its fixture, which its other parameters share."""
    reason: NoBaseline


@dataclass(frozen=True)
class Account:
    with_baseline: int
    without_baseline: tuple[Unrecorded, ...] = ()
    files_not_collected: Mapping[str, NotCollected] = field(default_factory=dict)

    @property
    def collected(self) -> int:
        return self.with_baseline + len(self.without_baseline)
