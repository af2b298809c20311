"""Turning what a shadow's fixture returns into outputs, and measuring their precision."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from baselinekit.authoring import outputs
from baselinekit.authoring.leaves import leaves
from baselinekit.model.shadows import INTEGER_CASTS, READ_OUT, NoShadow, Precision, WhyNoShadow
from baselinekit.verdict.distances import error_of, half_step
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.precision import FEW_ELEMENTS
from baselinekit.verdict.tensors import Outputs, Tensor
from baselinekit.worker import context
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.shadow import twins
from baselinekit.worker.shadow.evidence import Evidence
from baselinekit.worker.shadow.mode import JITTER
from baselinekit.worker.shadow.operations import tensors_in


class Shadowed(NamedTuple):
    replay: Outputs
    shadow: tuple[Outputs, Precision] | WhyNoShadow
    """The latter if there was nothing to widen, so that the replay is the real run over again."""


def finish(result: object, precision: str, evidence: Evidence, *, is_jittered: bool) -> Shadowed:
    named = dict(leaves(result))
    with evidence.own_work(), torch.no_grad():
        if evidence.why_not:
            raise evidence.why_not
        replay = outputs.flatten(named, precision, allow_nonfinite=True)
        if not evidence.has_widened:
            is_wide = evidence.has_float64 and not any(_is_narrow_array(value) for value in named.values())
            return Shadowed(
                replay, WhyNoShadow(NoShadow.ALREADY_FLOAT64 if is_wide else NoShadow.NOTHING_TO_WIDEN)
            )
        stored, errors = {}, {}
        for name, value in named.items():
            twin = _twin_of(value, evidence)
            if (
                twin is None and context.current().in_full_detail is not None
            ):  # Nobody chose it, so it must not cost the rest their shadow.
                continue
            if twin is None:
                raise CannotVouch(NoShadow.NUMPY)
            stored[name] = _for_storing(twin, replay.tensors[name])
            if twin is not value:
                errors[name] = _error(replay.tensors[name], outputs.to_tensor(name, _as_real(twin)))
        if len(stored) < len(named) and not errors:
            raise CannotVouch(NoShadow.NUMPY)
        shadow = outputs.flatten(stored, "float32", allow_nonfinite=True)
    found = _precision(errors, evidence)
    if evidence.has_given_numbers and any(isinstance(value, (int, str)) for value in named.values()):
        found = replace(found, has_flipped=True)  # It may have.
    elif not evidence.flips.are_out_of_sight:
        reached = (name for name, value in named.items() if evidence.flips.have_reached(tensors_in([value])))
        found = replace(found, clear_of_flips=frozenset(named).difference(reached))
    if is_jittered:
        found = replace(found, errors={} if found.has_16_bits else _expected_errors(errors, replay))
    return Shadowed(replay, (shadow, found))


def _is_narrow_array(value: object) -> bool:
    return twins.is_narrow(value) or (
        isinstance(value, np.ndarray) and value.dtype in (np.float16, np.float32)
    )


def _twin_of(value: Any, evidence: Evidence) -> Any:
    """None if NumPy may have computed it."""
    if twins.is_narrow(value):
        return twins.wide(value.detach())
    if isinstance(value, np.ndarray) and (tensor := _tensor_behind(value)) is not None:
        return twins.wide(tensor)
    is_float = not isinstance(value, torch.Tensor) and np.asarray(value).dtype.kind in "fc"
    if is_float and (evidence.has_shown_numpy or np.asarray(value).itemsize < 8):
        return None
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


def _error(replay: Tensor, twin: Tensor) -> float:
    for (_, rounded), (_, exact) in zip(replay.chunks(), twin.chunks(), strict=True):
        if (np.isnan(exact) & ~np.isnan(rounded)).any():
            raise CannotVouch(NoShadow.NAN_IN_FLOAT64)
    return _rounded(error_of(replay, twin) or 0.0)


def _expected_errors(jittered: Mapping[str, float], replay: Outputs) -> dict[str, float]:
    """What float32 would typically do to the outputs that have few elements, going by what the jitter did."""
    few = [
        name
        for name, error in jittered.items()
        if replay.tensors[name].size < FEW_ELEMENTS and error < math.inf
    ]
    return {name: _rounded(jittered[name] * half_step("float32") / JITTER) for name in few}


def _precision(errors: Mapping[str, float], evidence: Evidence) -> Precision:
    choices = evidence.choices | (evidence.choices_of_gradients if evidence.has_backward_pass else {})
    least = max(map(half_step, evidence.elements.keys() & DTYPES.keys()), default=half_step("float32"))
    precision = Precision(
        errors=errors,
        distances={READ_OUT: _rounded(max(evidence.read_out, least))},
        choices={kind: each for kind, each in sorted(choices.items()) if each.near_ties},
        has_flipped=any(each.flipped for kind, each in choices.items() if kind != INTEGER_CASTS),
        flips_of_whole_numbers=frozenset(evidence.flips.of_whole_numbers),
        has_settled_ties=evidence.has_settled_ties,
        casts_from_float64=evidence.casts_from_float64,
        kernels={kernel: _rounded(error) for kernel, error in sorted(evidence.kernels.items())},
    )
    if not evidence.elements.keys() & {"float16", "bfloat16"}:
        return precision
    return replace(
        precision,
        elements={dtype: dict(counts) for dtype, counts in evidence.elements.items()},
        needless_upcasts=evidence.upcasts.needless(),
        functions={operation: list(filter(None, names)) for operation, names in evidence.functions.items()},
    )


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
