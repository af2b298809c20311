"""The settings under which torch repeats itself. A fixture file may still change them."""

import sys
from collections import OrderedDict
from types import ModuleType
from typing import Any

import torch

from baselinekit import torch_compat
from baselinekit.tracing.patching import Patches
from baselinekit.worker.context import KeyContext


@torch_compat.with_settable_backends()
def apply(context: KeyContext) -> None:
    _restore_later(context)
    context.earlier_compilations = torch_compat.count_of_compilations()
    _switch_tf32_off(context)
    torch.backends.cudnn.benchmark = False
    set_determinism(context.determinism)
    context.when_imported(
        torch_compat.COMPILER_CONFIG, lambda config: _tell_compiler(config, context.determinism)
    )


def _restore_later(context: KeyContext) -> None:
    """Those that projects often set, so that they do not reach the next key. Ours are set again for each."""
    context.callback(torch.set_default_dtype, torch.get_default_dtype())
    context.callback(torch.set_grad_enabled, torch.is_grad_enabled())
    restore_determinism_later(context)


def restore_determinism_later(patches: Patches) -> None:
    mode = ("default", "warn", "error")[torch.get_deterministic_debug_mode()]
    of_cudnn = torch.backends.cudnn.deterministic

    @torch_compat.with_settable_backends()
    def restore() -> None:
        set_determinism(mode)
        torch.backends.cudnn.deterministic = of_cudnn

    patches.callback(restore)


@torch_compat.with_settable_backends()
def set_determinism(mode: str) -> None:
    # torch.use_deterministic_algorithms sets the same flag, and imports 800 modules to do so.
    torch.set_deterministic_debug_mode(mode)
    torch.backends.cudnn.deterministic = mode != "default"
    if config := sys.modules.get(torch_compat.COMPILER_CONFIG):
        _tell_compiler(config, mode)


def _tell_compiler(config: ModuleType, mode: str) -> None:
    if hasattr(config, "deterministic"):
        setattr(config, "deterministic", mode != "default")  # noqa: B010 (a module, to mypy)


def _switch_tf32_off(context: KeyContext) -> None:
    # Writing this one when there is no need would pin it, so that `torch.backends.fp32_precision` had no effect.
    if _matmul_uses_tf32():
        torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    if torch_compat.HAS_FP32_PRECISION:
        torch_compat.keep_tf32_settings_in_step(context)


def _matmul_uses_tf32() -> bool:
    if torch_compat.HAS_FP32_PRECISION:
        return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
    return bool(torch.backends.cuda.matmul.allow_tf32)


def uses_tf32() -> bool:
    cudnn: Any = torch.backends.cudnn
    if torch_compat.HAS_FP32_PRECISION:
        return _matmul_uses_tf32() or "tf32" in (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision)
    return _matmul_uses_tf32() or bool(cudnn.allow_tf32)


def state_of_generator() -> bytes:
    with torch_compat.without_dispatch_modes():
        return torch.get_rng_state().numpy().tobytes()


def all_settings() -> tuple[object, ...]:
    cuda: Any = torch.backends.cuda
    cudnn, hook_tables = torch.backends.cudnn, vars(torch.nn.modules.module).values()
    return (
        (torch.get_default_dtype(), torch.get_num_threads(), torch.get_deterministic_debug_mode()),
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()),
        [(torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in ("cpu", "cuda")],
        (
            torch.backends.mkldnn.enabled,
            torch.backends.quantized.engine,
            torch.backends.mha.get_fastpath_enabled(),
        ),
        (cudnn.enabled, cudnn.benchmark, cudnn.deterministic, uses_tf32(), torch_compat.precision_on_cpus()),
        (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.math_sdp_enabled()),
        cuda.matmul.allow_fp16_reduced_precision_reduction,
        cuda.matmul.allow_bf16_reduced_precision_reduction,
        [len(each) for each in hook_tables if isinstance(each, OrderedDict)],
        (torch_compat.count_of_modes(), torch_compat.count_of_compilations()),
    )
