"""What a fixture is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

from baselinekit.authoring import context
from baselinekit.authoring.draws import ALIGNMENT, Draws, Seed, Shape
from baselinekit.authoring.weight_notes import WeightNotes
from baselinekit.errors import BaselineError
from baselinekit.model.keys import Key
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.wording import suggestion

if TYPE_CHECKING:
    import torch

Result = TypeVar("Result")
Module = TypeVar("Module", bound="torch.nn.Module")
Timer = Callable[[Callable[[], object], float | None], None]


class Case:
    """One key's parameters, and inputs that have the same bits on every machine.

    Attributes:
        key, platform, variant: What is being measured.
        device: The platform's device, such as `"cuda"`.
        params: The variant's parameters.
        precision: The name of the compute dtype: the variant's `dtype`, or else `"float32"`.
        rank, ranks: Which of how many processes this is. Without `ranks=`, they are 0 and 1.
        draw: Seeded NumPy arrays, for fixtures that do without torch.
    """

    def __init__(
        self,
        key: str,
        device: str,
        params: Mapping[str, Any],
        timer: Timer | None = None,
        *,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        self.key = str(key)
        self.platform = Key(key).platform
        self.variant = Key(key).variant
        self.device = device
        self.params = dict(params)
        self.precision = precision_of(params.get("dtype", "float32"))
        self.rank, self.ranks = rank, ranks
        self.draw = Draws()
        self._timer = timer
        self._weight_notes = WeightNotes()

    @property
    def dtype(self) -> "torch.dtype":
        """The compute dtype, as torch has it."""
        import torch

        dtype: torch.dtype = getattr(torch, self.precision)
        return dtype

    def tensor(self, values: NDArray[Any], dtype: str | None = None) -> "torch.Tensor":
        """An array as a tensor on the device. Floats take the compute dtype unless `dtype` names another."""
        import torch

        context.current().named_packages.add("torch")
        tensor = torch.from_numpy(values)
        if dtype:
            wanted = getattr(torch, dtype)
        else:
            wanted = self.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.to(wanted, copy=tensor.data_ptr() % ALIGNMENT != 0).to(self.device)

    def randn(self, *shape: Shape, mean: float = 0.0, std: float = 1.0, seed: Seed = None) -> "torch.Tensor":
        """Normal values, on the device and in the compute dtype."""
        return self.tensor(self.draw.normal(_sizes(shape), mean, std, seed=seed))

    def rand(self, *shape: Shape, low: float = 0.0, high: float = 1.0, seed: Seed = None) -> "torch.Tensor":
        """Uniform values, on the device and in the compute dtype."""
        return self.tensor(self.draw.uniform(_sizes(shape), low, high, seed=seed))

    def randint(self, low: int, high: int, shape: Shape, *, seed: Seed = None) -> "torch.Tensor":
        """int64 values from `low` up to, but without, `high`, on the device."""
        return self.tensor(self.draw.integers(low, high, shape, seed=seed))

    def init_weights(
        self, model: Module, *, gain: float = 1.0, seed: Seed = 0, keep: str | Sequence[str] = ()
    ) -> Module:
        """Replace every parameter with seeded values, and move the model to the device and compute dtype.

        Matrices have a deviation of `gain / sqrt(fan_in)`, which keeps activations large enough for bugs to
        show. Biases are not zero, and norm weights not one. A parameter's values follow from its name, so
        adding another leaves them alone. Norms get running statistics other than 0 and 1. Other buffers keep
        their values, and stay float32 where the compute dtype would round them. Parameters that the model left
        uninitialised are named in the output `init_weights.uninitialised`.

        Args:
            keep: Globs of the parameters or modules to leave as the model made them, such as a gate that starts at 0.
        """
        from baselinekit.authoring import weights

        weights.initialise(
            model,
            self.draw,
            self._weight_notes,
            gain=gain,
            seed=seed,
            keep=[keep] if isinstance(keep, str) else list(keep),
        )
        weights.move(model, self.device, self.dtype, self._weight_notes)
        return model

    def timed(self, step: Callable[[], Result], *, items: float | None = None) -> Result:
        """Call `step` once and return its result. `baselinekit bench` times this step, not the whole fixture.

        Args:
            items: How many items one step handles, such as the batch size, for the throughput.
        """
        result = step()
        if self._timer:
            self._timer(step, items)
        return result


def precision_of(dtype: object) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in DTYPES:
        raise BaselineError(f"the dtype {dtype!r} is not known. {suggestion(name, DTYPES)}")
    return name


def _sizes(shape: Sequence[Shape]) -> list[int]:
    return [size for part in shape for size in (part if isinstance(part, Sequence) else [part])]
