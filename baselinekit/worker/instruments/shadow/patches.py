"""The ways into and out of torch that pass no operation, and the kernels that a shadow cannot follow."""

import os
import threading
from collections.abc import Callable
from functools import partial, wraps
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch
from torch.jit._builtins import _register_builtin
from torch.utils._device import _device_constructors

from baselinekit.model.shadows import NoShadow
from baselinekit.tracing import patching
from baselinekit.tracing.patching import Patches
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.instruments.shadow import twins
from baselinekit.worker.instruments.shadow.evidence import Evidence
from baselinekit.worker.instruments.shadow.mode import Widening
from baselinekit.worker.unwidened import unwidened

_IN_OTHER_PROCESSES = CannotVouch(NoShadow.OTHER_PROCESSES)


def install(mode: Widening, device: str) -> None:
    evidence = mode.evidence

    def note_numpy(tensor: torch.Tensor, *_: object, **__: object) -> None:
        evidence.has_shown_numpy |= _is_widening() and tensor.dtype in twins.WIDE

    for name in ("numpy", "__dlpack__"):
        Patches().call_before(torch.Tensor, name, note_numpy)
    _wrap(torch.Tensor, "tolist", partial(_list_of_twin, evidence))
    _wrap(torch.Tensor, "new_tensor", partial(_from_numbers, 1))
    _device_constructors()  # `with torch.device(...)` goes by the functions that this first sees.
    for name in ("tensor", "as_tensor"):
        _wrap(torch, name, partial(_from_numbers, 0))
        _register_builtin(getattr(torch, name), f"aten::{name}")
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        _wrap(torch._VF, name, _step_by_step)
        _register_builtin(getattr(torch._VF, name), f"aten::{name}")
    _wrap(threading.Thread, "start", partial(_start_widened, mode))
    Patches().call_before(BaseProcess, "start", lambda _: evidence.refuse(_IN_OTHER_PROCESSES))
    os.register_at_fork(before=lambda: None if patching.is_own_fork else evidence.refuse(_IN_OTHER_PROCESSES))
    torch._C._set_graph_executor_optimize(False)  # TorchScript would fuse operations.
    if device.startswith("cuda"):  # These have no float64 form.
        for kernel in ("flash", "mem_efficient", "cudnn"):
            getattr(torch.backends.cuda, f"enable_{kernel}_sdp", lambda _: None)(False)


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs) if _is_widening() else original(*args, **kwargs)

    setattr(owner, name, wrapper)


def _is_widening() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def _list_of_twin(evidence: Evidence, to_list: Callable[..., Any], tensor: torch.Tensor) -> Any:
    with unwidened(), torch.no_grad():
        if not twins.is_narrow(tensor):
            return to_list(tensor)
        twin = twins.wide(tensor)
        evidence.has_given_numbers = True
        evidence.note_read_out(tensor, twin)
        return to_list(twin)


def _from_numbers(position: int, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Python's floats keep all their digits, so that `x * 0.1` and `x * torch.tensor(0.1)` agree."""
    data = args[position] if len(args) > position else kwargs.get("data")
    if isinstance(data, (torch.Tensor, np.ndarray)):
        return make(*args, **kwargs)
    with unwidened():
        numbers = make(*args, **kwargs)
        if twins.is_narrow(numbers):
            exact = torch.tensor(_with_twins(data), dtype=twins.WIDE[numbers.dtype], device=numbers.device)
            twins.pair(numbers, exact)
    return numbers


def _with_twins(data: Any) -> Any:
    if isinstance(data, (list, tuple)):
        return list(map(_with_twins, data))
    return twins.wide(data.detach()) if twins.is_narrow(data) else data


def _step_by_step(network: Callable[..., Any], *args: Any) -> Any:
    """oneDNN's and cuDNN's recurrent networks keep state that only they can read."""
    were_enabled = torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    torch._C._set_cudnn_enabled(False)
    try:
        return network(*args)
    finally:
        torch._C._set_mkldnn_enabled(were_enabled[0])
        torch._C._set_cudnn_enabled(were_enabled[1])


def _start_widened(mode: Widening, start: Callable[..., None], thread: Any) -> None:
    run = thread.run

    def run_widened() -> None:
        with Widening(mode.evidence, jitter=mode.jitter):
            run()

    thread.run = run_widened
    start(thread)
