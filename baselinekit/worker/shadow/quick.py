"""A short way for most operations: those on dense float32 tensors of the CPU that make no choice.

It does what `mode.py` would, without asking the questions whose answers are known for them. On small tensors those take
most of a shadow's time.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from baselinekit import torch_compat
from baselinekit.model.shadows import RANKINGS
from baselinekit.worker.shadow import operations, stand_ins, twins
from baselinekit.worker.shadow.evidence import Evidence
from baselinekit.worker.shadow.operations import NO_TENSORS, KeysOwnError, Role

LONG_WAY = object()
_TENSORS = (torch.Tensor, torch.nn.Parameter)
_EXACT = (torch.bool, torch.int64)


class Plan(NamedTuple):
    name: str
    kind: str
    run: Callable[..., Any]
    is_a_view: bool
    written: str
    """`self`, `out` or nothing."""


@cache
def plan_for(function: Any) -> Plan | None:
    if getattr(function, "namespace", "") != "aten":
        return None
    facts, schema = operations.describe(function), torch_compat.schema_of(function)
    if facts.is_composite or "nested" in facts.kind or facts.kind in ("lift_fresh", "set"):
        return None
    if facts.role is Role.VIEWS:
        return Plan(str(function), facts.kind, facts.run, is_a_view=True, written="")
    makes_choices = facts.chooses or facts.branches_on or facts.kind in (*RANKINGS, *operations.KINKS)
    is_special = facts.is_seeded or stand_ins.has_own_rule(facts.kind) or facts.kind.endswith("batch_norm")
    gives_one_tensor = [str(each.type) for each in schema.returns] == ["Tensor"]
    if facts.role is not Role.COMPUTES or makes_choices or is_special or not gives_one_tensor:
        return None
    if torch.Tag.dynamic_output_shape in function.tags or facts.written not in (set(), {"self"}, {"out"}):
        return None
    return Plan(str(function), facts.kind, facts.run, is_a_view=False, written="".join(facts.written))


def run(plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any], evidence: Evidence) -> Any:
    """Returns `LONG_WAY` if it has done nothing that lasts."""
    if plan.is_a_view:
        is_plain = type(args[0]) in _TENSORS and twins.is_plain(args[0])
        return _as_called(plan, args, kwargs) if is_plain and not evidence.flips.exist else LONG_WAY
    written = kwargs["out"] if plan.written == "out" else args[0] if plan.written else None
    values = [*args, *kwargs.values()]
    floats = _widen(values, written)
    if not floats:
        return LONG_WAY
    result = _as_called(plan, args, kwargs)
    if written is None and not _is_new_float32(result, floats):
        return LONG_WAY
    try:
        if kwargs:
            twin = plan.run(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
        else:
            twin = plan.run(*values)
    except RuntimeError as error:
        raise stand_ins.refusal_of_float64(plan.name, error) from None
    (twins.pair if written is None else twins.write)(result, twin)
    evidence.has_widened = True
    evidence.count(plan.kind, result, floats)
    if evidence.flips.exist:
        evidence.flips.follow(operations.tensors_in([*args, *kwargs.values()]), [result])
    return result


def _widen(values: list[Any], written: object) -> list[torch.Tensor]:
    """Put each float32 tensor's twin in its place. Returns those tensors, or none if any value needs the long way."""
    floats = []
    for position, value in enumerate(values):
        kind = type(value)
        if kind in NO_TENSORS:
            continue
        if kind not in _TENSORS:
            if kind is not list or not NO_TENSORS.issuperset(map(type, value)):
                return []
        elif not (value.is_cpu and value.layout is torch.strided) or value.is_nested:
            return []
        elif value.dtype is torch.float32:
            floats.append(value)
            values[position] = twins.wide_of_plain(value, to_write=value is written)
        elif value is written or value.dtype not in _EXACT or twins.is_inexact(value):
            return []
    return floats


def _as_called(plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return plan.run(*args, **kwargs)
    except Exception as error:
        raise KeysOwnError(error) from None


def _is_new_float32(result: torch.Tensor | None, inputs: list[torch.Tensor]) -> bool:
    if result is None or result.dtype is not torch.float32 or not twins.is_plain(result):
        return False
    storage = result.untyped_storage()
    for tensor in inputs:  # noqa: SIM110 (a generator would take as long as the rest)
        if tensor.untyped_storage() is storage:
            return False
    return True
