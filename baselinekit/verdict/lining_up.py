"""Which outputs of two runs of an unedited test are compared.

Besides what the test sees, it keeps some values that a refactor is free to add, drop or reshape.
"""

from dataclasses import dataclass, replace

import numpy as np

from baselinekit.model.comparison import Comparison
from baselinekit.model.names_of_outputs import DRAWS, group_of_unseen
from baselinekit.verdict.tensors import Outputs
from baselinekit.wording import first_few


@dataclass(frozen=True)
class LineUp:
    left_out: frozenset[str] = frozenset()
    lost_groups: frozenset[str] = frozenset()
    """Those that the baseline has, and that are not compared."""
    has_other_draws: bool = False

    def of(self, outputs: Outputs) -> Outputs:
        if not self.left_out:
            return outputs
        tensors = {name: tensor for name, tensor in outputs.tensors.items() if name not in self.left_out}
        return replace(outputs, tensors=tensors)

    def told_in(self, comparison: Comparison) -> Comparison:
        if self.lost_groups:
            note = f"Not compared, because it no longer lines up: {first_few(sorted(self.lost_groups))}."
            comparison = replace(comparison, notes=(*comparison.notes, note))
        if self.has_other_draws and not comparison.passed:
            hint = (
                "More or fewer random numbers are drawn before the test draws its inputs, so these values do not "
                "show whether the logic changed. `baselinekit explain` does."
            )
            comparison = replace(comparison, headline="the test drew other numbers", hint=hint)
        return comparison


def line_up(old: Outputs, new: Outputs) -> LineUp:
    if not (old.is_of_test and new.is_of_test):
        return LineUp()
    groups = {name: group_of_unseen(name) for name in (*old.tensors, *new.tensors) if name != DRAWS}
    broken = {group for name, group in groups.items() if group and _form(old, name) != _form(new, name)}
    left_out = {name for name, group in groups.items() if group in broken}
    if left_out == groups.keys():  # Nothing would have been checked.
        broken, left_out = set(), set()
    draws = [side.tensors[DRAWS].raw for side in (old, new) if DRAWS in side.tensors]
    return LineUp(
        frozenset({*left_out, DRAWS}),
        lost_groups=frozenset(broken & {groups.get(name) for name in old.tensors}),
        has_other_draws=len(draws) == 2 and not np.array_equal(draws[0], draws[1]),
    )


def _form(outputs: Outputs, name: str) -> str:
    return outputs.tensors[name].describe() if name in outputs.tensors else ""
