"""The edition that this process measures in, and where that has mattered so far."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from baselinekit.model.editions import CURRENT, FIRST


@dataclass
class Use:
    edition: int = CURRENT
    has_mattered: bool = False
    losses: set[str] = field(default_factory=set)
    """What the first edition does not guard, of what was met."""


_use = Use()


@contextmanager
def using(edition: int) -> Iterator[Use]:
    global _use
    outer, _use = _use, Use(edition)
    try:
        yield _use
    finally:
        _use = outer


def is_first(*, losing: str = "") -> bool:
    """Ask only at a point where the editions would give other results."""
    _use.has_mattered = True
    if losing and _use.edition == FIRST:
        _use.losses.add(losing)
    return _use.edition == FIRST
