"""Seeded weights for a torch model."""

import math
import warnings
from collections.abc import Sequence

import torch

from baselinekit.authoring import context
from baselinekit.authoring.draws import Draws, Seed
from baselinekit.authoring.weight_notes import WeightNotes
from baselinekit.errors import BaselineError
from baselinekit.model.tolerance import covers
from baselinekit.torch_compat import without_dispatch_modes
from baselinekit.wording import suggestion

_NORM_STATISTICS = ("running_mean", "running_var")


def initialise(
    model: torch.nn.Module, draw: Draws, notes: WeightNotes, *, gain: float, seed: Seed, keep: Sequence[str]
) -> None:
    context.current().has_used_model_helpers = True
    _note_uninitialised(model, notes)
    seeding_names = _seeding_names(model, keep)
    with torch.no_grad():
        for own_name, parameter in model.named_parameters():
            if not (name := seeding_names.get(own_name)):
                continue
            mean, std = _mean_and_deviation(name, parameter, gain)
            if parameter.is_floating_point():
                parameter.copy_(
                    torch.from_numpy(draw.normal(parameter.shape, mean, std, seed=f"{seed} {name}"))
                )
            elif parameter.is_complex():
                real = draw.normal(parameter.shape, mean, std, seed=f"{seed} {name}")
                imaginary = draw.normal(parameter.shape, 0.0, std, seed=f"{seed} {name} imaginary")
                parameter.copy_(torch.complex(torch.from_numpy(real), torch.from_numpy(imaginary)))
        for own_name, buffer in model.named_buffers():
            name = seeding_names.get(own_name, "")
            # A mean of 0 and a variance of 1 would hide any mistake in their use.
            if _is_fresh_statistic(name, buffer):
                low, high = (0.5, 1.5) if name.endswith("running_var") else (-0.3, 0.3)
                buffer.copy_(torch.from_numpy(draw.uniform(buffer.shape, low, high, seed=f"{seed} {name}")))


def _seeding_names(model: torch.nn.Module, keep: Sequence[str]) -> dict[str, str]:
    """The name that each weight's values follow from. Those that are to stay as they are have none."""
    names = [name for name, _ in (*model.named_parameters(), *model.named_buffers())]
    for pattern in keep:
        if not any(covers(pattern, name) for name in names):
            raise BaselineError(
                f"init_weights: no parameter matches keep={pattern!r}. {suggestion(pattern, names)}"
            )
    earlier_names = context.current().earlier_names
    earlier = earlier_names(model) if earlier_names else None
    seeding = {name: name for name in names} if earlier is None else earlier
    return {name: seeding[name] for name in seeding if not any(covers(pattern, name) for pattern in keep)}


def _mean_and_deviation(name: str, parameter: torch.Tensor, gain: float) -> tuple[float, float]:
    if parameter.dim() > 1:
        return 0.0, gain / math.sqrt(max(1, math.prod(parameter.shape[1:])))
    return (0.0 if "bias" in name.rpartition(".")[2] else 1.0), 0.1


def _is_fresh_statistic(name: str, buffer: torch.Tensor) -> bool:
    if not name.endswith(_NORM_STATISTICS) or not buffer.is_floating_point():
        return False
    return bool((buffer == (1 if name.endswith("running_var") else 0)).all())


def _note_uninitialised(model: torch.nn.Module, notes: WeightNotes) -> None:
    """With deterministic algorithms on, `torch.empty` gives NaN."""
    names = [
        name
        for name, parameter in model.named_parameters()
        if torch.are_deterministic_algorithms_enabled() and not parameter.is_meta and parameter.isnan().any()
    ]
    notes.uninitialised.extend(names)


def move(model: torch.nn.Module, device: str, dtype: torch.dtype, notes: WeightNotes) -> None:
    """As `model.to`, which would make complex tensors real and round tables such as rotary frequencies."""
    complex_parameters = [(each, each.data) for each in model.parameters() if each.is_complex()]
    buffers = [
        (module, name, buffer)
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if buffer.is_complex() or (notes.keeps_float32_buffers and _would_be_rounded(name, buffer, dtype))
    ]
    if not (complex_parameters or buffers):
        model.to(device, dtype)
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Casting complex values to real")
        model.to(device, dtype)
    complex_dtype = torch.complex128 if dtype == torch.float64 else torch.complex64
    for parameter, values in complex_parameters:
        parameter.data = values.to(device, complex_dtype)
    for module, name, buffer in buffers:
        setattr(module, name, buffer.to(device, complex_dtype if buffer.is_complex() else None))
        if not buffer.is_complex():
            notes.float32_buffers.append(name)


def _would_be_rounded(name: str, buffer: torch.Tensor, dtype: torch.dtype) -> bool:
    # Norm kernels need their statistics in the dtype of their weights.
    if buffer.dtype != torch.float32 or dtype.itemsize >= 4 or name.endswith(_NORM_STATISTICS):
        return False
    with without_dispatch_modes():
        return not torch.equal(buffer.to(dtype).float(), buffer)
