"""What the shadow has to know of each torch operation."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

import torch

from baselinekit import torch_compat
from baselinekit.model.shadows import NoShadow
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.shadow.stand_ins import STAND_INS

NO_TENSORS = {int, float, bool, type(None)}
"""`isinstance` is slow to say so."""
_OWN_NAMESPACES = ("aten", "prims", "prim", "profiler", "mkldnn")
_OF_COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_dtensor", "fsdp", "symm_mem")
# fmt: off
_MOVES = {
    "copy", "_to_copy", "clone", "zero", "lift_fresh_copy",
}
_FILLS = {
    "empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "zeros",
    "zeros_like", "new_zeros", "ones", "ones_like", "new_ones",
}
_DRAWS = {
    "normal", "randn", "randn_like", "uniform", "rand", "rand_like", "bernoulli", "multinomial",
    "exponential", "cauchy", "log_normal", "geometric", "poisson", "binomial", "random", "randint",
    "randint_like", "randperm", "_standard_gamma", "_sample_dirichlet",
}
_STEPS = {
    "floor", "ceil", "round", "trunc", "frac", "sign", "sgn", "heaviside", "floor_divide", "remainder",
    "fmod", "histc", "fake_quantize_per_tensor_affine_cachemask",
}
_BRANCH_ON_INPUT = {
    "threshold", "threshold_backward", "hardtanh_backward", "leaky_relu_backward", "hardshrink",
    "hardshrink_backward", "softshrink_backward", "hardswish_backward", "hardsigmoid_backward",
    "elu_backward", "_prelu_kernel_backward",
}
KINKS = {
    "relu", "leaky_relu", "elu", "_prelu_kernel", "hardtanh", "softshrink", "hardswish", "hardsigmoid",
    "threshold", "hardshrink",
}
"""Activations whose gradient jumps at some inputs. The values of the last two do as well."""
_CHOICES = {
    "argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median", "gt", "ge", "lt", "le",
    "_to_copy", "bucketize", "searchsorted", "_local_scalar_dense",
}
# fmt: on


class KeysOwnError(Exception):
    """What an operation raises as the key called it, which the key may be expecting."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Role(Enum):
    COMPUTES = auto()
    VIEWS = auto()
    """It changes no value."""
    MOVES = auto()
    """Its result is exact if its input is, unless it narrows."""
    DRAWS = auto()
    STEPS = auto()
    """Its result jumps at some inputs, so the replay takes it from the twin."""


@dataclass(frozen=True)
class OperationFacts:
    kind: str
    """Its name, whether or not it works in place. That of a custom operation has its namespace."""
    role: Role
    argument_names: tuple[str, ...]
    written: frozenset[str]
    """The names of the arguments that it writes to."""
    branches_on: str
    """The argument whose sign or range chooses a branch inside it, if any."""
    chooses: bool
    """Whether it turns floats into a choice or a Python number."""
    is_composite: bool
    is_custom: bool
    is_seeded: bool
    run: Callable[..., Any]
    in_float64: Callable[..., Any]


@cache
def describe(function: Any) -> OperationFacts:
    schema = torch_compat.schema_of(function)
    namespace, _, name = schema.name.partition("::")
    # Libraries have some that only tell a version.
    types = " ".join(str(each.type) for each in (*schema.arguments, *schema.returns))
    is_custom = not is_torchs_own(namespace) and ("Tensor" in types or "torch.classes" in types)
    if is_custom and ("torch.classes" in types or namespace in _OF_COLLECTIVES):
        raise CannotVouch(NoShadow.STATEFUL_OPERATION, schema.name)
    kind = schema.name if is_custom else name.removeprefix("_foreach_").removesuffix("_")
    names = tuple(argument.name for argument in schema.arguments)
    written = {each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write}
    run = torch_compat.without_python_wrapper(function) if namespace == "aten" else function
    return OperationFacts(
        kind,
        _role(function, kind, is_view=not written and any(each.alias_info for each in schema.returns)),
        names,
        frozenset(written),
        branches_on=next(each for each in names if each.startswith("self"))
        if kind in _BRANCH_ON_INPUT
        else "",
        chooses=is_custom or kind in _CHOICES,
        is_composite=torch_compat.has_kernel(function, "CompositeImplicitAutograd")
        and not torch_compat.has_kernel(function, "CPU"),
        is_custom=is_custom,
        is_seeded=torch.Tag.nondeterministic_seeded in function.tags,
        run=run,
        in_float64=STAND_INS.get(kind, run),
    )


def is_torchs_own(namespace: str) -> bool:
    return namespace in _OWN_NAMESPACES


def _role(function: Any, kind: str, *, is_view: bool) -> Role:
    if is_view or torch.Tag.inplace_view in function.tags or kind in ("set", "resize", "_unsafe_view"):
        return Role.VIEWS
    if (kind in _MOVES or kind in _FILLS) and "_foreach_" not in function.name():
        return Role.MOVES
    if kind in _DRAWS:
        return Role.DRAWS
    is_rounded_division = kind == "div" and "mode" in torch_compat.schema_of(function).overload_name
    return Role.STEPS if kind in _STEPS or is_rounded_division else Role.COMPUTES


def written_by(operation: OperationFacts, arguments: Mapping[str, Any]) -> frozenset[str]:
    """The schemas of batch norms leave out that they update their statistics."""
    updates_statistics = operation.kind.endswith("batch_norm") and arguments.get("training")
    return operation.written | {"running_mean", "running_var"} if updates_statistics else operation.written


def reads_no_values(operation: OperationFacts) -> bool:
    return operation.kind in _FILLS or operation.kind == "zero"


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, (list, tuple)):
            tensors += tensors_in(value)
        elif type(value) not in NO_TENSORS and isinstance(value, torch.Tensor):
            tensors.append(value)
    return tensors


def mapped(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """An argument or a result, with `function` applied to each tensor in it."""
    if isinstance(value, (list, tuple)):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value) if isinstance(value, torch.Tensor) else value
