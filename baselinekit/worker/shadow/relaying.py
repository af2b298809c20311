"""Bringing the twins of a rank's outputs, and its evidence, to the process that answers for the key."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, NamedTuple

import torch

from baselinekit.model.shadows import Choices, WhyNoShadow
from baselinekit.worker.context import Relay
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.shadow import twins
from baselinekit.worker.shadow.evidence import Evidence

_NOISE = 2.0**-40


class _Packed(NamedTuple):
    twins: dict[str, torch.Tensor]
    evidence: Evidence
    why_not: WhyNoShadow | None


class ShadowRelay(Relay):
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    def pack(self, outputs: Mapping[str, Any]) -> _Packed:
        evidence, wide = self._evidence, {}
        with suppress(CannotVouch), evidence.own_work():
            for name, value in outputs.items():
                if twins.is_narrow(value):
                    wide[name] = twins.wide(value.detach()).to("cpu", copy=True)
        return _Packed(
            wide,
            replace(evidence, why_not=None, saved_twins={}),
            evidence.why_not.why if evidence.why_not else None,
        )

    def unpack(self, packed: _Packed, outputs: Mapping[str, Any]) -> None:
        if why := packed.why_not:
            self._evidence.refuse(CannotVouch(why.kind, why.detail, error=why.error))
        _add_to(self._evidence, packed.evidence)
        with self._evidence.own_work():
            for name, twin in packed.twins.items():
                twins.pair(outputs[name], twin)

    def tells_apart(self, one: Any, other: Any) -> bool:
        if not twins.is_narrow(one) or not one.numel():
            return False
        with self._evidence.own_work():
            first, second = (twins.wide(each.detach()).cpu().nan_to_num() for each in (one, other))
            return bool((first - second).abs().max() > _NOISE * first.abs().max())


def _add_to(ours: Evidence, theirs: Evidence) -> None:
    for field in fields(Evidence):
        if getattr(theirs, field.name) is True:
            setattr(ours, field.name, True)
    ours.flips.are_out_of_sight |= ours.flips.exist or theirs.flips.exist
    ours.flips.of_whole_numbers |= theirs.flips.of_whole_numbers
    ours.read_out = max(ours.read_out, theirs.read_out)
    ours.casts_from_float64 += theirs.casts_from_float64
    ours.upcasts.add(theirs.upcasts)
    for known, more in (
        (ours.choices, theirs.choices),
        (ours.choices_of_gradients, theirs.choices_of_gradients),
    ):
        for kind, made in more.items():
            known[kind] = known.get(kind, Choices()) + made
    for kernel, error in theirs.kernels.items():
        ours.kernels[kernel] = max(ours.kernels.get(kernel, 0.0), error)
    for dtype, counts in theirs.elements.items():
        ours.elements[dtype].update(counts)
    for operation, functions in theirs.functions.items():
        ours.functions[operation] |= functions
