"""Judgement operations that have moved to 16 bits, which in a key of 16 bits its outputs hardly show."""

from collections import Counter
from typing import NamedTuple

from baselinekit.model.shadows import KERNEL_ROUNDINGS, RANKINGS, REDUCTION, Choices, Precision

FINEST_FIRST = ("float32", "float16", "bfloat16")
_CASTS = {"_to_copy", "copy", "clone", "_chunk_cat", "split_with_sizes_copy"}
# fmt: off
_EVERYWHERE = {"add", "sub", "rsub", "mul", "div", "neg", "cat", "stack", "where", "full", "fill", "scalar_tensor"}
"""Any refactor moves the counts of these."""
# fmt: on


class Narrowing(NamedTuple):
    dtype: str
    kinds: list[str]
    """Of the operations that have moved to it from a finer one."""

    def who_runs_them(self, precision: Precision) -> str:
        if {*self.kinds} - _CASTS == {REDUCTION}:
            return "the reduction across ranks"
        functions: Counter[str] = Counter()
        for kind in self.kinds:
            functions.update(precision.functions.get(f"{self.dtype} {kind}", ()))
        return f"`{functions.most_common(1)[0][0]}`" if functions else self.kinds[0]


def narrowing(old: Precision, new: Precision) -> Narrowing | None:
    # Ranking logits in 16 bits loses nothing against ranking their softmax in float32.
    as_right = [kind for kind in RANKINGS if _flips(new, kind) <= _flips(old, kind)]
    for position, dtype in enumerate(FINEST_FIRST[1:], 1):
        now = {kind: count for kind, count in new.elements.get(dtype, {}).items() if kind not in as_right}
        finer = FINEST_FIRST[:position]
        had_finer = not old.elements or any(each in old.elements for each in finer)
        if now and dtype not in old.elements and had_finer:
            return Narrowing(dtype, sorted(now, key=lambda kind: kind in _CASTS))
        kinds = []
        for kind in sorted(now.keys() - _CASTS):
            gained = now[kind] - old.elements.get(dtype, {}).get(kind, 0)
            lost = _elements(old, finer, kind) - _elements(new, finer, kind)
            # One operation in 16 bits computes in float32 and rounds once, just as it did between two casts.
            harmless = old.needless_upcasts.get(kind, 0) - new.needless_upcasts.get(kind, 0)
            if gained > 0 and lost > max(harmless, 0) and (kind not in _EVERYWHERE or gained == lost):
                kinds.append(kind)
        if kinds:
            return Narrowing(dtype, kinds)
        if _rounds_more_within_kernels(old, new, dtype):
            return Narrowing(dtype, [KERNEL_ROUNDINGS])
    return None


def _rounds_more_within_kernels(old: Precision, new: Precision, dtype: str) -> bool:
    """A kernel that has taken the place of torch's operations has nothing to be held against."""
    had_a_kernel = any(kind.startswith("tl.") for kinds in old.elements.values() for kind in kinds)
    before, now = (_elements(each, (dtype,), KERNEL_ROUNDINGS) for each in (old, new))
    return had_a_kernel and now > before


def _flips(precision: Precision, kind: str) -> int:
    return precision.choices.get(kind, Choices()).flipped


def _elements(precision: Precision, dtypes: tuple[str, ...], kind: str) -> int:
    return sum(precision.elements.get(dtype, {}).get(kind, 0) for dtype in dtypes)
