"""Running each operation on the fixture's tensors and on their twins."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch

from baselinekit import torch_compat
from baselinekit.model.shadows import RANKINGS, Choices, NoShadow
from baselinekit.worker import draws
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.shadow import (
    collectives,
    custom,
    operations,
    quick,
    sampling,
    stand_ins,
    ties,
    twins,
)
from baselinekit.worker.shadow.evidence import Evidence, running_frame
from baselinekit.worker.shadow.operations import KeysOwnError, OperationFacts, Role, mapped, tensors_in
from baselinekit.worker.shadow.twins import WIDE

_ONE_AT_A_TIME = threading.RLock()
"""The default dtype is one for all threads."""


_NO_CHOICES = Choices()
_ONE = torch.ones((), dtype=torch.float64)

JITTER = 2.0**-10
"""The relative error that a jittered replay gives each result, where that is more than its dtype's rounding."""


class Widening(torch_compat.DispatchMode):
    def __init__(self, evidence: Evidence, *, jitter: bool) -> None:
        """With `jitter` the replay is made wrong on purpose, which moves the twins only if it leaks into them."""
        super().__init__()
        self.evidence = evidence
        self.jitter = jitter

    def on_operation(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch_compat.is_making_a_graph():  # Its operations come back here when it is run.
            return function(*args, **kwargs)
        if not (types or self.jitter) and (plan := quick.plan_for(function)):
            result = self._guarded(quick.run, plan, args, kwargs, self.evidence)
            if result is not quick.LONG_WAY:
                return result
        # A subclass turns it into operations on plain tensors, which come back too.
        if any(map(torch_compat.has_own_dispatch, types)):
            return NotImplemented
        if torch_compat.exchange_of(function):
            self.evidence.flips.lose_sight()
            return collectives.run(self, self.evidence, function, args, kwargs)
        try:
            call = _Call(function, args, kwargs, self)
        except Exception as error:
            raise self.evidence.refusal_for(error) from None
        if call.operation.is_custom:
            with suppress(custom.Opaque):
                return call.run_opened(self)
        # Autograd takes these apart before they get here, except in inference mode.
        elif call.operation.is_composite and all(map(twins.is_plain, call.inputs)):
            with self:
                return torch_compat.run_in_parts(function, *args, **kwargs)
        return self._guarded(call.run)

    def _guarded(self, run: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with _ONE_AT_A_TIME:
                return run(*arguments)
        except KeysOwnError as wrapped:
            raise wrapped.error from None
        except Exception as error:
            raise self.evidence.refusal_for(error) from None


class _Call:
    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], mode: Widening) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.operation: OperationFacts = operations.describe(function)
        self.evidence, self.jitter = mode.evidence, mode.jitter
        self.named = dict(zip(self.operation.argument_names, args, strict=False)) | kwargs
        self.inputs = tensors_in(self.named.values())
        self.written_names = operations.written_by(self.operation, self.named)
        self.written = self._written_among(self.named)
        self.choices = _NO_CHOICES
        self.wide_form = self.operation.in_float64

    def _written_among(self, named: Mapping[str, Any]) -> list[torch.Tensor]:
        return tensors_in(map(named.get, sorted(self.written_names))) if self.written_names else []

    def run_opened(self, mode: Widening) -> Any:
        """For a custom operation."""
        kernel = torch_compat.kernel_that_may_call_torch(self.function, self.inputs)
        if kernel is None:
            raise custom.Opaque
        with _ONE_AT_A_TIME, mode:
            result = custom.run_opened(
                partial(self._with, kernel), self.named, self.written_names, self.evidence
            )
        self.evidence.flips.lose_sight()
        return result

    def run(self) -> Any:
        flips = self.evidence.flips
        before = flips.count
        result = self._run_by_role()
        if flips.count > before or flips.are_moving_a_gradient or flips.have_reached(self.inputs):
            outputs = tensors_in([result])
            flips.reach([*outputs, *self.written])
            if (not outputs and result is not None) or self._has_size_from_values():
                flips.reach_python(running_frame())
        return result

    def _has_size_from_values(self) -> bool:
        """As the result of `nonzero` has, and that of indexing with a mask."""
        if self.operation.kind == "index":
            return any(each.dtype == torch.bool for each in self.inputs[1:])
        return torch.Tag.dynamic_output_shape in self.function.tags

    def _run_by_role(self) -> Any:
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

    def _real(self, named: dict[str, Any] | None = None) -> Any:
        try:
            return self._with(self.operation.run, named or self.named)
        except Exception as error:
            raise KeysOwnError(error) from None

    def _with(self, function: Callable[..., Any], named: Mapping[str, Any]) -> Any:
        if not self.kwargs:
            return function(*named.values())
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
            self.evidence.upcasts.note(self.operation.kind, result, self.inputs)
        return result

    def _draw(self) -> Any:
        """It is drawn once, from probabilities that are the same on every machine."""
        widened = {name: self._widened(name, value) for name, value in self.named.items()}
        state = draws.generator_on_the_cpu(self.named.get("generator")).get_state()
        inputs = {
            name: widened[name].to(value.dtype)
            if twins.is_narrow(value) and name not in self.written_names
            else value
            for name, value in self.named.items()
        }
        result = self._real(inputs)
        if twins.is_narrow(result):
            twin = sampling.twin_of_draw(self.operation.kind, result, widened, state)
            (twins.write if self.written else twins.pair)(
                result, result.to(WIDE[result.dtype]) if twin is None else twin
            )
        return result

    def _compute(self) -> Any:
        operation = self.operation
        widened = {name: self._widened(name, value) for name, value in self.named.items()}
        state = torch.get_rng_state() if operation.is_seeded or operation.is_custom else None
        before = custom.in_float64(self.named) if operation.is_custom else None
        self._note_choices_within(widened)  # Before it runs, since it may work in place.
        result = self._replay(widened)
        outputs = tensors_in([result])
        if not any(map(twins.is_narrow, (*self.inputs, *outputs))):
            self.evidence.has_float64 |= any(each.dtype == torch.float64 for each in outputs)
            return result
        if before is not None:
            self._hold_kernel(before, result, state)
        twin = self._twin_of(result, widened, state)
        may_tie = any(map(_is_choice, outputs)) and not ties.are_far_apart(
            operation.kind, self.named, widened
        )
        if may_tie and operation.kind in ties.ORDERINGS and not self.written:
            twin = self._with_ties_settled(twin, widened)
        if self._reads_out(outputs):
            self._note_read_out(widened, self.named.keys() - self.written_names)
        if may_tie and not operation.is_seeded and operation.role is not Role.STEPS:
            self._count_near_ties(widened)
        for real, values in zip(self.written, self._written_among(widened), strict=True):
            self._settle(real, values, is_new=False)
        if outputs:
            result = self._settled(result, twin)
        else:  # A Python number or a truth value.
            if isinstance(result, bool):
                self.choices += Choices(1, int(result != twin))
            self.evidence.has_given_numbers |= isinstance(result, float)
            result = twin
        if self.choices.count:
            self.evidence.note_choices(operation.kind, self.choices)
        if self.choices.flipped and ties.are_whole_numbers(tensors_in(widened.values())):
            self.evidence.flips.of_whole_numbers.add(operation.kind)
        return result

    def _with_ties_settled(self, twin: Any, widened: dict[str, Any]) -> Any:
        """Numbers that only float64's rounding tells apart count as equal, or it would make the choices."""
        if not any(twins.is_narrow(each) and twins.is_inexact(each) for each in self.inputs):
            return twin
        settled = self._with(self.wide_form, {name: ties.coarsened(value) for name, value in widened.items()})
        pairs = list(zip(tensors_in([twin]), tensors_in([settled]), strict=True))
        if all(torch.equal(exact, coarse) for exact, coarse in pairs if _is_choice(exact)):
            return twin
        self.evidence.has_settled_ties = True
        chosen = [coarse if _is_choice(exact) else exact for exact, coarse in pairs]
        return chosen[0] if isinstance(twin, torch.Tensor) else tuple(chosen)

    def _note_choices_within(self, widened: dict[str, Any]) -> None:
        """Those that no output of its own shows."""
        kind = self.operation.kind
        if self.operation.role is Role.STEPS:
            self._note_read_out(widened, self.named)
            self._count_near_ties(widened)
        elif kind in RANKINGS and twins.is_narrow(self.args[0]) and twins.has_values(self.args[0]):
            self.evidence.count_ranking(kind, self.args[0])
        elif kind in operations.KINKS and twins.is_narrow(self.args[0]) and twins.has_values(self.args[0]):
            sides = ties.at_kinks(self.args[0], widened["self"], ties.kinks_of(kind, self.named))
            self.evidence.note_choices(
                kind, sides, moves_only_gradients=kind not in ("threshold", "hardshrink")
            )

    def _count_near_ties(self, widened: dict[str, Any]) -> None:
        def choose(named: dict[str, Any]) -> list[torch.Tensor]:
            copies = {name: mapped(torch.clone, named[name]) for name in self.written_names & named.keys()}
            results = tensors_in([self._with(self.wide_form, named | copies)])
            return [
                each
                for each in results
                if twins.is_plain(each) and (self.operation.role is Role.STEPS or _is_choice(each))
            ]

        self.choices += Choices(
            near_ties=ties.count_near_ties(self.operation.kind, choose, self.named, widened)
        )

    def _twin_of(self, result: Any, widened: dict[str, Any], state_before: torch.Tensor | None) -> Any:
        self.evidence.has_widened = True

        def run(arguments: Mapping[str, Any]) -> Any:
            try:
                return self._in_float64(self.wide_form, arguments, state_before)
            except RuntimeError as error:
                raise stand_ins.refusal_of_float64(str(self.function), error) from None

        call = stand_ins.Replayed(self.operation.kind, self.named, widened, result)
        return stand_ins.twin_of(call, run, self.evidence)

    def _hold_kernel(self, before: Mapping[str, Any], result: Any, state_before: torch.Tensor | None) -> None:
        """Find what computes a custom operation in float64, and note how far the real kernel is from that."""

        def run(function: Callable[..., Any], arguments: Mapping[str, Any]) -> list[torch.Tensor]:
            returned = self._in_float64(function, arguments, state_before)
            return tensors_in([returned, *map(arguments.get, sorted(self.written_names))])

        results = [*tensors_in([result]), *self.written]
        self.wide_form = custom.wide_form(self.function, run, before, results, self.evidence)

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
        return self._real(self.named | {name: widened[name].to(self.named[name].dtype)})

    def _in_float64(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], state_before: torch.Tensor | None
    ) -> Any:
        default, state_after = (
            torch.get_default_dtype(),
            None if state_before is None else torch.get_rng_state(),
        )
        torch.set_default_dtype(torch.float64)  # For `arange`, and for arithmetic on integers.
        try:
            if state_before is not None:
                torch.set_rng_state(state_before)
            return self._with(function, arguments)
        finally:
            torch.set_default_dtype(default)
            if state_after is not None:
                torch.set_rng_state(state_after)

    def _widened(self, name: str, value: Any) -> Any:
        if type(value) in operations.NO_TENSORS:
            return value
        if isinstance(value, torch.Tensor):
            is_written = name in self.written_names
            if twins.is_narrow(value) and not stand_ins.is_left_narrow(self.operation.kind, name, value):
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
            if real.shape != twin.shape:  # Its size follows from a choice, as that of `nonzero` does.
                self.choices += Choices(flipped=ties.count_flips(self.operation.kind, real, twin))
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
        if twins.has_values(real):
            if not is_narrow or self.operation.role is Role.STEPS:
                decided = twin.to(real.dtype)
                if is_narrow or _is_choice(real):
                    self.choices += Choices(
                        real.numel(), ties.count_flips(self.operation.kind, real, decided)
                    )
                real.copy_(decided)
            elif self.jitter and not real.is_complex():
                noise = (twin * 1021).frac_().nan_to_num_(0.0)
                jittered = torch.add(_ONE, noise, alpha=_jitter_of(real.dtype), out=noise).mul_(twin)
                if "float16" in self.evidence.elements and torch_compat.running_backward_node():
                    jittered = jittered.where(real.isfinite(), real)  # `GradScaler` acts on an overflow.
                real.copy_(jittered)
        if is_narrow:
            (twins.pair if is_new else twins.write)(real, twin)
            self.evidence.count(self.operation.kind, real, self.inputs)


@cache
def _jitter_of(dtype: torch.dtype) -> float:
    return max(JITTER, 2 * torch.finfo(dtype).eps)


def _is_choice(tensor: torch.Tensor) -> bool:
    """An index, a mask or a quantized value."""
    return tensor.dtype not in WIDE and tensor.dtype not in WIDE.values()
