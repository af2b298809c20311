"""What `init_weights` and `capture` notice while a key runs, besides what they return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

warnings: list[str] = []
"""For `record` to show."""
captured_layers: set[str] = set()
"""The names that `capture` gave."""
earlier_names: Callable[[Any], dict[str, str] | None] | None = None
"""Set for `explain`. It tells what a model's weights were called in the recorded code."""


@dataclass
class WeightNotes:
    keeps_float32_buffers: bool = True
    float32_buffers: list[str] = field(default_factory=list)
    """Those that were kept although the compute dtype is coarser."""
    uninitialised: list[str] = field(default_factory=list)
    """The parameters that the model's constructor gave no values."""
