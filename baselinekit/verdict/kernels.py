"""Holding compiled code and custom operations to their shadows.

A shadow does not run such a kernel in float64, so a fault in the kernel alone leaves it as it was. Only the kernel's
distance from it shows the fault.
"""

from baselinekit.model.shadows import Precision
from baselinekit.verdict.distances import half_step

_GROWTH = 3
_ANY_FLOAT32_KERNEL = 32 * half_step("float32")
"""Another order of summation, or another `exp`, may be this far off."""


def less_precise_kernel(old: Precision, new: Precision, *, outputs_are_worse: bool) -> str:
    """In words. Empty if each custom operation is about as near to its float64 form as it was."""
    for kernel, error in sorted(new.kernels.items()):
        dtype, _, name = kernel.partition(" ")
        before = old.kernels.get(kernel)
        # A new kernel may only be as imprecise as the code that it replaces.
        if error > max(_GROWTH * (before or half_step(dtype)), _ANY_FLOAT32_KERNEL) and (
            before or outputs_are_worse
        ):
            since = f", and was {before:.2g}" if before else ""
            return f"the relative error of {name} in {dtype} is {error:.2g}{since}"
    return ""


def allowed_growth(dtype: str) -> int:
    """Of the largest error of compiled code, over that of the same code without the compiler."""
    return 4 if half_step(dtype) > half_step("float32") else 16
