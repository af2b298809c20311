"""What `list`, `status` and `explain` found. The fields are those of their JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from baselinekit.model.comparison import Comparison
from baselinekit.model.entries import Entry
from baselinekit.model.keys import Key


@dataclass(frozen=True)
class ListedKey:
    key: Key
    sha256: str | None
    file: str | None
    tags: Sequence[str]
    note: str | None
    """Why it would not run here."""


@dataclass(frozen=True)
class Listing:
    results: Sequence[ListedKey]
    problems: Sequence[str]


@dataclass(frozen=True)
class TouchedKey:
    key: Key
    touched_by: Sequence[str]
    state: str
    """`will run`, `in the memo`, or why it is unmeasured here."""


@dataclass(frozen=True)
class Status:
    total: int
    touched: Sequence[TouchedKey]
    unrecorded_files: Sequence[str]
    recorded: Sequence[Entry]
    """Baselines that differ from HEAD's."""
    left_behind: Mapping[Key, Key]
    without_shadow: Mapping[Key, str]
    """Why each has none."""


@dataclass(frozen=True)
class Explanation:
    key: Key
    commit: str
    subject: str
    causes: Mapping[str, Comparison]
    """What each of `code`, `environment` and `nondeterminism` did, for those that moved the value."""
    within_tolerance: bool
    files: Sequence[str]
    environment_changes: Sequence[str]
