"""Spotting a baseline that can hardly fail."""

from baselinekit.model.names_of_outputs import is_gradient
from baselinekit.model.tolerance import Terms, Tolerances, covers, is_stated, tolerance_for
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.limits import Limit, limits
from baselinekit.verdict.precision import ShadowedRun
from baselinekit.verdict.sketches import smallest_visible
from baselinekit.verdict.tensors import Outputs, Tensor
from baselinekit.wording import first_few, suggestion


def weaknesses(outputs: Outputs, table: Tolerances, *, has_shadow: bool = False) -> list[str]:
    allowed = limits(outputs, Terms(table))
    judged = {name: limit for name, limit in allowed.items() if not tolerance_for(name, table).report_only}
    warnings = [
        f"the tolerance for {pattern!r} matches no output. {suggestion(pattern, allowed)}"
        for pattern in table
        if not any(covers(pattern, name) for name in allowed)
    ]
    if not judged:
        return [*warnings, "every output is report_only, so nothing can fail. Judge at least one."]
    floats = [name for name in judged if DTYPES[outputs.tensors[name].dtype].constants]
    gradients = [name for name in floats if is_gradient(name)]
    results = [name for name in floats if name not in gradients and name not in outputs.layers]
    zero = [name for name in results if outputs.tensors[name].extremes() == (0, 0, 0)]
    if gradients and not any(judged[name].scale for name in gradients):
        zero.append("every gradient")
    if not floats and not any(limit.scale for limit in judged.values()):
        zero.append("every output")
    if zero:
        warnings.append(
            f"all zero: {first_few(zero)}. Many bugs give zeros too; check the inputs and weights."
        )
    if has_shadow:  # Then the rule's bound applies to no output, and a stated one to some.
        floats = [name for name in floats if is_stated(tolerance_for(name, table), same_machine=True)]
    loose = [name for name in floats if 0 < judged[name].scale <= judged[name].widest]
    # The floor lets small gradients pass as zeros on purpose, as long as the large ones do not.
    if any(name not in loose and judged[name].scale for name in gradients):
        loose = [name for name in loose if name not in gradients]
    if loose:
        warnings.append(
            f"zeros would pass for {first_few(loose)}. Tighten the tolerance or scale the inputs up."
        )
    coarse = [
        name for name in floats if name not in loose and _is_coarse(outputs.tensors[name], judged[name])
    ]
    if coarse:
        warnings.append(
            f"the sketch of {first_few(coarse)} sees only gross errors: a single element could be zeroed unseen. "
            'Return less, tighten the tolerance, or pass store="full".'
        )
    return warnings


def mostly_rounding(side: ShadowedRun) -> list[str]:
    """A warning, if some outputs are."""
    names = [
        name
        for name in side.precision.errors or ()
        if name in side.real.tensors and side.is_mostly_rounding(name)
    ]
    if not names:
        return []
    return [f"mostly rounding: {first_few(sorted(names))}. Only the shadow can tell a change there."]


def _is_coarse(tensor: Tensor, limit: Limit) -> bool:
    if not tensor.sketch or tensor.sketch.relative_from:
        return False
    return smallest_visible(limit.widest, tensor) >= limit.scale > 0
