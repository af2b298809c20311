"""Something wrong that is no key's verdict."""

from dataclasses import dataclass
from enum import Enum, auto


class ProblemKind(Enum):
    BROKEN_FILE = auto()
    """A fixture file that has no keys yet cannot be imported."""
    BROKEN_TESTS = auto()
    """Likewise a test file, which may have been broken long before."""
    GAP = auto()
    """A footprint is not what its fixture declares and reads."""
    GAP_IN_PROBES = auto()
    """A footprint lacks only paths that the fixture tested for."""
    GAP_FOR_FILTER = auto()
    """It lacks only what the machine that recorded it may have been unable to see."""
    LEFTOVER_FOOTPRINT = auto()
    """A footprint has outlived its fixture and its keys."""
    UNTRACKED_READ = auto()
    """A fixture reads a file that no other clone will have."""
    UNTRACKED_IN_LISTING = auto()
    """A fixture lists a folder that holds such a file."""
    DAMAGE = auto()
    """A ref, a footprint or an object is missing or unreadable."""
    DISAGREEMENT = auto()
    """Two variants that should compute one function do not."""
    PASSES_AGAIN = auto()
    """A key that is marked `xfail` does."""
    MISSING_REASON = auto()
    UNTRUE_BLOCK = auto()
    NOTHING_MEASURED = auto()
    NOT_UPGRADED = auto()
    """An earlier release has left something that `upgrade` would store."""
    WEAK_FIXTURE = auto()
    """A fixture keeps less than it asks for."""
    PRIVATE_TEXT = auto()
    """Something of a test's is not kept, since it must not be committed."""


@dataclass(frozen=True)
class Problem:
    kind: ProblemKind
    text: str
    fixture: str | None = None
    path: str | None = None
    public_text: str | None = None
    """What stands for `text` wherever it is posted, if that quotes a run."""
    subject: str = ""
    """The key or fixture that `text` is about, if others may have the same problem."""
    cause: str = ""
    """What is alike in their problems, so that those are reported as one."""
    other_fixtures: tuple[str, ...] = ()
    """Of the problems that it stands for too."""

    @classmethod
    def of_key(cls, kind: ProblemKind, text: str, key: str, fixture: str | None = None) -> "Problem":
        """It is one with those that say the same of other keys."""
        return cls(kind, text, fixture, subject=key, cause=text.replace(key, ""))
