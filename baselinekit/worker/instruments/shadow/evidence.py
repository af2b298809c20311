"""What a shadow run notes as it goes."""

import os
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from types import FrameType

import torch

from baselinekit.compare.tensors import HUGE
from baselinekit.tracing.places import BASELINEKIT
from baselinekit.worker import torch_compat
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.instruments.shadow.twins import is_plain

_NOT_THE_MODELS = (BASELINEKIT, os.path.dirname(torch.__file__) + "/", "<")


@dataclass
class Evidence:
    why_not: CannotVouch | None = None
    """The first reason why it cannot vouch."""
    has_widened: bool = False
    has_flipped: bool = False
    """Whether rounding would have changed some decision."""
    has_given_numbers: bool = False
    """To Python, whose decisions cannot be seen."""
    has_shown_numpy: bool = False
    read_out: float = 0.0
    """The replay's largest relative distance where floats became choices or Python numbers."""
    elements: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """How many were computed, by dtype and kind of operation."""
    functions: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """Which ran each `dtype kind` of 16 bits, in order."""

    def refuse(self, why: CannotVouch) -> None:
        self.why_not = self.why_not or why

    def count(self, kind: str, result: torch.Tensor) -> None:
        # torch's own backward pass follows the forward one, and where it sums gradients moves with any refactor.
        node = torch_compat.running_backward_node()
        if node is not None and not isinstance(node, torch.autograd.function.BackwardCFunction):
            return
        dtype = str(result.dtype).removeprefix("torch.")
        self.elements[dtype][kind] += result.numel()
        if result.itemsize == 2:
            self.functions[f"{dtype} {kind}"][_running_function()] = None

    def note_read_out(self, real: torch.Tensor, twin: torch.Tensor) -> None:
        if is_plain(real) and real.numel() and not real.is_complex():
            is_ordinary = (twin.abs() < HUGE) & real.isfinite()
            scale = float(torch.maximum(twin.abs(), real.abs()).where(is_ordinary, 0).max())
            error = float((twin - real).where(is_ordinary, 0).abs().max())
            self.read_out = max(self.read_out, error / scale if scale else 0.0)


def _running_function() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_MODELS):
        frame = frame.f_back
    if frame is None:
        return ""
    return str(getattr(frame.f_code, "co_qualname", frame.f_code.co_name)).rpartition("<locals>.")[2]
