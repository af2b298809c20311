"""The ways into and out of torch that pass no operation, and the kernels that a shadow cannot follow."""

import os
import threading
from collections.abc import Callable
from functools import partial, wraps
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from baselinekit import torch_compat
from baselinekit.model.shadows import NoShadow
from baselinekit.torch_compat import without_dispatch_modes
from baselinekit.tracing.patching import Patches
from baselinekit.worker import context
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.shadow import compiled, operations, twins
from baselinekit.worker.shadow.evidence import Evidence
from baselinekit.worker.shadow.mode import Widening
from baselinekit.worker.shadow.saving import SavedTwins


def install(patches: Patches, mode: Widening, device: str) -> None:
    evidence = mode.evidence

    def note_numpy(tensor: torch.Tensor, *_: object, **__: object) -> None:
        evidence.has_shown_numpy |= torch_compat.is_in_dispatch_mode() and tensor.dtype in twins.WIDE
        if torch_compat.is_in_dispatch_mode():
            evidence.note_leaving(tensor)

    def refuse_other_process(*_: object) -> None:
        if not context.current().is_forking_a_rank:
            evidence.refuse(CannotVouch(NoShadow.OTHER_PROCESSES))

    for name in ("numpy", "__dlpack__"):
        patches.call_before(torch.Tensor, name, note_numpy)
    for owner, name, around in (
        (torch.Tensor, "tolist", partial(_list_of_twin, evidence)),
        (torch.Tensor, "new_tensor", partial(_from_numbers, evidence, 1)),
        (torch.Tensor, "__setitem__", _assign),
        (threading.Thread, "start", partial(_start_widened, mode)),
    ):
        patches.replace(owner, name, _wrapped(getattr(owner, name), around))
    for name in ("tensor", "as_tensor"):
        torch_compat.replace_builtin(
            patches, torch, name, _wrapped(getattr(torch, name), partial(_from_numbers, evidence, 0))
        )
    networks = torch_compat.recurrent_networks()
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        torch_compat.replace_builtin(
            patches, networks, name, _wrapped(getattr(networks, name), _step_by_step)
        )
    # It moves the weights where no operation shows it, and only cuDNN's networks need that.
    patches.replace(torch, "_cudnn_rnn_flatten_weight", lambda weights, *_: weights[0].new_empty(0))
    patches.call_before(torch.UntypedStorage, "resize_", twins.before_resize)
    patches.call_before(torch.Tensor, "__reduce_ex__", lambda *_: evidence.flips.lose_sight())
    patches.call_before(torch.nn.Parameter, "__reduce_ex__", lambda *_: evidence.flips.lose_sight())
    SavedTwins(evidence).install(patches)
    compiled.install(patches)
    torch_compat.keep_native_composites_whole(patches, operations.is_torchs_own)
    patches.call_before(BaseProcess, "start", refuse_other_process)
    patches.call_before(os, "fork", refuse_other_process)
    # TorchScript would fuse operations.
    patches.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
    if device.startswith("cuda"):  # The other attention kernels have no float64 form.
        patches.enter_context(sdpa_kernel(SDPBackend.MATH))
        attention = _wrapped(torch.nn.functional.scaled_dot_product_attention, _attention_in_steps)
        torch_compat.replace_builtin(patches, torch.nn.functional, "scaled_dot_product_attention", attention)


def _wrapped(original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch_compat.is_in_dispatch_mode():
            return around(original, *args, **kwargs)
        return original(*args, **kwargs)

    return wrapper


def _list_of_twin(evidence: Evidence, to_list: Callable[..., Any], tensor: torch.Tensor) -> Any:
    evidence.note_leaving(tensor)
    if not twins.is_narrow(tensor):
        return to_list(tensor)
    with evidence.own_work(), torch.no_grad():
        twin = twins.wide(tensor)
        evidence.has_given_numbers = True
        evidence.note_read_out(tensor, twin)
        return to_list(twin)


def _from_numbers(
    evidence: Evidence, position: int, make: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Python's floats keep all their digits, so that `x * 0.1` and `x * torch.tensor(0.1)` agree."""
    data = args[position] if len(args) > position else kwargs.get("data")
    if isinstance(data, (torch.Tensor, np.ndarray)):
        return make(*args, **kwargs)
    if evidence.flips.exist:
        evidence.note_leaving(*operations.tensors_in([data]))
    with without_dispatch_modes():
        numbers = make(*args, **kwargs)
    if twins.is_narrow(numbers):
        with evidence.own_work(), torch_compat.without_function_transforms():
            exact = torch.tensor(_with_twins(data), dtype=twins.WIDE[numbers.dtype], device=numbers.device)
            twins.pair(torch_compat.outside_function_transforms(numbers), exact)
    return numbers


def _assign(assign: Callable[..., None], tensor: torch.Tensor, index: Any, value: Any) -> None:
    """Likewise for `x[0] = 0.1`, whose number torch rounds before any operation sees it."""
    if isinstance(value, float) and twins.is_narrow(tensor) and abs(value) <= torch.finfo(tensor.dtype).max:
        with without_dispatch_modes(), torch_compat.without_function_transforms():
            is_exact = torch.tensor(value, dtype=tensor.dtype, device="cpu").item() == value
        if not is_exact:
            value = torch.tensor(value, dtype=tensor.dtype, device=tensor.device)
    assign(tensor, index, value)


def _with_twins(data: Any) -> Any:
    if isinstance(data, (list, tuple)):
        return list(map(_with_twins, data))
    return (
        twins.wide(torch_compat.outside_function_transforms(data).detach()) if twins.is_narrow(data) else data
    )


def _step_by_step(network: Callable[..., Any], *args: Any) -> Any:
    """oneDNN's and cuDNN's recurrent networks keep state that only they can read."""
    with torch_compat.without_fused_recurrent_kernels():
        return network(*args)


def _attention_in_steps(attention: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Also where the key itself asks for a fused kernel."""
    with sdpa_kernel(SDPBackend.MATH):
        return attention(*args, **kwargs)


def _start_widened(mode: Widening, start: Callable[..., None], thread: Any) -> None:
    run = thread.run

    def run_widened() -> None:
        with Widening(mode.evidence, jitter=mode.jitter):
            run()

    thread.run = run_widened
    start(thread)
