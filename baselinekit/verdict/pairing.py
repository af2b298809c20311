"""Judgement the old output that each of a test's new outputs continues, whatever both are called.

A test's outputs are named after the project's code, so a refactor renames, adds and removes some of them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from baselinekit.model.owners import Owners, without_numbers
from baselinekit.verdict.tensors import Floats, Outputs, Tensor
from baselinekit.wording import first_few

Value = TypeVar("Value")


@dataclass(frozen=True)
class Pairing:
    renamed: Mapping[str, str] = field(default_factory=dict)
    """What each old output is to be called, where that is not its own name."""
    gone: Collection[str] = ()
    """Old outputs of something that is no longer there, such as a function that was inlined."""
    gained: Collection[str] = ()
    """New outputs of something that was not there, such as a buffer."""

    def of_old_side(self, by_name: Mapping[str, Value]) -> dict[str, Value]:
        return {self.renamed.get(name, name): each for name, each in by_name.items() if name not in self.gone}

    def old_side(self, outputs: Outputs) -> Outputs:
        return replace(outputs, tensors=self.of_old_side(outputs.tensors), owners=None)

    def new_side(self, outputs: Outputs) -> Outputs:
        kept = {name: each for name, each in outputs.tensors.items() if name not in self.gained}
        return replace(outputs, tensors=kept, owners=None)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.gone:
            notes.append(f"The test no longer gives {first_few(sorted(self.gone))}.")
        if self.gained:
            notes.append(
                f"Not guarded until `record --force`, because it is new: {first_few(sorted(self.gained))}."
            )
        return tuple(notes)


def pair(old: Outputs, new: Outputs) -> Pairing:
    if not (old.owners and new.owners) or old.tensors.keys() == new.tensors.keys():
        return Pairing()
    # One more call of a function moves the numbers of all that follow, so such names prove nothing.
    unsure = {without_numbers(name) for name in old.tensors.keys() ^ new.tensors.keys()}
    pairs = {name: name for name in old.tensors if without_numbers(name) not in unsure}
    pairs |= _pairs_by_value(
        {name: each for name, each in old.tensors.items() if name not in pairs},
        {name: each for name, each in new.tensors.items() if name not in pairs},
    )
    taken = set(pairs.values())
    pairs |= {name: name for name in old.tensors.keys() & new.tensors.keys() - pairs.keys() - taken}
    missing, added = old.tensors.keys() - pairs.keys(), new.tensors.keys() - set(pairs.values())
    vanished = old.owners.all - new.owners.all - _owners_of(pairs, old.owners)
    appeared = new.owners.all - old.owners.all - _owners_of(pairs.values(), new.owners)

    renamed = {before: after for before, after in pairs.items() if before != after}
    renamed |= {name: f"{name} (as it was)" for name in missing if name in new.tensors}
    # If one owner has vanished and another has appeared, they may be one thing whose values have changed.
    if not pairs or (vanished and appeared):
        return Pairing(renamed)
    inlined, incidental = vanished & old.owners.may_go, appeared & new.owners.may_come
    return Pairing(
        renamed,
        gone={name for name in missing if old.owners.of(name) in inlined},
        gained={name for name in added if new.owners.of(name) in incidental},
    )


def _owners_of(names: Iterable[str], owners: Owners) -> set[str | None]:
    return set(map(owners.of, names))


def _pairs_by_value(old: Mapping[str, Tensor], new: Mapping[str, Tensor]) -> dict[str, str]:
    """Among outputs of one dtype and shape, the closest go together. Comparing them then tells whether they moved."""
    by_form = defaultdict(list)
    for name, tensor in new.items():
        by_form[tensor.describe()].append((name, _Sample.of(tensor)))
    candidates = []
    for before, tensor in old.items():
        sample = _Sample.of(tensor)
        for after, other in by_form[tensor.describe()]:
            candidates.append((sample.distance_from(other), before != after, before, after))
    pairs: dict[str, str] = {}
    taken = set()
    for _, _, before, after in sorted(candidates):
        if before not in pairs and after not in taken:
            pairs[before] = after
            taken.add(after)
    return pairs


class _Sample(NamedTuple):
    """Enough of an output to tell it from its neighbours."""

    block: int
    """That of its sketch, or 0."""
    values: Floats
    extremes: Floats

    @classmethod
    def of(cls, tensor: Tensor) -> "_Sample":
        if tensor.sketch or not tensor.size:
            values = tensor.raw.astype(np.float64)
        else:
            _, values = next(tensor.chunks(1024))
        return cls(tensor.sketch.block if tensor.sketch else 0, values, np.array(tensor.extremes()[:2]))

    def distance_from(self, other: "_Sample") -> float:
        are_alike = (self.block, self.values.size) == (other.block, other.values.size)
        with np.errstate(all="ignore"):
            errors = np.abs(self.values - other.values if are_alike else self.extremes - other.extremes)
        return float(np.fmax.reduce(errors, initial=0))
