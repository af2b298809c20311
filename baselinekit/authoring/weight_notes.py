"""What passes between a case and `init_weights`. Unlike `weights.py`, this needs no torch."""

from dataclasses import dataclass, field


@dataclass
class WeightNotes:
    """What `init_weights` notices, and is told."""

    keeps_float32_buffers: bool = True
    float32_buffers: list[str] = field(default_factory=list)
    """Those that were kept although the compute dtype is coarser."""
    uninitialised: list[str] = field(default_factory=list)
    """The parameters that the model's constructor gave no values."""
