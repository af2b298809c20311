"""Lining two runs' operations up by their values, to find where the runs part.

An operation whose value the other run also computed, anywhere, is harmless, and so is all that only feeds such
operations. That passes over whatever a refactor has added, removed or reordered.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from baselinekit.model.operation_logs import LogEntry, OperationLog, Place

IN_FLOAT64 = 1e-11
IN_OWN_DTYPE = 2.0**-17
"""How far two fingerprints may lie apart, over their norm. With 16 bits it is the dtype's step."""
_STEPS = {"torch.bfloat16": 2.0**-7, "torch.float16": 2.0**-10}
_NOISE_OF_A_ZERO = 1e-14


class Parting(NamedTuple):
    """In each run, the operations that lead up to the first value which the other computes differently."""

    old: list[LogEntry]
    new: list[LogEntry]


def parting(
    old: OperationLog, new: OperationLog, tolerance: float, in_new: Callable[[Place], Place | None]
) -> Parting:
    """`in_new` gives the place of an old line that has not been edited."""
    old_cone, new_cone = _cone(old, _novel(old, new, tolerance)), _cone(new, _novel(new, old, tolerance))
    old_places = {at: in_new(old.entries[at].stack[0]) if old.entries[at].stack else None for at in old_cone}
    new_places = {at: new.entries[at].stack[0] if new.entries[at].stack else None for at in new_cone}
    old_kinds = {at: (old.entries[at].op, place) for at, place in old_places.items() if place}
    new_kinds = {at: (new.entries[at].op, place) for at, place in new_places.items() if place}
    shared = {*old_kinds.values()} & {*new_kinds.values()}
    return Parting(
        _leading_up(old, old_cone, [at for at, kind in old_kinds.items() if kind in shared]),
        _leading_up(new, new_cone, [at for at, kind in new_kinds.items() if kind in shared]),
    )


def in_other_dtypes(old: OperationLog, new: OperationLog) -> Parting:
    """For a change of precision, after which the shadows have the same values."""
    return Parting(
        *(
            [one.entries[at] for at in sorted(_novel(one, other, IN_FLOAT64, by_dtype=True))]
            for one, other in ((old, new), (new, old))
        )
    )


def first_new_value(brief: OperationLog, new: OperationLog) -> LogEntry | None:
    """For the same code under other libraries, whose recorded log may stop early."""
    novel = _novel(new, brief, IN_FLOAT64)
    largest = max((entry.value.size for entry in brief.entries if entry.value), default=0)
    known = len(new.entries) if brief.is_whole else len(brief.entries) * 9 // 10
    candidates = (new.entries[at] for at in _cone(new, novel) if at < known)
    return next(
        (entry for entry in candidates if entry.stack and entry.value and entry.value.size <= largest), None
    )


def _novel(log: OperationLog, other: OperationLog, tolerance: float, *, by_dtype: bool = False) -> set[int]:
    """The entries whose values `other` lacks."""
    by_size = defaultdict(list)
    for entry in other.entries:
        if entry.value:
            by_size[entry.value.size, entry.dtype if by_dtype else ""].append(entry.value)
    known = {kind: sorted(set(values)) for kind, values in by_size.items()}
    novel = set()
    for at, entry in enumerate(log.entries):
        if value := entry.value:
            share = _STEPS.get(entry.dtype, tolerance) if tolerance == IN_OWN_DTYPE else tolerance
            allowed = share * value.norm + (_NOISE_OF_A_ZERO if tolerance else 0)
            values = known.get((value.size, entry.dtype if by_dtype else ""), [])
            start = bisect.bisect_left(values, value.sum - allowed, key=lambda each: each.sum)
            end = bisect.bisect_right(values, value.sum + allowed, key=lambda each: each.sum)
            if not any(
                abs(each.norm - value.norm) <= allowed
                and abs(each.of_huge - value.of_huge) <= share * abs(value.of_huge)
                for each in values[start:end]
            ):
                novel.add(at)
    return novel


def _cone(log: OperationLog, novel: set[int]) -> list[int]:
    """The novel entries that reach an output through novel marks alone. All of them, if the outputs are unknown."""
    return _ancestors(log, novel & log.outputs if log.outputs and log.is_whole else novel, novel)


def _ancestors(log: OperationLog, starts: Iterable[int], within: Collection[int]) -> list[int]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = {at for at in log.entries[waiting.pop()].inputs if at in within} - found
        found |= new
        waiting += new
    return sorted(found)


def _leading_up(log: OperationLog, cone: Sequence[int], with_counterparts: Sequence[int]) -> list[LogEntry]:
    """Starting from the first operation that both runs have leaves out additions that join in later."""
    chosen = _ancestors(log, with_counterparts[:1], set(cone)) if with_counterparts else cone
    return [log.entries[at] for at in chosen]
