"""What stands in for the operations that cannot run in float64 as they are."""

from collections.abc import Callable
from typing import Any

import torch

from baselinekit.worker import torch_compat


def _grouped_product(a: Any, b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    ends = [] if offs is None else offs.tolist()
    groups = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    if a.dim() == b.dim() == 3:
        return a @ b
    if a.dim() == b.dim() == 2:
        return torch.stack([a[:, group] @ b[group] for group in groups])
    product = a.new_zeros(a.shape[-2], b.shape[-1])
    for index, group in enumerate(groups):
        if a.dim() == 2:
            product[group] = a[group] @ b[index]
        else:
            product[:, group] = a[index] @ b[:, group]
    return product


def _scaled_product(a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any = None, *_: Any, **__: Any) -> Any:
    """Of float8, with a scale for each tensor, row or column. Scales for blocks do not broadcast, and so raise."""
    product = (a.double() * scale_a) @ (b.double() * scale_b)
    return product if bias is None else product + bias


def _unscale(gradients: list[torch.Tensor], found_inf: torch.Tensor, inv_scale: torch.Tensor) -> None:
    for gradient in gradients:
        gradient.mul_(inv_scale.reshape(()))


def _update_scale(scale: Any, growth_tracker: Any, found_inf: Any, *settings: Any) -> Any:
    narrow = scale.float()
    torch_compat.update_loss_scale(narrow, growth_tracker, found_inf.float(), *settings)
    return scale.copy_(narrow)


STAND_INS: dict[str, Callable[..., Any]] = {
    "_grouped_mm": _grouped_product,
    "_scaled_mm": _scaled_product,
    "_softmax": lambda values, dim, half_to_float: values.softmax(dim),
    "_log_softmax": lambda values, dim, half_to_float: values.log_softmax(dim),
    "_amp_foreach_non_finite_check_and_unscale": _unscale,
    "_amp_update_scale": _update_scale,
}
"""By kind. They take the operation's own arguments."""


def arguments_left_narrow(kind: str, device: torch.device) -> tuple[str, ...]:
    """Fused optimisers read these as float32, whatever the parameters are."""
    if not kind.startswith(("_fused_adam", "_fused_sgd", "_fused_adagrad")):
        return ()
    return ("grad_scale", "found_inf") if device.type == "cpu" else ("grad_scale", "found_inf", "state_steps")


def dropout_like(mask: torch.Tensor, values: torch.Tensor, chance: float, is_training: bool | None) -> Any:
    """With the real run's mask, since a GPU draws another for another dtype."""
    if is_training is False:
        return values.clone(), mask
    return values * mask * (0.0 if chance == 1 else 1 / (1 - chance)), mask


def align_signs(kind: str, real: Any, twin: Any) -> int:
    """Give the replay's singular vectors or eigenvectors the signs that float64 chose. Returns how many had others."""
    at = 0 if kind == "_linalg_svd" else 1
    vectors = real[at]
    if not vectors.numel() or vectors.shape != twin[at].shape:
        return 0
    overlaps = (vectors.conj() * twin[at]).sum(-2, keepdim=True)
    signs = torch.where(overlaps == 0, 1, overlaps.sgn()).to(vectors.dtype)
    vectors.mul_(signs)
    if kind == "_linalg_svd":
        rank = real[1].shape[-1]
        real[2][..., :rank, :].mul_(signs[..., :rank].mH)
    return int(((signs - 1).abs() > 0.01).sum())
