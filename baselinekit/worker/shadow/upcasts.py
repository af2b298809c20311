"""Finding the upcasts that gain nothing, such as that of `x.float().softmax(-1).to(x.dtype)`.

An operation on 16 bits computes in float32 and rounds once. So does one between an upcast and a downcast.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from baselinekit.worker.shadow.twins import has_values

_ATTRIBUTE = "_baselinekit_upcast"
"""On a float32 storage: the dtype of 16 bits that it was cast from, or a `_OneStep`."""


@dataclass
class _OneStep:
    """The float32 result of one operation on upcast values."""

    kind: str
    elements: int
    was_cast_down: bool = False
    has_other_use: bool = False


class Upcasts:
    def __init__(self) -> None:
        self._steps: list[_OneStep] = []
        self._has_seen_one = False

    def note(self, kind: str, result: torch.Tensor, inputs: Sequence[torch.Tensor]) -> None:
        if (
            kind == "_to_copy"
            and result.dtype == torch.float32
            and inputs[0].itemsize == 2
            and has_values(result)
        ):
            setattr(result.untyped_storage(), _ATTRIBUTE, inputs[0].dtype)
            self._has_seen_one = True
            return
        if not self._has_seen_one:
            return
        floats = [each for each in inputs if each.dtype == torch.float32 and has_values(each)]
        origins = [getattr(each.untyped_storage(), _ATTRIBUTE, None) for each in floats]
        if not any(origins):
            return
        is_downcast = kind == "_to_copy" and result.itemsize == 2
        for origin in origins:
            if isinstance(origin, _OneStep):
                origin.was_cast_down |= is_downcast
                origin.has_other_use |= not is_downcast
        if result.dtype == torch.float32 and has_values(result):
            step = None
            if all(isinstance(origin, torch.dtype) for origin in origins):
                step = _OneStep(kind, result.numel())
                self._steps.append(step)
            setattr(result.untyped_storage(), _ATTRIBUTE, step)

    def add(self, other: "Upcasts") -> None:
        self._steps += other._steps

    def needless(self) -> dict[str, int]:
        """How many elements, by kind of operation."""
        counts: Counter[str] = Counter()
        for step in self._steps:
            if step.was_cast_down and not step.has_other_use:
                counts[step.kind] += step.elements
        return dict(counts)


def dtype_before_upcast(tensor: torch.Tensor) -> torch.dtype:
    origin = getattr(tensor.untyped_storage(), _ATTRIBUTE, None)
    return origin if isinstance(origin, torch.dtype) and origin.is_floating_point else tensor.dtype
