"""The loss that `capture` uses for a model that has none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from baselinekit.authoring.draws import Draws
from baselinekit.authoring.leaves import leaves
from baselinekit.authoring.outputs import to_tensor
from baselinekit.verdict.tensors import HUGE
from baselinekit.verdict.tiers import SMALLEST_MASK, tiers_of

if TYPE_CHECKING:
    import torch


def distance_from_targets(outputs: Mapping[str, Any]) -> torch.Tensor | None:
    """A plain sum would not do: it is constant after a softmax or a norm, which hides the whole backward pass."""
    import torch

    total = None
    for name, value in _real_tensors(outputs):
        if value.numel():
            target = torch.from_numpy(Draws().normal(value.shape, seed=name)).to(value.device)
            wide = value if value.dtype == torch.float64 else value.float()
            distance = torch.where(wide.abs() < _masks_from(wide), wide - target, 0).square().mean()
            total = distance if total is None else total + distance
    return total


def _real_tensors(outputs: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    import torch

    for name, value in leaves(outputs, convert=False):
        if isinstance(value, torch.Tensor) and value.is_floating_point() and not value.is_nested:
            yield name, value
            continue
        parts = [
            (part, torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor)
            for part, tensor in leaves(value, (name,))
            if isinstance(tensor, torch.Tensor) and tensor.requires_grad
        ]
        yield from parts


def _masks_from(values: torch.Tensor) -> float:
    """Masks stay out of the loss, in which their squares would drown all else."""
    from baselinekit.torch_compat import without_dispatch_modes

    if not (values.detach().abs() >= SMALLEST_MASK).any():
        return HUGE
    with without_dispatch_modes():
        starts = [tier.start for tier in tiers_of(to_tensor("", values))[1:] if tier.start < HUGE]
    if not starts:
        return HUGE
    return starts[0] / 2  # Well below them, however they are rounded.
