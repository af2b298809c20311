"""Keeping TF32 off unless the project asks for it, through torch's old settings or its newer ones."""

from typing import Any

from baselinekit.tracing.patching import Patches

_NEWER_SETTER = "_set_fp32_precision_setter"


def switch_off(torch: Any) -> None:
    # Writing this one when there is no need would pin it, so that `torch.backends.fp32_precision` had no effect.
    if _matmul_uses_it(torch):
        torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    if not hasattr(torch._C, _NEWER_SETTER):
        return
    set_precision = getattr(torch._C, _NEWER_SETTER)

    def keep_old_flag_in_step(backend: str, operation: str, precision: str) -> None:
        """torch raises wherever it finds the two kinds of setting at odds, as `cudnn.flags()` does."""
        if backend == "mkldnn" or operation == "matmul":
            return
        own = [torch._C._get_fp32_precision_getter("cuda", each) for each in ("conv", "rnn")]
        if precision == "tf32" and "tf32" not in own:
            torch._C._set_cudnn_allow_tf32(True)
            if operation == "all":
                set_precision("cuda", "conv", "none")
                set_precision("cuda", "rnn", "none")

    Patches().call_before(torch._C, _NEWER_SETTER, keep_old_flag_in_step)


def _matmul_uses_it(torch: Any) -> bool:
    if hasattr(torch._C, _NEWER_SETTER):
        return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
    return bool(torch.backends.cuda.matmul.allow_tf32)


def is_on(torch: Any) -> bool:
    cudnn = torch.backends.cudnn
    if hasattr(torch._C, _NEWER_SETTER):
        return _matmul_uses_it(torch) or "tf32" in (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision)
    return _matmul_uses_it(torch) or bool(cudnn.allow_tf32)
