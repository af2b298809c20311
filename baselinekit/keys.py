"""Keys (`<platform>/<fixture>/<variant>`) and their verdicts."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum
from fnmatch import fnmatchcase

from baselinekit.errors import BaselineError

MAX_KEY_BYTES = 180
_PART = re.compile(r"\w[\w.=,+@-]*")
_RESERVED = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d|git~1)(\..*)?")


class Verdict(str, Enum):
    ERROR = "error"
    CHANGED = "changed"
    REMOVED = "removed"
    NEW = "new"
    UNCHANGED = "unchanged"
    UNMEASURED = "unmeasured"

    def __str__(self) -> str:
        return self.value

    @property
    def moves_ref(self) -> bool:
        return self in (Verdict.CHANGED, Verdict.REMOVED, Verdict.NEW)

    @property
    def needs_reason(self) -> bool:
        return self in (Verdict.CHANGED, Verdict.REMOVED)


def platform_of(key: str) -> str:
    return key.partition("/")[0]


def fixture_of(key: str) -> str:
    return key.partition("/")[2].rpartition("/")[0]


def variant_of(key: str) -> str:
    return key.rpartition("/")[2]


def check_name(kind: str, name: object) -> None:
    """Refuse a name that would escape the store, break a review block or not check out on Windows."""
    if not isinstance(name, str):
        raise BaselineError(f"a {kind} name must be a string, not {name!r}.")
    for part in name.split("/") if kind in ("fixture", "key") else [name]:
        if not _PART.fullmatch(part) or part.endswith("."):
            raise BaselineError(
                f"the {kind} name {name!r} cannot be stored. Each part must start with a letter, digit or "
                "underscore, go on with those or . = , + @ - and not end in a dot. Rename it."
            )
        if _RESERVED.fullmatch(part):
            raise BaselineError(
                f"the {kind} name {name!r} cannot be checked out on Windows. Rename {part!r}."
            )


def check_key(key: str) -> None:
    check_name("key", key)
    if key.count("/") < 2:
        raise BaselineError(f"{key!r} is not a key. Expected <platform>/<fixture>/<variant>.")
    if len(key.encode()) > MAX_KEY_BYTES:
        raise BaselineError(f"the key {key!r} is longer than {MAX_KEY_BYTES} bytes. Shorten its names.")


def case_clashes(keys: Iterable[str]) -> dict[str, str]:
    """Each key that would share a file or folder with another on a disk that ignores case, and that other."""
    seen: dict[str, tuple[str, str]] = {}
    clashes = {}
    for key in keys:
        for path in (key, f"/{fixture_of(key)}"):
            for end in [*(match.start() for match in re.finditer("/", path)), len(path)]:
                spelling, other = seen.setdefault(path[:end].casefold(), (path[:end], key))
                if spelling != path[:end]:
                    clashes[key] = other
    return clashes


def selected(key: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern names the key, its fixture, or a folder of either. No patterns select every key."""
    names = (key, key.partition("/")[2])
    return not patterns or any(
        fnmatchcase(name, pattern) or fnmatchcase(name, pattern.rstrip("/") + "/*")
        for pattern in patterns
        for name in names
    )
