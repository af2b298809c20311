"""A call with some edits, and the order in which those of one call are tried."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest

import numpy as np

from baselinekit.model.programs import Program
from baselinekit.vary import edits
from baselinekit.vary.change import Change
from baselinekit.vary.edits import Edit

COMBINATIONS = 120
"""How many are drawn for a call, after each edit has been tried alone."""


@dataclass(frozen=True, eq=False)
class Variation:
    key: str
    """That of the test which made the call."""
    original: Program
    edits: tuple[Edit, ...] = ()
    seed: int = 0

    @cached_property
    def program(self) -> Program:
        """Each edit has its own draws, so that dropping one leaves the others as they were."""
        program = self.original
        for edit in self.edits:
            program = edit.apply(program, np.random.default_rng([self.seed, zlib.crc32(edit.words.encode())]))
        return edits.sorted_like(self.original, program).without_unused_arrays()

    @property
    def words(self) -> str:
        return ", ".join(edit.words for edit in self.edits if edit.words) or (
            "smaller inputs" if self.edits else "none"
        )

    def with_edits(self, *more: Edit) -> "Variation":
        return replace(self, edits=(*self.edits, *more))


def variations_of(start: Variation, change: Change, seed: int) -> Iterator[Variation]:
    """Breadth finds more than depth. Tests often call with degenerate values, so most edits come with noise."""
    families, draws = edits.families(start.program, change), np.random.default_rng(seed)
    singles = [edit for edit in chain.from_iterable(zip_longest(*families)) if edit]
    has_gradients = start.program.takes_gradients or edits.has_an_optimiser(start.program)
    gradients = () if has_gradients else (edits.GRADIENTS,)

    def with_noise(chosen: Sequence[Edit], *more: Edit) -> Variation:
        # Noise goes after the edits that repeat elements, and before those that set the values.
        sizes, others = ([edit for edit in chosen if edit.sets_values == kind] for kind in (False, True))
        return replace(start.with_edits(*sizes, edits.NOISE, *others, *more), seed=start.seed or seed)

    yield with_noise([])
    yield with_noise([], *gradients)
    yield from (with_noise([edit], *gradients) for edit in singles)
    yield from (replace(start.with_edits(edit), seed=start.seed or seed) for edit in singles)
    for _ in range(COMBINATIONS):
        chosen = [families[number] for number in draws.integers(len(families), size=draws.integers(2, 4))]
        varied = with_noise(
            [family[draws.integers(len(family))] for family in chosen], *gradients[: draws.integers(2)]
        )
        yield replace(varied, seed=start.seed or int(draws.integers(1, 1 << 30)))
