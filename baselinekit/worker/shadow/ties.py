"""Counting the choices that rounding has flipped, and those that it nearly has."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch

from baselinekit.model.shadows import Choices
from baselinekit.worker.shadow import twins

NEAR = 16
"""A choice is a near tie if errors of this many times their size flip it."""
_SAMPLE = 1024
ORDERINGS = {
    "argmax",
    "argmin",
    "max",
    "min",
    "topk",
    "sort",
    "kthvalue",
    "median",
    "gt",
    "ge",
    "lt",
    "le",
    "eq",
    "ne",
}
_DIGITS_OF_A_TIE = 2.0**36
"""Between float32's 24 bits, which must stay apart, and float64's 53, of which a long sum loses some."""
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
_WRAP_AROUND = ("frac", "remainder", "fmod")

Arguments = dict[str, Any]


def flips(kind: str, one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Where two results of an operation differ. Their shapes are the same."""
    if one.itemsize == 1 and one.is_floating_point():  # float8 has few operations of its own.
        one, other = one.float(), other.float()
    if kind in _WRAP_AROUND:
        return (one - other).abs() > other.abs().max() / 4
    return (one != other) & ((one == one) | (other == other))


def coarsened(value: Any) -> Any:
    """An argument in float64 without the last digits of its numbers."""
    if isinstance(value, float):
        return coarsened(torch.tensor(value, dtype=torch.float64, device="cpu")).item()
    if not (isinstance(value, torch.Tensor) and value.dtype == torch.float64 and twins.has_values(value)):
        return value
    # Dekker's splitting, which rounds to the leading bits in three operations.
    scaled = value * (2.0**53 / _DIGITS_OF_A_TIE + 1)
    return torch.where(scaled.isfinite(), scaled - (scaled - value), value)


def are_whole_numbers(arguments: Sequence[torch.Tensor]) -> bool:
    floats = [each for each in arguments if each.is_floating_point() and twins.has_values(each)]
    return bool(floats) and not any(each.frac().nan_to_num().any() for each in floats)


def count_flips(kind: str, one: torch.Tensor, other: torch.Tensor) -> int:
    if one.shape != other.shape:  # The size follows from the choices, as that of `unique` does.
        return max(1, abs(one.numel() - other.numel()))
    return int(flips(kind, one, other).sum()) if one.numel() else 0


def are_far_apart(kind: str, real: Arguments, wide: Arguments) -> bool:
    """For a comparison, whether no element comes near a tie. It is much quicker than counting those."""
    if kind not in _COMPARISONS or not (twins.is_narrow(real["self"]) and twins.has_values(real["self"])):
        return False
    if real["self"].is_complex():
        return False
    reach = 0.0
    for name in ("self", "other"):
        if twins.is_narrow(real[name]) and twins.has_values(real[name]) and not real[name].is_complex():
            error, scale = error_and_scale(real[name], wide[name])
            reach += NEAR * (error + scale * torch.finfo(real[name].dtype).eps)
        elif isinstance(real[name], torch.Tensor):
            return False
    return float(torch.linalg.vector_norm(wide["self"] - wide["other"], -math.inf)) > reach


def error_and_scale(real: torch.Tensor, twin: torch.Tensor) -> tuple[float, float]:
    """The largest of each. They are not finite if any element is not."""
    return float(torch.dist(twin, real, math.inf)), float(torch.linalg.vector_norm(twin, math.inf))


def count_near_ties(
    kind: str, choose: Callable[[Arguments], Sequence[torch.Tensor]], real: Arguments, wide: Arguments
) -> int:
    """It needs to know nothing of the operation: it moves the inputs both ways, and sees what `choose` then gives."""
    nudges: Arguments = {}
    by_tensor: dict[int, torch.Tensor] = {}
    for name, value in real.items():
        if (
            twins.is_narrow(value)
            and twins.has_values(value)
            and twins.is_inexact(value)
            and not value.is_complex()
        ):
            if id(value) not in by_tensor:  # Two tensors that are compared must not move alike.
                nudge = _reach(value, wide[name]) * _pattern(value) * (-1) ** len(by_tensor)
                # No rounding moves the zeros that a ReLU or a mask leaves, and their ties would drown the others.
                by_tensor[id(value)] = nudge.masked_fill_((value == 0) & (wide[name] == 0), 0)
            nudges[name] = by_tensor[id(value)]
    if not nudges:
        return 0
    try:
        exact = choose(wide)
        up, down = (
            choose(wide | {name: wide[name] + sign * nudge for name, nudge in nudges.items()})
            for sign in (1, -1)
        )
    except RuntimeError:  # Moved inputs need not be valid ones.
        return 0
    count = 0
    for middle, *moved in zip(exact, up, down, strict=True):
        if middle.numel() and all(each.shape == middle.shape for each in moved):
            count += int((flips(kind, moved[0], middle) | flips(kind, moved[1], middle)).sum())
        else:
            count += sum(count_flips(kind, each, middle) for each in moved)
    return count


def at_kinks(real: torch.Tensor, twin: torch.Tensor, kinks: Sequence[float]) -> Choices:
    """The sides that the elements take of the points where an activation such as ReLU bends."""
    flipped = near_ties = 0
    reach = _reach(real, twin)
    for kink in kinks:
        flipped += int(((real > kink) != (twin > kink)).sum())
        is_near = (twin - kink).abs_() < reach
        near_ties += int((is_near & (real != twin)).sum()) if is_near.any() else 0
    return Choices(real.numel(), flipped, near_ties)


def _reach(real: torch.Tensor, twin: torch.Tensor) -> torch.Tensor:
    """How far each element could be off. Its own error may be small by luck, so it gets at least the typical one."""
    errors = (twin - real).abs_().nan_to_num_(0, 0, 0)
    sample = errors.reshape(-1)[:: errors.numel() // _SAMPLE | 1]
    one_rounding = (twin.abs() * (torch.finfo(real.dtype).eps / 4)).nan_to_num_(0, 0, 0)
    return torch.maximum(errors, one_rounding).clamp_(min=float(sample.median())).mul_(NEAR)


def _pattern(like: torch.Tensor) -> torch.Tensor:
    """Factors of either sign that look random, so that equal elements move apart."""
    return (_small_waves if like.numel() <= _SAMPLE else _waves)(like.numel(), like.device).view(like.shape)


def _waves(count: int, device: torch.device) -> torch.Tensor:
    waves = torch.arange(1, count + 1, dtype=torch.float64, device=device).square_().mul_(0.7548776662).sin_()
    return (waves.sign() + waves).div_(2)


_small_waves = lru_cache(maxsize=256)(_waves)


def kinks_of(kind: str, arguments: Mapping[str, Any]) -> Sequence[float]:
    if kind == "threshold":
        return [arguments["threshold"]]
    if kind == "hardtanh":
        return [arguments.get("min_val", -1), arguments.get("max_val", 1)]
    if kind in ("hardshrink", "softshrink"):
        return [-arguments.get("lambd", 0.5), arguments.get("lambd", 0.5)]
    return [-3, 3] if kind in ("hardswish", "hardsigmoid") else [0]
