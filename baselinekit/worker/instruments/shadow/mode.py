"""Running each operation on the fixture's tensors and on their twins."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from baselinekit.model.shadows import NoShadow
from baselinekit.worker import torch_compat
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.instruments.shadow import operations, sampling, twins
from baselinekit.worker.instruments.shadow.evidence import Evidence
from baselinekit.worker.instruments.shadow.operations import OperationFacts, Role
from baselinekit.worker.instruments.shadow.twins import WIDE
from baselinekit.worker.torch_errors import is_out_of_memory

_ONE_AT_A_TIME = threading.RLock()
"""The default dtype is one for all threads."""


class Widening(torch_compat.DispatchMode):
    def __init__(self, evidence: Evidence, *, jitter: bool) -> None:
        """With `jitter` the replay is made wrong on purpose, which moves the twins only if it leaks into them."""
        super().__init__()
        self.evidence = evidence
        self.jitter = jitter

    def on_operation(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if any(kind not in (torch.Tensor, torch.nn.Parameter) for kind in types):
            return (
                NotImplemented  # A subclass turns it into operations on plain tensors, which come back here.
            )
        try:
            call = _Call(function, args, kwargs, self)
            # Autograd takes these apart before they get here, except in inference mode.
            if call.operation.is_composite and all(map(twins.is_plain, call.inputs)):
                with self:
                    return torch_compat.run_in_parts(function, *args, **call.kwargs)
            with _ONE_AT_A_TIME:
                return call.run()
        except CannotVouch as reason:
            self.evidence.refuse(reason)  # The fixture might catch it.
            raise


class _Call:
    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], mode: Widening) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.operation: OperationFacts = operations.describe(function)
        self.evidence, self.jitter = mode.evidence, mode.jitter
        self.named = dict(zip(self.operation.argument_names, args, strict=False)) | kwargs
        self.inputs = list(tensors_in([*args, *kwargs.values()]))
        self.written_names = operations.written_by(self.operation, self.named)
        self.written = list(tensors_in([self.named.get(name) for name in sorted(self.written_names)]))

    def run(self) -> Any:
        role = self.operation.role
        if (
            role is Role.VIEWS
            and all(map(twins.is_plain, self.inputs))
            and "nested" not in self.operation.kind
        ):
            return self._view()
        if any(
            each.dtype not in WIDE and not each.is_meta and twins.is_inexact(each) for each in self.inputs
        ):
            return self._copy_bytes()
        if role is Role.DRAWS:
            return self._draw()
        if role is Role.MOVES and self._stays_exact():
            return self._move()
        return self._compute()

    def _real(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def _with(self, function: Callable[..., Any], named: dict[str, Any]) -> Any:
        values = list(named.values())
        return function(*values[: len(self.args)], **{name: named[name] for name in self.kwargs})

    def _view(self) -> Any:
        if (
            self.operation.kind == "lift_fresh"
            and self.evidence.has_shown_numpy
            and self.args[0].is_floating_point()
        ):
            raise CannotVouch(NoShadow.NUMPY)
        return self._real()

    def _copy_bytes(self) -> Any:
        if self.operation.kind != "copy" or not all(map(twins.fills_its_storage, self.inputs)):
            raise CannotVouch(NoShadow.VIEWS_BITS)
        target, source = self.inputs
        if target.dtype != source.dtype or not twins.is_inexact(source):
            raise CannotVouch(NoShadow.VIEWS_BITS)
        result = self._real()
        twins.copy_storage(target, source)
        return result

    def _stays_exact(self) -> bool:
        """If so it needs no twin, which spares the memory of one for each weight."""
        if not all(map(twins.is_plain, self.inputs)) or not all(map(twins.fills_its_storage, self.written)):
            return False
        if operations.reads_no_values(self.operation):
            return True
        source = self.named.get("src", self.inputs[0])
        target = self.written[0].dtype if self.written else self.named.get("dtype") or source.dtype
        is_lossless = target == source.dtype or (
            target == torch.float32 and source.dtype in WIDE and source.itemsize == 2
        )
        return is_lossless and not twins.is_inexact(source)

    def _move(self) -> Any:
        if not operations.reads_no_values(self.operation):
            twins.check(self.named.get("src", self.inputs[0]))
        result = self._real()
        if twins.is_narrow(result) and twins.is_plain(result):
            twins.note_exact(result)
        return result

    def _draw(self) -> Any:
        """It is drawn once, from probabilities that are the same on every machine."""
        widened = {name: self._widened(name, value) for name, value in self.named.items()}
        state = (self.named.get("generator") or torch.default_generator).get_state()
        inputs = {
            name: widened[name].to(value.dtype)
            if twins.is_narrow(value) and name not in self.written_names
            else value
            for name, value in self.named.items()
        }
        result = self._with(self.function, inputs)
        if twins.is_narrow(result):
            twin = sampling.twin_of_draw(self.operation.kind, result, widened, state)
            (twins.write if self.written else twins.pair)(
                result, result.to(WIDE[result.dtype]) if twin is None else twin
            )
        return result

    def _compute(self) -> Any:
        operation = self.operation
        widened = {name: self._widened(name, value) for name, value in self.named.items()}
        state = torch.get_rng_state() if operation.is_seeded else None
        if operation.role is Role.STEPS:  # Before it runs, since it may work in place.
            self._note_read_out(widened, self.named)
        result = self._replay(widened)
        outputs = list(tensors_in([result]))
        if not any(map(twins.is_narrow, (*self.inputs, *outputs))):
            return result
        twin = self._in_float64(widened, state)
        if self._reads_out(outputs):
            self._note_read_out(widened, self.named.keys() - self.written_names)
        wide_written = tensors_in([widened.get(name) for name in sorted(self.written_names)])
        for real, values in zip(self.written, wide_written, strict=True):
            self._settle(real, values, is_new=False)
        if not outputs:
            self.evidence.has_flipped |= isinstance(result, bool) and result != twin
            self.evidence.has_given_numbers |= isinstance(result, float)
            return twin  # A Python number or a truth value.
        return self._settled(result, twin)

    def _note_read_out(self, widened: dict[str, Any], names: Iterable[str]) -> None:
        for name in names:
            if twins.is_narrow(self.named[name]) and name != "out":
                self.evidence.note_read_out(self.named[name], widened[name])

    def _reads_out(self, outputs: list[torch.Tensor]) -> bool:
        """Whether the replay's rounding ends here, in a choice, a Python number or a float64."""
        if outputs and all(map(twins.is_narrow, outputs)):
            return False
        return self.operation.chooses or any(each.dtype == torch.float64 for each in outputs)

    def _replay(self, widened: dict[str, Any]) -> Any:
        name = self.operation.branches_on
        if not name or name in self.written_names or not twins.is_narrow(self.named[name]):
            return self._real()
        real, rounded = self.named[name], widened[name].to(self.named[name].dtype)
        self.evidence.has_flipped = self.evidence.has_flipped or not torch.equal(real.sign(), rounded.sign())
        return self._with(self.function, self.named | {name: rounded})

    def _in_float64(self, widened: dict[str, Any], state_before: torch.Tensor | None) -> Any:
        default, state_after = (
            torch.get_default_dtype(),
            None if state_before is None else torch.get_rng_state(),
        )
        torch.set_default_dtype(torch.float64)  # For `arange`, and for arithmetic on integers.
        try:
            if state_before is not None:
                torch.set_rng_state(state_before)
            self.evidence.has_widened = True
            return self._with(self.operation.in_float64, widened)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise CannotVouch(NoShadow.OUT_OF_MEMORY) from None
            raise CannotVouch(NoShadow.OPERATION_LACKS_FLOAT64, str(self.function)) from None
        finally:
            torch.set_default_dtype(default)
            if state_after is not None:
                torch.set_rng_state(state_after)

    def _widened(self, name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            is_written = name in self.written_names
            if twins.is_narrow(value):
                return twins.wide(value, to_write=is_written)
            return value.clone() if is_written and any(map(twins.is_narrow, self.inputs)) else value
        if isinstance(value, (list, tuple)):
            return [self._widened(name, item) for item in value]
        return WIDE.get(value, value) if isinstance(value, torch.dtype) else value

    def _settled(self, real: Any, twin: Any) -> Any:
        if isinstance(real, (list, tuple)):
            return type(real)([self._settled(*pair) for pair in zip(real, twin, strict=True)])
        if not isinstance(real, torch.Tensor) or twin is None or any(real is each for each in self.written):
            return real
        if twins.is_plain(real):
            if real.shape != twin.shape:  # Its size follows from a decision, as that of `nonzero` does.
                self.evidence.has_flipped = True
                real = twin.to(real.dtype, copy=True)
            elif any(
                twins.is_plain(each) and each.untyped_storage() is real.untyped_storage()
                for each in self.inputs
            ):
                return real
        self._settle(real, twin, is_new=True)
        return real

    def _settle(self, real: torch.Tensor, twin: torch.Tensor, *, is_new: bool) -> None:
        """Keep the twin of a float, and let the twin decide anything else."""
        is_narrow = twins.is_narrow(real)
        if twins.is_plain(real) and not real.is_meta:
            if not is_narrow or self.operation.role is Role.STEPS:
                decided = twin.to(real.dtype)
                if not self.evidence.has_flipped and real.dtype != torch.float64:
                    self.evidence.has_flipped = not torch.equal(real, decided)
                real.copy_(decided)
            elif self.jitter and not real.is_complex():
                noise = (twin * 1021).frac_().nan_to_num_(0.0)
                real.copy_(noise.mul_(max(2.0**-10, 2 * torch.finfo(real.dtype).eps)).add_(1).mul_(twin))
        if is_narrow:
            (twins.pair if is_new else twins.write)(real, twin)
            self.evidence.count(self.operation.kind, real)


def tensors_in(values: list[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(list(value))
