"""One run of a kernel in the interpreter."""

from collections.abc import Callable
from dataclasses import dataclass, field

from baselinekit.worker.kernels.memory import Memory
from baselinekit.worker.launches import Array, Trace


@dataclass
class Run:
    """This one computes in the kernel's own dtypes and watches nothing. A shadow makes two of other kinds."""

    memory: Memory
    trace: Trace = field(default_factory=Trace)
    is_wide: bool = False
    has_tf32: bool = False

    def choose(self, kind: str, decide: Callable[..., Array], *floats: Array) -> Array:
        """Everything that is decided from floats passes through here."""
        return decide(*floats)

    def count(self, kind: str, dtype: str) -> None:
        """An operation has rounded its result to the dtype, which is one of Triton's names."""

    def count_rounding(self, place: object, dtype: str) -> None:
        """The result of a cast to 16 bits has been computed with."""

    def count_integers(self, integers: Array, floats: Array) -> None:
        """They have been cast to 16 bits."""
