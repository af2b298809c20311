"""One launch of a Triton kernel."""

import inspect
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np
import torch

Array = np.ndarray[Any, Any]
Lines = tuple[tuple[str, int], ...]
"""The file and line of each running function of a kernel, the innermost first."""
LANGUAGE = "__language__"
"""The global through which a rewritten kernel reaches our code."""
_MOST_VALUES_OF_A_LINE = 1 << 18


class Unsupported(Exception):
    """Says what a kernel does that cannot be interpreted or widened, as in `has inline assembly`."""


@dataclass(frozen=True)
class Launch:
    kernel: Any
    arguments: inspect.BoundArguments
    grid: tuple[int, int, int]
    tensors: tuple[torch.Tensor, ...]

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)


@dataclass
class Trace:
    """What a launch did, for `explain`."""

    keeps_values: bool = False
    written: list[torch.Tensor] = field(default_factory=list)
    values: dict[Lines, list[Array]] = field(default_factory=dict)
    """What each line assigned, returned or stored, in the order in which the lines first ran."""
    dtypes: dict[Lines, str] = field(default_factory=dict)
    """For the lines that round to 16 bits, which their values in a shadow do not show."""
    _counts: Counter[Lines] = field(default_factory=Counter)

    def note_dtype(self, dtype: str) -> None:
        self.dtypes[_running_lines()] = dtype

    def note(self, values: Array) -> None:
        lines = _running_lines()
        if self._counts[lines] < _MOST_VALUES_OF_A_LINE:
            self._counts[lines] += values.size
            self.values.setdefault(lines, []).append(values.astype(np.float64).ravel())


def kernel_frames() -> Iterator[FrameType]:
    """The innermost first, less those of Triton's own functions, such as `tl.sum`."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if LANGUAGE in frame.f_globals and not frame.f_globals["__name__"].startswith("triton."):
            yield frame
        frame = frame.f_back


def _running_lines() -> Lines:
    return tuple((frame.f_code.co_filename, frame.f_lineno) for frame in kernel_frames())


def place_in_kernel() -> object:
    """It is the same each time that one operation of the source runs."""
    frame = next(kernel_frames(), None)
    return frame and (frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)
