"""Custom operations in a shadow.

One that is made of torch's operations is *opened*, so that each of them has a twin. Any other is called again in
float64, or else its reference is, and the real kernel's results are held to those.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from baselinekit import torch_compat
from baselinekit.model.shadows import NoShadow
from baselinekit.verdict.tensors import HUGE
from baselinekit.worker import context
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.shadow import twins
from baselinekit.worker.shadow.evidence import Evidence
from baselinekit.worker.shadow.operations import mapped, tensors_in
from baselinekit.worker.shadow.twins import WIDE
from baselinekit.worker.torch_errors import is_out_of_memory

Function = Callable[..., Any]
Arguments = Mapping[str, Any]
Run = Callable[[Function, Arguments], list[torch.Tensor]]
"""Calls a function in the operation's place. It gives the tensors that were returned, and then those written to."""

_FURTHEST = {torch.float32: 2.0**-11, torch.float16: 2.0**-7, torch.bfloat16: 2.0**-4}
"""A kernel with a larger relative error computes something else than its float64 form."""
_BELOW_FLOAT32 = 1 + 2.0**-30


class Opaque(Exception):
    """The operation computes where a shadow cannot see."""


def run_opened(
    call: Callable[[Arguments], Any], arguments: Arguments, written: frozenset[str], evidence: Evidence
) -> Any:
    """`call` runs its kernel under the shadow's mode. If this raises `Opaque`, it is as if it had not run."""
    why_not, has_shown_numpy, draws = evidence.why_not, evidence.has_shown_numpy, _state_of_draws()
    evidence.why_not, evidence.has_shown_numpy = None, False
    copies = {name: mapped(torch.clone, arguments.get(name)) for name in written & arguments.keys()}
    try:
        result = call({**arguments, **copies})
        with evidence.own_work():
            for each in tensors_in([result, *copies.values()]):
                twins.check(each)
    except Exception:
        if not evidence.why_not:  # It is the key's own error.
            raise
    finally:
        is_opaque = evidence.why_not is not None or evidence.has_shown_numpy
        evidence.why_not, evidence.has_shown_numpy = why_not, has_shown_numpy
    if is_opaque:
        with evidence.own_work():
            torch.set_rng_state(draws)
        raise Opaque
    originals = {}
    for name, copy in copies.items():
        for original, values in zip(tensors_in([arguments[name]]), tensors_in([copy]), strict=True):
            originals[id(values)] = original.copy_(values)
    return mapped(lambda each: originals.get(id(each), each), result)


def _state_of_draws() -> torch.Tensor:
    with torch_compat.without_dispatch_modes():
        return torch.get_rng_state()


def in_float64(arguments: Arguments) -> dict[str, Any]:
    """Copies of the real arguments, rounding errors and all. From these, only the kernel's own error is left."""

    def widened(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return WIDE.get(value, value)
        return mapped(lambda each: each.to(WIDE.get(each.dtype, each.dtype), copy=True), value)

    return {name: widened(value) for name, value in arguments.items()}


def wide_form(
    operation: Any, run: Run, arguments: Arguments, results: Sequence[torch.Tensor], evidence: Evidence
) -> Function:
    """The function that gives the twins of one call. `arguments` are from `in_float64`, and `results` the real ones."""
    name = torch_compat.schema_of(operation).name
    dtypes = [each.dtype for each in results if each.dtype in _FURTHEST]
    dtypes += [dtype for dtype in _FURTHEST if str(dtype).removeprefix("torch.") in evidence.elements]
    furthest = max(map(_FURTHEST.__getitem__, dtypes), default=_FURTHEST[torch.float32])
    why_not = NoShadow.CUSTOM_OPERATION
    for function, exact in _candidates(operation, run, arguments):
        why_not = NoShadow.KERNEL_DIFFERS
        if len(exact) != len(results):
            continue
        errors = [
            (real.dtype, _relative_error(real, wide))
            for real, wide in zip(results, exact, strict=True)
            if twins.is_narrow(real) and twins.has_values(real)
        ]
        if all(error <= furthest for _, error in errors):
            for dtype, error in errors:
                evidence.note_kernel(name, dtype, error)
            return function
    raise CannotVouch(why_not, name)


def _candidates(
    operation: Any, run: Run, arguments: Arguments
) -> Iterator[tuple[Function, list[torch.Tensor]]]:
    """The operation itself if it can run in float64, and then its reference. Each comes with its results."""

    def copies(factor: float = 1.0) -> Arguments:
        def copy(each: torch.Tensor) -> torch.Tensor:
            return each * factor if each.dtype in WIDE.values() else each.clone()

        return {name: mapped(copy, value) for name, value in arguments.items()}

    try:
        is_wide = not _has_passed_through_float32(run(operation, copies(_BELOW_FLOAT32)))
        exact = run(operation, copies()) if is_wide else None
    except Exception as error:
        if is_out_of_memory(error):
            raise
        exact = None
    if exact is not None:
        yield operation, exact
    if reference := _reference_of(operation):
        yield reference, run(reference, copies())


def _has_passed_through_float32(results: Sequence[torch.Tensor]) -> bool:
    """For inputs that float32 cannot hold. Many kernels accept float64, and compute in `float` all the same."""
    if any(map(twins.is_narrow, results)):
        return True
    floats = [each[each.isfinite()] for each in results if each.dtype == torch.float64]
    fit = all(torch.equal(each, each.float().double()) for each in floats)
    return fit and any(bool((each * 256).frac().any()) for each in floats)


def _relative_error(real: torch.Tensor, exact: torch.Tensor) -> float:
    """The largest error over the largest value, or twice the same of their root mean squares, which shows a bias."""
    if real.shape != exact.shape:
        return math.inf
    is_ordinary = exact.abs() < HUGE
    if not is_ordinary.any():
        is_ordinary = exact.to(real.dtype).isfinite()
    values = exact[is_ordinary].abs()
    errors = (real[is_ordinary] - exact[is_ordinary]).abs().nan_to_num(math.inf, math.inf)
    # Below the smallest normal number, a float's step no longer shrinks with it.
    errors = (errors - torch.finfo(real.dtype).tiny * torch.finfo(real.dtype).eps).clamp(min=0)
    if not errors.any():
        return 0.0
    return float(torch.maximum(errors.max() / values.max(), 2 * errors.norm() / values.norm()))


def _reference_of(operation: Any) -> Function | None:
    schema, references = torch_compat.schema_of(operation), context.current().references
    overload = f"{schema.name}.{schema.overload_name or 'default'}"
    reference = references.get(overload) or references.get(schema.name)
    if reference is None:
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        left_out = schema.arguments[len(args) :]  # torch drops the arguments that have their defaults.
        args += tuple(each.default_value for each in left_out if not each.kwarg_only)
        kwargs = {each.name: each.default_value for each in left_out if each.kwarg_only} | kwargs
        try:
            with _OnlyFloat64():
                return mapped(torch.clone, reference(*args, **kwargs))  # It may have returned an argument.
        except Exception as error:
            if is_out_of_memory(error):
                raise
            said = f"it raised {type(error).__name__}: {error}"
            raise CannotVouch(NoShadow.REFERENCE_RAISES, schema.name, error=said) from None

    return call


class _OnlyFloat64(torch_compat.DispatchMode):
    """A reference that calls `.float()`, or uses a table of its own, still computes in float64."""

    def on_operation(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def widened(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return WIDE.get(value, value)
            return mapped(lambda each: twins.wide(each) if twins.is_narrow(each) else each, value)

        return function(*map(widened, args), **{name: widened(value) for name, value in kwargs.items()})
