"""What the size of a float32 error suggests. Real bugs fall in every band, so a hint passes nothing."""

import math
from collections.abc import Sequence

from baselinekit.model.comparison import Drift
from baselinekit.model.names_of_outputs import is_gradient
from baselinekit.model.tolerance import Terms
from baselinekit.verdict.dtypes import constants_for
from baselinekit.verdict.tensors import Outputs

_REORDERED = (2**8, "the size of reordered float32 arithmetic: another kernel, thread count or processor")
_TOO_LARGE = (math.inf, "too large for rounding: the computation, its weights or its inputs differ")
_ON_A_CPU = (
    _REORDERED,
    (2**18, "more than float32's rounding, unless the computation amplifies that"),
    _TOO_LARGE,
)
_ON_AN_ACCELERATOR = (
    _REORDERED,
    (
        2**15,
        "the size of TF32 or float16 rounding, or of a small bug. TF32 is switched by "
        "torch.backends.cuda.matmul.allow_tf32 "
        "and torch.backends.cudnn.allow_tf32, and in Triton by tl.dot's input_precision",
    ),
    (2**18, "the size of bfloat16 rounding, or of a bug. Look for an autocast or a cast"),
    _TOO_LARGE,
)


def hint(baseline: Outputs, drifts: Sequence[Drift], terms: Terms) -> str | None:
    failures = [drift for drift in drifts if not drift.passed]
    if not failures or any(drift.note for drift in failures):
        return None
    constants = constants_for("float32", "float32")
    assert constants
    failures = [
        drift
        for drift in failures
        if baseline.tensors[drift.name].dtype not in ("float64", "complex128")
        and constants_for(baseline.tensors[drift.name].dtype, baseline.precision) == constants
    ]
    if outputs := [drift.relative_error for drift in failures if not is_gradient(drift.name)]:
        size = max(outputs) / constants.eps
        bands = _ON_AN_ACCELERATOR if terms.on_accelerator else _ON_A_CPU
        words = next(words for top, words in bands if size <= top)
        return f"The error is {size:,.0f} x eps x scale, {words}." if size else None
    if not failures or any(not drift.passed and not is_gradient(drift.name) for drift in drifts):
        return None
    if terms.same_machine:
        return "Only gradients moved: look at the backward pass, such as a detach() or a custom backward."
    severity = max(drift.severity for drift in failures)
    if not math.isfinite(severity):
        return None
    k = 2 ** math.ceil(math.log2(2 * severity * constants.k_gradients))
    return (
        "Only gradients moved, and this is not the recorded environment. Rounding can flip a ReLU or "
        "max-pool branch, which moves gradients far more than outputs. If `baselinekit explain` blames "
        f'the environment, set tolerance={{"grads": baselinekit.Tolerance(k={k})}}.'
    )
