"""What `init_weights` and `capture` notice while a key runs, besides what they return."""

from dataclasses import dataclass, field

warnings: list[str] = []
"""For `record` to show."""


@dataclass
class WeightNotes:
    keeps_float32_buffers: bool = True
    float32_buffers: list[str] = field(default_factory=list)
    """Those that were kept although the compute dtype is coarser."""
    uninitialised: list[str] = field(default_factory=list)
    """The parameters that the model's constructor gave no values."""
