"""Turning what a shadow's fixture returns into outputs, and measuring their precision."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from baselinekit.authoring import outputs
from baselinekit.authoring.leaves import leaves
from baselinekit.compare.dtypes import DTYPES
from baselinekit.compare.tensors import HUGE, Outputs, Tensor, is_gradient
from baselinekit.compare.tiers import tiers_of
from baselinekit.model.shadows import OVERFLOWED, READ_OUT, NoShadow, Precision, group_of
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.instruments.shadow import twins
from baselinekit.worker.instruments.shadow.evidence import Evidence
from baselinekit.worker.torch_compat import without_dispatch_modes

FEW_ELEMENTS = 16
"""The distance of fewer than these can be small by luck."""
_GRADIENT_FLOOR = 0.01


class Shadowed(NamedTuple):
    replay: Outputs
    shadow: Outputs
    precision: Precision


class _Distance(NamedTuple):
    error: float
    scale: float


def finish(result: object, precision: str, evidence: Evidence) -> Shadowed:
    named = dict(leaves(result))
    with without_dispatch_modes(), torch.no_grad():
        if evidence.why_not or not evidence.has_widened:
            raise evidence.why_not or CannotVouch(NoShadow.NOTHING_TO_WIDEN)
        replay = outputs.flatten(named, precision, allow_nonfinite=True)
        stored, distances = {}, {}
        for name, value in named.items():
            twin = _twin_of(value, evidence)
            stored[name] = _for_storing(twin, replay.tensors[name])
            if twin is not value:
                distances[name] = _distance(replay.tensors[name], outputs.to_tensor(name, _as_real(twin)))
        shadow = outputs.flatten(stored, "float32", allow_nonfinite=True)
    if evidence.has_given_numbers and any(isinstance(value, (int, str)) for value in named.values()):
        evidence.has_flipped = True  # It may have.
    return Shadowed(replay, shadow, _precision(replay, distances, evidence))


def _twin_of(value: Any, evidence: Evidence) -> Any:
    if twins.is_narrow(value):
        return twins.wide(value.detach())
    if isinstance(value, np.ndarray) and (tensor := _tensor_behind(value)) is not None:
        return twins.wide(tensor)
    is_float = not isinstance(value, torch.Tensor) and np.asarray(value).dtype.kind in "fc"
    if is_float and (evidence.has_shown_numpy or np.asarray(value).itemsize < 8):
        raise CannotVouch(NoShadow.NUMPY)
    return value


def _tensor_behind(array: np.ndarray[Any, Any]) -> torch.Tensor | None:
    """If the array is only a view of a float tensor, as `.numpy()` gives."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if (
        not twins.is_narrow(owner)
        or owner.numpy().dtype != array.dtype
        or any(step < 0 for step in array.strides)
    ):
        return None
    offset = (array.ctypes.data - owner.untyped_storage().data_ptr()) // array.itemsize
    view: torch.Tensor = owner.as_strided(
        array.shape, [step // array.itemsize for step in array.strides], offset
    )
    return view


def _as_real(twin: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(twin.resolve_conj()) if twin.is_complex() else twin


def _for_storing(twin: Any, real: Tensor) -> Any:
    """In float32, whose step is the bound of a shadow, unless the real output is as wide."""
    if not isinstance(twin, torch.Tensor) or real.dtype == "float64" or not DTYPES[real.dtype].constants:
        return twin
    return twin.to(torch.complex64 if twin.is_complex() else torch.float32)


def _distance(real: Tensor, twin: Tensor) -> _Distance:
    ordinary, *upper_tiers = tiers_of(twin)
    masks_from = upper_tiers[0].start if upper_tiers else HUGE
    error = 0.0
    with np.errstate(invalid="ignore"):
        for (_, rounded), (_, exact) in zip(real.chunks(), twin.chunks(), strict=True):
            errors = np.abs(rounded - exact)[np.abs(exact) < masks_from]
            error = max(error, float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0)))
            if (np.isnan(exact) & ~np.isnan(rounded)).any():
                raise CannotVouch(NoShadow.NAN_IN_FLOAT64)
    return _Distance(error, ordinary.scale)


def _precision(replay: Outputs, distances: Mapping[str, _Distance], evidence: Evidence) -> Precision:
    largest_gradient = max((each.scale for name, each in distances.items() if is_gradient(name)), default=0.0)
    by_group: dict[str, float] = defaultdict(float)
    sizes: dict[str, int] = defaultdict(int)
    for name, (error, scale) in distances.items():
        tensor, group = replay.tensors[name], group_of(name)
        scale = max(scale, error, _GRADIENT_FLOOR * largest_gradient if is_gradient(name) else 0.0)
        relative = OVERFLOWED if error == np.inf else error / scale if scale else 0.0
        by_group[group] = max(by_group[group], relative, _half_step(tensor.dtype))
        sizes[group] += tensor.size
    least = max(map(_half_step, evidence.elements.keys() & DTYPES.keys()), default=_half_step("float32"))
    typical = max([least, *(each for each in by_group.values() if each < 1)])
    floored = {
        group: max(each, typical) if sizes[group] < FEW_ELEMENTS else each for group, each in by_group.items()
    }
    floored[READ_OUT] = max(evidence.read_out, typical)
    precision = Precision(
        {group: float(f"{each:.2g}") for group, each in floored.items()}, has_flipped=evidence.has_flipped
    )
    if not evidence.elements.keys() & {"float16", "bfloat16"}:
        return precision
    return replace(
        precision,
        elements={dtype: dict(counts) for dtype, counts in evidence.elements.items()},
        functions={operation: list(filter(None, names)) for operation, names in evidence.functions.items()},
    )


def _half_step(dtype: str) -> float:
    constants = DTYPES[dtype].constants
    return constants.eps / 2 if constants else 0.0
