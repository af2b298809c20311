from enum import Enum


class Verdict(str, Enum):
    """What became of a key, in the order that reports list them."""

    ERROR = "error"
    CHANGED = "changed"
    REMOVED = "removed"
    NEW = "new"
    UNCHANGED = "unchanged"
    UNMEASURED = "unmeasured"
    FAILING = "failing"
    """Only in a review block: the hook stopped this very change, which was then committed without it."""

    def __str__(self) -> str:
        return self.value

    @property
    def moves_ref(self) -> bool:
        return self in (Verdict.CHANGED, Verdict.REMOVED, Verdict.NEW)

    @property
    def needs_reason(self) -> bool:
        return self in (Verdict.CHANGED, Verdict.REMOVED)
