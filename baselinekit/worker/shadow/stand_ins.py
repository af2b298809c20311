"""What stands in for the operations that cannot run in float64 as they are."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from baselinekit import torch_compat
from baselinekit.model.shadows import INTEGER_CASTS, Choices, NoShadow
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.shadow import twins
from baselinekit.worker.shadow.evidence import Evidence
from baselinekit.worker.torch_errors import is_out_of_memory

_WITH_ARBITRARY_SIGNS = {"_linalg_svd", "_linalg_eigh", "linalg_eig"}


class Replayed(NamedTuple):
    """One call of an operation, after it has run in the fixture's dtypes."""

    kind: str
    arguments: Mapping[str, Any]
    widened: Mapping[str, Any]
    result: Any


def twin_of(call: Replayed, in_float64: Callable[[Mapping[str, Any]], Any], evidence: Evidence) -> Any:
    """`in_float64` runs the operation on widened arguments. For most, that is all there is to it."""
    kind, result = call.kind, call.result
    if kind == "native_dropout":
        return _dropout_like(result[1], *call.widened.values())
    twin = in_float64(_following_the_replay(call))
    if kind in _WITH_ARBITRARY_SIGNS:  # Either sign is right, so each is a near tie.
        vectors = result[1 if kind == "_linalg_svd" else 0].numel()
        if vectors:
            evidence.note_choices(kind, Choices(vectors, _align_signs(kind, result, twin), 5 * vectors))
    elif _casts_integers(call):
        evidence.note_choices(INTEGER_CASTS, Choices(result.numel(), int((result != twin).sum())))
    return twin


def has_own_rule(kind: str) -> bool:
    """Whether its twin may be more than the same operation on widened arguments."""
    is_special = (
        kind in STAND_INS or kind in _WITH_ARBITRARY_SIGNS or kind.startswith(("_fused_", "_sparse_mm"))
    )
    return is_special or kind in ("native_dropout", "_to_copy", "copy")


def refusal_of_float64(operation: str, error: RuntimeError) -> CannotVouch:
    if is_out_of_memory(error):
        return CannotVouch(NoShadow.OUT_OF_MEMORY)
    return CannotVouch(NoShadow.OPERATION_LACKS_FLOAT64, operation)


def _following_the_replay(call: Replayed) -> Mapping[str, Any]:
    widened = call.widened
    if call.kind == "_sparse_mm_reduce_impl":
        # It returns the indices that its backward pass reads only if a gradient is required.
        return {**widened, "other": widened["other"].detach().requires_grad_(bool(call.result[1].numel()))}
    if call.kind == "_amp_foreach_non_finite_check_and_unscale":
        # `GradScaler` skips a step when the real dtypes overflow.
        widened["found_inf"].copy_(call.arguments["found_inf"])
    return widened


def _casts_integers(call: Replayed) -> bool:
    if call.kind not in ("_to_copy", "copy") or not (
        twins.is_narrow(call.result) and twins.has_values(call.result)
    ):
        return False
    source = call.arguments.get("src", call.arguments["self"])
    return isinstance(source, torch.Tensor) and not (source.is_floating_point() or source.is_complex())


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


def is_left_narrow(kind: str, argument: str, value: torch.Tensor) -> bool:
    """Fused optimisers read these as float32, whatever the parameters are."""
    is_among_them = argument in ("grad_scale", "found_inf") or (
        argument in ("state_steps", "lr") and not value.is_cpu
    )
    return is_among_them and kind.startswith(("_fused_adam", "_fused_sgd", "_fused_adagrad"))


def _dropout_like(mask: torch.Tensor, values: torch.Tensor, chance: float, is_training: bool | None) -> Any:
    """With the real run's mask, since a GPU draws another for another dtype."""
    if is_training is False:
        return values.clone(), mask
    return values * mask * (0.0 if chance == 1 else 1 / (1 - chance)), mask


def _align_signs(kind: str, real: Any, twin: Any) -> int:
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
