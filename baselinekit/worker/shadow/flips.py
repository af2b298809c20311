"""Following which values depend on a choice that rounding has flipped, so that it excuses no others."""

import linecache
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import FrameType

import torch

from baselinekit import torch_compat
from baselinekit.worker.shadow.twins import is_plain

_ATTRIBUTE = "_baselinekit_after_flip"
"""On a storage."""


@dataclass
class Flips:
    count: int = 0
    of_whole_numbers: set[str] = field(default_factory=set)
    """The kinds of operation that flipped a choice among such."""
    have_reached_gradients: bool = False
    """Whether one has flipped that moves only what the backward pass computes, such as the side of a ReLU."""
    are_out_of_sight: bool = False
    """Whether their effects have left torch's operations, so that any output may depend on them."""

    @property
    def exist(self) -> bool:
        return bool(self.count or self.have_reached_gradients)

    def have_reached(self, tensors: Iterable[torch.Tensor]) -> bool:
        return self.exist and any(
            not is_plain(tensor) or hasattr(tensor.untyped_storage(), _ATTRIBUTE) for tensor in tensors
        )

    def follow(self, inputs: Iterable[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
        """Through an operation that makes no choice itself."""
        if self.are_moving_a_gradient or self.have_reached(inputs):
            self.reach(outputs)

    @property
    def are_moving_a_gradient(self) -> bool:
        return self.have_reached_gradients and torch_compat.running_backward_node() is not None

    def reach(self, tensors: Sequence[torch.Tensor]) -> None:
        for tensor in filter(is_plain, tensors):
            setattr(tensor.untyped_storage(), _ATTRIBUTE, True)

    def reach_python(self, reader: FrameType | None) -> None:
        """An assertion can only end the run, so nothing comes of what it reads."""
        if not (
            reader and "assert" in linecache.getline(reader.f_code.co_filename, reader.f_lineno).split("#")[0]
        ):
            self.are_out_of_sight = True

    def lose_sight(self) -> None:
        """Where values are about to pass through something that cannot be followed."""
        self.are_out_of_sight |= self.exist
