"""In a shadow, compiled code runs eagerly, so that each of its operations has a twin."""

from collections.abc import Callable, Sequence
from typing import Any

from baselinekit import torch_compat
from baselinekit.tracing.patching import Patches


def install(patches: Patches) -> None:
    def run_eagerly(_: object) -> None:
        patches.enter_context(torch_compat.eagerly())

    patches.when_imported(torch_compat.COMPILER, run_eagerly)
    torch_compat.replace_higher_order_operations(
        patches, {"flex_attention": torch_compat.dense_flex_attention, "cond": _one_branch}
    )


def _one_branch(
    condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    return if_true(*operands) if condition else if_false(*operands)
