"""All the values that come under the same words of a test, and the outputs that they become."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from baselinekit.worker.suites.kept.values import Values, unwatched

MOST_CALLS = 20_000
MOST_BYTES = 512 << 20
MOST_SEPARATE_OUTPUTS = 64
MOST_STRETCHES = 8
FEW_PARTS = 8
_AT_EACH_END = 2
_SMALLEST_MASK = 9000
"""-1e4 is the usual one in 16 bits."""
_SMALLEST_SHARE = 2.0**-28
"""Of the largest in a stretch. A call that is smaller still may be only rounding, and is not raised further."""


def numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name}#{number}"


class Series:
    def __init__(self, name: str) -> None:
        self.name = name
        self.calls: list[tuple[int, Values]] = []
        """Each with its number."""
        self.count = 0
        self.curves: set[str] = set()
        """The stretches that have one number for each call, once `outputs` has made them."""
        self._bytes = 0

    def add(self, values: Values) -> None:
        """Once it is full, each call takes the place of one of the latest."""
        self.count += 1
        self._bytes += sum(getattr(value, "nbytes", 0) for value in values.values())
        if (self._bytes > MOST_BYTES or self.count > MOST_CALLS) and len(self.calls) >= 2 * _AT_EACH_END:
            del self.calls[-_AT_EACH_END]
        self.calls.append((self.count, values))

    @property
    def dropped(self) -> str:
        """The calls for which it had no room."""
        if self.count == len(self.calls):
            return ""
        return f"{self.name}#{len(self.calls) - _AT_EACH_END + 1}-{self.count - _AT_EACH_END}"

    def outputs(self) -> Iterator[tuple[str, Any]]:
        """Of many calls, the first and the last stay apart, and those between them are joined in stretches."""
        parts = max((len(values) for _, values in self.calls), default=1)
        ends = _AT_EACH_END if parts <= FEW_PARTS else 1
        apart, between = self.calls, []
        if len(self.calls) > 2 * ends + 1 and len(self.calls) * parts > MOST_SEPARATE_OUTPUTS:
            apart, between = self.calls[:ends] + self.calls[-ends:], self.calls[ends:-ends]
        for number, values in apart:
            for ending, value in values.items():
                yield numbered(self.name, number) + ending, value
        stretches = min(MOST_STRETCHES, max(1, MOST_SEPARATE_OUTPUTS // 2 // parts))
        length = max(1, -(-len(between) // stretches))
        for start in range(0, len(between), length):
            stretch = between[start : start + length]
            name = f"{self.name}#{stretch[0][0]}-{stretch[-1][0]}"
            self.curves.update(
                name + ending for ending, value in stretch[0][1].items() if not np.shape(value)
            )
            yield from _joined(name, [values for _, values in stretch])


def _joined(name: str, calls: Sequence[Values]) -> Iterator[tuple[str, Any]]:
    members: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for values in calls:
        for ending, value in values.items():
            members[ending][str(getattr(value, "dtype", type(value).__name__))].append(value)
    for ending, by_kind in members.items():
        for kind, alike in by_kind.items():
            whole = name + ending + ("" if len(by_kind) == 1 else f".{kind.removeprefix('torch.')}")
            if isinstance(alike[0], str):
                yield whole, "\n".join(alike)
                continue
            runs = [list(run) for _, run in groupby(alike, np.shape)]
            if isinstance(alike[0], torch.Tensor):
                yield whole, _one_tensor([torch.stack(run) for run in runs])
            else:
                with unwatched():
                    joined = _one_tensor([torch.from_numpy(np.stack(run)) for run in runs]).numpy().copy()
                yield whole, joined
            if len(runs) > 1:
                yield f"{whole}.shapes", np.array([n for run in runs for n in (-len(run), *np.shape(run[0]))])


def _one_tensor(stacks: list[torch.Tensor]) -> torch.Tensor:
    if stacks[0].is_floating_point():
        stacks = _on_one_scale(stacks)
    return stacks[0] if len(stacks) == 1 else torch.cat([stack.reshape(-1) for stack in stacks])


def _on_one_scale(stacks: list[torch.Tensor]) -> list[torch.Tensor]:
    """Raise the small calls nearly to the size of the largest, so that each is judged on about its own scale.

    The factor is continuous, so that rounding cannot make it jump, and no two scales come out the same.
    """
    stacks = [stack if stack.itemsize >= 4 else stack.float() for stack in stacks]
    masks = [_finite_masks(stack) for stack in stacks]
    scales = [_sizes(stack).masked_fill(mask, 0).amax(1) for stack, mask in zip(stacks, masks, strict=True)]
    largest = torch.cat(scales).amax() + torch.finfo(torch.float32).tiny
    raised = []
    for stack, mask, scale in zip(stacks, masks, scales, strict=True):
        factors = ((scale / largest + _SMALLEST_SHARE) ** -0.875)[:, None].where(~mask, 1)
        raised.append(stack * factors.reshape(stack.shape) if stack.numel() else stack)
    return raised


def _sizes(stack: torch.Tensor) -> torch.Tensor:
    """A row for each call."""
    if not stack.numel():
        return stack.new_zeros(len(stack), 1)
    return stack.reshape(len(stack), -1).nan_to_num(0, 0, 0).abs()


def _finite_masks(stack: torch.Tensor) -> torch.Tensor:
    """Where a call has a value such as -1e9 that stands far above all its others, and so says nothing of its scale."""
    with unwatched():
        sizes = _sizes(stack)
        is_largest = sizes == sizes.amax(1, keepdim=True)
        next_largest = sizes.masked_fill(is_largest, 0).amax(1, keepdim=True)
        return is_largest & (sizes >= _SMALLEST_MASK) & (sizes > 100 * next_largest) & (next_largest > 0)
