"""Which variations to try next, and which of those that differ become witnesses."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from baselinekit.model.programs import Code, Name, Program, RecordedCall
from baselinekit.model.witnesses import WitnessKind
from baselinekit.vary import edits, scripts
from baselinekit.vary.change import Change, Line
from baselinekit.vary.differences import Difference
from baselinekit.vary.variations import Variation, variations_of

MOST_CALLS = 24
EXAMPLES_OF_A_CAUSE = 2
_BEST_SIZE, _LARGE = 100, 5000
_SIZES_OF_ROUNDS = (64, 128, 256)


class Cause(NamedTuple):
    """As far as can be told without the line where the sides part."""

    kind: WitnessKind
    callee: str
    mark: str
    lines: frozenset[Line]


@dataclass(frozen=True)
class Tried:
    """A variation that the old side accepts."""

    variation: Variation
    lines: frozenset[Line]
    """Those that it ran in the changed files, on the new side."""
    differences: Sequence[Difference] = ()


class Finding(NamedTuple):
    variation: Variation
    difference: Difference


IsWanted = Callable[[Tried, Difference], bool]
Try = Callable[[Sequence[Variation], IsWanted], list[Tried]]
"""Runs variations on both sides. It gives the valid ones, each with the wanted differences that are no rounding."""


def callee_of(program: Program) -> str:
    """The function or class that the program is about."""
    callees = [
        statement.callee.text for statement in program.statements if isinstance(statement.callee, Code)
    ]
    return callees[-1] if callees else ""


def starting_points(calls: Iterable[tuple[str, RecordedCall]], change: Change) -> list[Variation]:
    """Those that reach a changed function first, and of those one of each callee before a second of any."""
    by_form: dict[object, tuple[tuple[bool, float], Variation]] = {}
    for key, call in calls:
        if any(file in change.files for file, _ in call.functions):
            program = scripts.with_short_names(call.program)
            rank = not change.alters_a_function_among(call.functions), _unfitness_of(program)
            form = _form_of(program)
            if form not in by_form or rank < by_form[form][0]:
                by_form[form] = rank, Variation(key, program)
    counts, ranked = Counter[object](), []
    for (misses, size), variation in sorted(
        by_form.values(), key=lambda each: (each[0][0], -len(each[1].original.statements), each[0][1])
    ):
        counts[misses, callee_of(variation.original)] += 1
        ranked.append(((misses, counts[misses, callee_of(variation.original)], size), variation))
    return [variation for _, variation in sorted(ranked, key=lambda each: each[0])][: 2 * MOST_CALLS]


def size_of(program: Program) -> int:
    return sum(array.values.size for array in program.arrays.values())


def _unfitness_of(program: Program) -> float:
    """A tiny input is often a degenerate one, and a large one is slow."""
    return abs(math.log((size_of(program) + 1) / _BEST_SIZE))


def _form_of(program: Program) -> object:
    """Calls of one form differ only in the numbers and sizes of their arrays."""

    def form(value: object) -> object:
        array = program.arrays.get(value.name) if isinstance(value, Name) else None
        return (array.dtype, array.values.ndim) if array else value

    return tuple(scripts.expression_of(statement.mapped(form)) for statement in program.statements)


@dataclass
class Search:
    change: Change
    seed: int
    reached: set[Line] = field(default_factory=set)
    findings: dict[Cause, list[Finding]] = field(default_factory=dict)
    tried: int = 0
    valid: int = 0
    is_complete: bool = False
    _sources: deque[tuple[Iterator[Variation], int]] = field(default_factory=deque)
    """Each with how many of its variations are taken at a turn."""
    _count_of_sources: int = 0

    def run(self, starts: Sequence[Variation], try_them: Try, has_time: Callable[[], bool]) -> None:
        """The rounds have fixed sizes, so that the time decides only how far it gets."""
        smaller = {
            Variation(start.key, edits.scaled_down(start.original)): start
            for start in starts
            if size_of(start.original) > _LARGE
        }
        taken = self._take([*smaller, *starts], try_them)
        lines = {tried.variation: tried.lines & self.change.lines for tried in taken}
        needless = {
            large
            for small, large in smaller.items()
            if small in lines and lines[small] >= lines.get(large, set())
        }
        valid = [tried for tried in taken if tried.variation not in needless]
        for tried in sorted(valid, key=lambda tried: tried.lines.isdisjoint(self.change.lines))[:MOST_CALLS]:
            self._add_source(tried.variation, 1 if tried.lines.isdisjoint(self.change.lines) else 3)
        sizes = iter(_SIZES_OF_ROUNDS)
        while has_time() and (variations := self._next(next(sizes, _SIZES_OF_ROUNDS[-1]))):
            reached = set(self.reached)
            for tried in self._take(variations, try_them):
                # It has opened a branch, where the other edits may now find something.
                if not reached.issuperset(tried.lines & self.change.lines):
                    own = (
                        edit for edit in tried.variation.edits if edit not in (edits.GRADIENTS, edits.NOISE)
                    )
                    self._add_source(replace(tried.variation, edits=tuple(own)), 6)
                reached |= tried.lines
        self.is_complete = not self._sources

    def _add_source(self, start: Variation, share: int) -> None:
        self._count_of_sources += 1
        self._sources.append(
            (variations_of(start, self.change, self.seed * 1000 + self._count_of_sources), share)
        )

    def _next(self, count: int) -> list[Variation]:
        variations: list[Variation] = []
        while self._sources and len(variations) < count:
            source, share = self._sources.popleft()
            if taken := list(islice(source, share)):
                variations += taken
                self._sources.append((source, share))
        return variations

    def _take(self, variations: Sequence[Variation], try_them: Try) -> list[Tried]:
        asked = Counter[Cause]()

        def is_wanted(tried: Tried, difference: Difference) -> bool:
            """An intended change moves nearly every variation, and each would need two shadows."""
            if difference.drift and not tried.variation.edits:  # Its test's verdict tells of that.
                return False
            cause = self.cause_of(tried, difference)
            asked[cause] += 1
            return (
                len(self.findings.get(cause, ())) < EXAMPLES_OF_A_CAUSE
                and asked[cause] <= 8 * EXAMPLES_OF_A_CAUSE
            )

        valid = try_them(variations, is_wanted)
        self.tried, self.valid = self.tried + len(variations), self.valid + len(valid)
        for tried in valid:
            self.reached |= tried.lines
            for difference in tried.differences:
                self.findings.setdefault(self.cause_of(tried, difference), []).append(
                    Finding(tried.variation, difference)
                )
        return valid

    def cause_of(self, tried: Tried, difference: Difference) -> Cause:
        if difference.kind is WitnessKind.RAISES:
            return Cause(difference.kind, "", difference.mark, frozenset())
        return Cause(
            difference.kind,
            callee_of(tried.variation.program),
            difference.mark,
            tried.lines & self.change.lines,
        )

    def best_findings(self, most: int) -> list[Finding]:
        """The simplest of each cause, and one of each kind and callee before a second of any."""
        counts, ranked = Counter[object](), []
        for cause, findings in self.findings.items():
            counts[cause[:3]] += 1
            counts[cause.kind] += counts[cause[:3]] == 1
            simplest = min(
                findings, key=lambda each: (len(each.variation.edits), size_of(each.variation.program))
            )
            ranked.append(
                ((counts[cause[:3]], counts[cause.kind], list(WitnessKind).index(cause.kind)), simplest)
            )
        return [finding for _, finding in sorted(ranked, key=lambda each: each[0])][:most]
