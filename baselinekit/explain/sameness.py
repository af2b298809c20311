"""Whether new code, given the old run's weights, computes what the old code did."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from baselinekit.model.measurements import Measured
from baselinekit.model.names_of_outputs import KEYS_OF_CHECKPOINT, is_gradient
from baselinekit.model.operation_logs import OperationLog
from baselinekit.model.tolerance import Terms
from baselinekit.store.objects import decode
from baselinekit.verdict.precision import ShadowedRun
from baselinekit.verdict.rule import compare
from baselinekit.verdict.shadows import compare_with_shadows
from baselinekit.verdict.tensors import Outputs
from baselinekit.wording import first_few

_NOISE_OF_A_GRADIENT = 1e-6


def same_function(
    old: Measured, new: Measured, log: OperationLog, read: Callable[[str], bytes], *, without_layers: bool
) -> bool | None:
    """`log` is that of the new run. Call it only for a key that the code moved."""
    before, after = decode(read(old.sha256)), decode(read(new.sha256))
    weights = {each.name for model in log.models for each in model}
    names = _earlier_names(after.tensors, weights, log)
    of_removed = {
        name for name in before.tensors if _weight_in(name, {*weights, *log.removed}) in log.removed
    }
    if _were_trained(of_removed, decode(read(old.shadow.sha256)) if old.shadow else before):
        return False
    kept = before.tensors.keys() - of_removed - ({*before.layers} if without_layers else set())
    kept = {name for name in kept if not (before.is_of_test and name.endswith(KEYS_OF_CHECKPOINT))}
    has_more_outputs = after.tensors.keys() - {*after.layers} > before.tensors.keys() - {*before.layers}
    if not (log.renamed or log.added or log.removed or log.is_reordered or has_more_outputs) or not kept:
        return False

    def comparable(outputs: Outputs, renames: Mapping[str, str]) -> Outputs:
        tensors = {renames[name]: each for name, each in outputs.tensors.items() if renames.get(name) in kept}
        return replace(outputs, tensors=tensors, layers=())

    as_they_are = {name: name for name in kept}
    before, after = comparable(before, as_they_are), comparable(after, names)
    if old.shadow and new.shadow:
        old_side = ShadowedRun(
            before, comparable(decode(read(old.shadow.sha256)), as_they_are), old.shadow.precision
        )
        new_side = ShadowedRun(
            after, comparable(decode(read(new.shadow.sha256)), names), new.shadow.precision
        )
        return compare_with_shadows(old_side, new_side, Terms()).passed
    by_rule = compare(before, after, Terms())
    if by_rule.moved and by_rule.passed:
        return None  # Only a shadow can tell a small bug from rounding.
    return by_rule.passed


def _were_trained(outputs_of_weights: Collection[str], run: Outputs) -> bool:
    """A weight that nothing uses has no gradient, and a bias before a norm has only noise."""
    scales = {name: tensor.scale() for name, tensor in run.tensors.items() if is_gradient(name)}
    noise = _NOISE_OF_A_GRADIENT * max(scales.values(), default=0.0)
    return any(scales.get(name, 0.0) > noise for name in outputs_of_weights)


def reason_for(log: OperationLog) -> str:
    """What to say of a change that keeps the function."""
    parts = []
    if log.renamed:
        renames = dict.fromkeys(_differing_parts(old, new) for new, old in log.renamed.items())
        parts.append(f"rename {first_few(renames, 2)}")
    if log.added:
        parts.append(f"add {first_few(log.added, 2)}")
    if log.removed:
        parts.append(f"remove {first_few(log.removed, 2)}")
    change = ", ".join(parts) or ("reorder weights" if log.is_reordered else "add outputs")
    return f"{change[0].upper()}{change[1:]}; the function is the same"


def _differing_parts(old: str, new: str) -> str:
    before, after = old.split("."), new.split(".")
    for end in (0, -1):
        while len(before) > 1 and len(after) > 1 and before[end] == after[end]:
            del before[end], after[end]
    return f"{'.'.join(before)} to {'.'.join(after)}"


def _weight_in(output: str, weights: Collection[str]) -> str | None:
    """The weight that an output such as `grads.head.bias` is about."""
    parts = output.split(".")
    endings = (".".join(parts[start:]) for start in range(1, len(parts)))
    return next((each for each in endings if each in weights), None)


def _earlier_names(outputs: Collection[str], weights: Collection[str], log: OperationLog) -> dict[str, str]:
    """Those of a new weight have none."""
    names = {}
    for output in outputs:
        weight = _weight_in(output, weights)
        if weight in log.renamed:
            names[output] = output.removesuffix(weight) + log.renamed[weight]
        elif weight not in log.added:
            names[output] = output
    return names
