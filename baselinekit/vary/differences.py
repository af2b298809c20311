"""Whether two runs of a varied call differ by more than rounding, and how."""

from typing import NamedTuple

import numpy as np

from baselinekit.model.comparison import Comparison, Drift
from baselinekit.model.failures import Failed, FailureKind
from baselinekit.model.measurements import Measured, ReadObject
from baselinekit.model.programs import LAYOUT
from baselinekit.model.shadows import Cause
from baselinekit.model.tolerance import Terms
from baselinekit.model.witnesses import WitnessKind
from baselinekit.store.objects import decode
from baselinekit.vary.scripts import GRADIENTS
from baselinekit.verdict.rule import compare
from baselinekit.verdict.tensors import Outputs, Tensor

_BEYOND_OWN_ROUNDING = 16
_WITHOUT_SHADOW = {"float64": 1e-6, "float32": 1e-2}
"""The least relative error that counts if no shadow can vouch, or if only the precision is lost."""
_ROUNDING_OF_GRADIENTS = 1e-6
_SHOWN_ELEMENTS = 12


class Difference(NamedTuple):
    kind: WitnessKind
    expression: str
    """What shows it in the program."""
    before: str
    after: str
    mark: str = ""
    """What tells it from others of its kind."""
    drift: Drift | None = None
    """Set while it may still be rounding."""
    is_a_hang: bool = False


def is_valid(old: object) -> bool:
    """A gradient that is not finite only leaves that gradient out."""
    return isinstance(old, Measured) and not any(
        kind == WitnessKind.NOT_FINITE and not name.startswith(GRADIENTS) for kind, name in old.facts
    )


def other_layouts(old: Measured, new: Measured) -> list[str]:
    return [name for kind, name in {*new.facts} - {*old.facts} if kind == LAYOUT]


def differences(old: Measured, new: Measured | Failed, read: ReadObject) -> list[Difference]:
    """The first of each kind."""
    if isinstance(new, Failed):
        is_a_hang = new.kind is FailureKind.TIMED_OUT
        said, mark = "it hangs" if is_a_hang else new.error.partition("\n")[0], f"{new.in_public} {new.place}"
        return [Difference(WitnessKind.RAISES, '"returned"', "it returns", said, mark, is_a_hang=is_a_hang)]
    new_facts = [
        (WitnessKind(kind), text)
        for kind, text in new.facts
        if (kind, text) not in old.facts and kind != LAYOUT
    ]
    if old.sha256 == new.sha256 and not new_facts:
        return []
    before, after = decode(read(old.sha256)), decode(read(new.sha256))
    found: dict[WitnessKind, Difference] = {}
    for kind, expression in new_facts:
        if expression in before.tensors or kind is not WitnessKind.NOT_FINITE:
            found.setdefault(kind, _of_fact(kind, expression, before, after))
    accounted_for = {text for _, text in new_facts} | {
        text for kind, text in old.facts if kind == WitnessKind.NOT_FINITE
    }
    # A gradient that should be zero is made of the rounding errors of the others.
    scales = (tensor.scale() for name, tensor in before.tensors.items() if name.startswith(GRADIENTS))
    noise = _ROUNDING_OF_GRADIENTS * max(scales, default=0.0)
    for drift in compare(before, after, Terms()).worst():
        if (
            not drift.passed
            and (drift.note or drift.error > noise or not drift.name.startswith(GRADIENTS))
            and drift.name not in accounted_for
            and drift.name in {*before.tensors, *after.tensors}
        ):
            difference = _of_drift(drift, before.tensors.get(drift.name), after.tensors.get(drift.name))
            if difference and (
                difference.kind not in found or (found[difference.kind].mark and not difference.mark)
            ):
                found[difference.kind] = difference
    # A gradient moves with its value, and whatever follows from a NaN or another shape says nothing more.
    if found.keys() & {WitnessKind.VALUE, WitnessKind.SHAPE, WitnessKind.NOT_FINITE}:
        found.pop(WitnessKind.GRADIENT, None)
    return list(found.values())


def _of_fact(kind: WitnessKind, expression: str, before: Outputs, after: Outputs) -> Difference:
    if kind is WitnessKind.NOT_FINITE:
        return Difference(
            kind, expression, *_both(expression, before.tensors[expression], after.tensors.get(expression))
        )
    if kind is WitnessKind.ALIASING:
        names = (
            expression.removeprefix("0 in ")
            .removesuffix(".stride()")
            .replace(".untyped_storage().data_ptr()", "")
        )
        one, _, other = names.partition(" == ")
        return Difference(
            kind, expression, f"{one} has memory of its own", f"{one} shares memory with {other or 'itself'}"
        )
    what = expression if expression in after.tensors else "torch's global generator"
    return Difference(kind, expression, f"{what} is left as it was", f"{what} is changed")


def _of_drift(drift: Drift, old: Tensor | None, new: Tensor | None) -> Difference | None:
    name, is_gradient = drift.name, drift.name.startswith(GRADIENTS)
    said = _both(name, old, new)
    if is_gradient and (old is None or new is None or old.describe() != new.describe()):
        # No gradient is as good as one of zeros, and a module may have gained a parameter.
        is_lost = old is not None and new is None and old.scale() > 0 and name.count("[") == 1
        return Difference(WitnessKind.GRADIENT, name, *said) if is_lost else None
    if old is None or new is None:
        return Difference(WitnessKind.SHAPE, name.partition("[")[0].partition(".")[0], *said)
    if old.shape != new.shape:
        return Difference(
            WitnessKind.SHAPE,
            f"{name}.shape" if old.shape and new.shape else f"repr({name})",
            f"{name} has the shape {list(old.shape)}",
            f"{name} has the shape {list(new.shape)}",
        )
    if old.dtype != new.dtype:
        return Difference(
            WitnessKind.DTYPE,
            f'getattr({name}, "dtype", type({name}))',
            f"{name} is {old.dtype}",
            f"{name} is {new.dtype}",
        )
    return Difference(
        WitnessKind.GRADIENT if is_gradient else WitnessKind.VALUE,
        name,
        *said,
        "only signs" if drift.is_only_of_signs else "",  # That is often harmless, and must not hide another.
        drift,
    )


def _both(name: str, old: Tensor | None, new: Tensor | None) -> tuple[str, str]:
    before, after = (_shown(name, tensor) for tensor in (old, new))
    return before, after


def _shown(name: str, tensor: Tensor | None) -> str:
    if tensor is None:
        return f"there is no {name}"
    if tensor.sketch:
        return f"{name} is {tensor.describe()}, from {tensor.sketch.low:g} to {tensor.sketch.high:g}"
    values = tensor.to_python()
    text = np.array2string(values, separator=", ", precision=6, threshold=_SHOWN_ELEMENTS, edgeitems=2)
    return f"{name} = {' '.join(text.split())}"


def is_beyond_rounding(
    difference: Difference, old: Measured, by_shadows: Comparison | None, precision: str
) -> bool:
    """`by_shadows` is None unless both runs have one."""
    drift = difference.drift
    assert drift
    is_far = drift.relative_error > _WITHOUT_SHADOW.get(precision, np.inf)
    if by_shadows is None or old.shadow is None:
        return is_far
    if not any(row.name == drift.name and not row.passed for row in by_shadows.tensors):
        return False
    # If the old side is itself far from float64, the input is too ill-conditioned to tell anything.
    is_clear = drift.error > _BEYOND_OWN_ROUNDING * (old.shadow.precision.errors or {}).get(drift.name, 0.0)
    has_lost_precision = (
        by_shadows.cause is Cause.PRECISION and is_far and not old.shadow.precision.has_flipped
    )
    return is_clear and (by_shadows.cause is Cause.LOGIC or has_lost_precision)
