"""What a shadow run notes as it goes."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from types import FrameType
from typing import Any

import torch

from baselinekit import torch_compat
from baselinekit.model.shadows import INTEGER_CASTS, Choices, NoShadow
from baselinekit.tracing.patching import Patches
from baselinekit.tracing.places import BASELINEKIT
from baselinekit.verdict.tensors import HUGE
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.shadow.flips import Flips
from baselinekit.worker.shadow.ties import error_and_scale
from baselinekit.worker.shadow.twins import has_values
from baselinekit.worker.shadow.upcasts import Upcasts, dtype_before_upcast
from baselinekit.worker.torch_errors import is_out_of_memory

_NOT_THE_MODELS = (BASELINEKIT, os.path.dirname(torch.__file__) + "/", "<")
_PADDING = 16
"""A call counts as having this many more choices, since a share of very few is mostly chance."""


@dataclass
class Evidence:
    why_not: CannotVouch | None = None
    """The first reason why it cannot vouch. The key may catch the error, so it is raised again at the end."""
    has_widened: bool = False
    has_float64: bool = False
    """Whether the key itself computes in float64 anywhere."""
    has_given_numbers: bool = False
    """To Python, whose choices cannot be seen."""
    has_shown_numpy: bool = False
    read_out: float = 0.0
    """The replay's largest relative error where floats became choices or Python numbers."""
    choices: dict[str, Choices] = field(default_factory=dict)
    choices_of_gradients: dict[str, Choices] = field(default_factory=dict)
    """Such as the side of a ReLU, at which the value does not jump. They count only with a backward pass."""
    flips: Flips = field(default_factory=Flips)
    has_settled_ties: bool = False
    has_backward_pass: bool = False
    elements: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """How many were computed, by dtype and kind of operation."""
    functions: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """Which ran each `dtype kind` of 16 bits, in order."""
    upcasts: Upcasts = field(default_factory=Upcasts)
    casts_from_float64: int = 0
    kernels: dict[str, float] = field(default_factory=dict)
    counted_in_kernels: set[tuple[object, str, str]] = field(default_factory=set)
    """The place, kind and dtype of each operation of a Triton kernel, which counts once however often it runs."""
    saved_twins: dict[bytes, Any] = field(default_factory=dict)
    """Those of the storages that were saved, by a hash of their bytes."""

    def restore_later(self, patches: Patches) -> None:
        shared = {id(each): each for each in (self.why_not, *self.saved_twins.values())}
        patches.callback(vars(self).update, deepcopy(vars(self), shared))

    def restore_counts_later(self, patches: Patches) -> None:
        for name in (
            "read_out",
            "choices",
            "choices_of_gradients",
            "elements",
            "functions",
            "casts_from_float64",
        ):
            patches.replace(self, name, deepcopy(getattr(self, name)))

    def refuse(self, why: CannotVouch) -> None:
        self.why_not = self.why_not or why

    def refusal_for(self, error: Exception) -> CannotVouch:
        """For an error in the shadow's own work, and not in the key's."""
        if isinstance(error, CannotVouch):
            why = error
        elif is_out_of_memory(error):
            why = CannotVouch(NoShadow.OUT_OF_MEMORY)
        else:
            name = type(error).__name__
            why = CannotVouch(NoShadow.OUR_FAULT, f"raised {name}", error=f"it raised {name}: {error}")
        self.refuse(why)
        return why

    @contextmanager
    def own_work(self) -> Iterator[None]:
        try:
            with torch_compat.without_dispatch_modes():
                yield
        except Exception as error:
            raise self.refusal_for(error) from None

    def count(self, kind: str, result: torch.Tensor, inputs: Sequence[torch.Tensor]) -> None:
        # torch's own backward pass follows the forward one, and where it sums gradients moves with any refactor.
        node = torch_compat.running_backward_node()
        self.has_backward_pass |= node is not None
        if node is not None and not isinstance(node, torch.autograd.function.BackwardCFunction):
            return
        self._add_elements(kind, result.dtype, result.numel())
        self.upcasts.note(kind, result, inputs)
        if kind in ("_to_copy", "copy") and any(each.dtype == torch.float64 for each in inputs):
            self.casts_from_float64 += result.numel()

    def count_ranking(self, kind: str, values: torch.Tensor) -> None:
        """Its result has no float, so it counts in the dtype of what it ranks."""
        self._add_elements(kind, dtype_before_upcast(values), values.numel())

    def count_elements(self, kind: str, dtype: torch.dtype, count: int) -> None:
        """Also in the backward pass, and with no function to blame."""
        self.elements[_name_of(dtype)][kind] += count

    def count_in_kernel(self, kind: str, dtype: torch.dtype, kernel: str) -> None:
        """One operation in the source of a Triton kernel."""
        self._add_elements(kind, dtype, 1, kernel)

    def _add_elements(self, kind: str, dtype: torch.dtype, count: int, function: str = "") -> None:
        self.count_elements(kind, dtype, count)
        if dtype.itemsize == 2:
            self.functions[f"{_name_of(dtype)} {kind}"][function or _running_function()] = None

    def note_choices(self, kind: str, made: Choices, *, moves_only_gradients: bool = False) -> None:
        by_kind = self.choices_of_gradients if moves_only_gradients else self.choices
        near_ties, size = max(made.near_ties, made.flipped), max(made.count, made.flipped) + _PADDING
        made = replace(
            made,
            near_ties=near_ties,
            flip_percent=100 * made.flipped // size,
            tie_percent=100 * near_ties // size,
            function=_running_function() if made.flipped else "",
        )
        by_kind[kind] = by_kind.get(kind, Choices()) + made
        if moves_only_gradients:
            self.flips.have_reached_gradients |= bool(made.flipped)
        elif kind != INTEGER_CASTS:
            self.flips.count += made.flipped

    def note_leaving(self, *tensors: torch.Tensor) -> None:
        """Their values go to Python or NumPy."""
        if self.flips.have_reached(tensors):
            self.flips.reach_python(running_frame())

    def note_kernel(self, name: str, dtype: torch.dtype, relative_error: float) -> None:
        """An error below that of one rounding is luck."""
        dtype = dtype.to_real()
        kernel = f"{_name_of(dtype)} {name}"
        self.kernels[kernel] = max(self.kernels.get(kernel, torch.finfo(dtype).eps / 2), relative_error)

    def note_read_out(self, real: torch.Tensor, twin: torch.Tensor) -> None:
        if has_values(real) and not real.is_complex():
            error, scale = error_and_scale(real, twin)
            if not (error < scale / 1000 and scale < HUGE):
                is_ordinary = (twin.abs() < HUGE) & real.isfinite()
                scale = float(torch.maximum(twin.abs(), real.abs()).where(is_ordinary, 0).max())
                error = float((twin - real).where(is_ordinary, 0).abs().max())
            self.read_out = max(self.read_out, error / scale if scale else 0.0)


@cache
def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def running_frame() -> FrameType | None:
    """The innermost that is neither torch's nor ours."""
    frame: FrameType | None = sys._getframe()
    while frame and (
        frame.f_code.co_filename.startswith(_NOT_THE_MODELS) or "/triton/runtime/" in frame.f_code.co_filename
    ):
        frame = frame.f_back
    return frame


def _running_function() -> str:
    frame = running_frame()
    if frame is None:
        return ""
    return str(getattr(frame.f_code, "co_qualname", frame.f_code.co_name)).rpartition("<locals>.")[2]
