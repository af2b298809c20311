"""What a second run of a key, from a fresh parent, says of the first."""

from dataclasses import replace

from baselinekit.engine.judge import compare_objects
from baselinekit.model.failures import Failed, FailureKind, why_no_outputs
from baselinekit.model.measurements import Measured, Measurement, ReadObject
from baselinekit.model.provenance import Repeats
from baselinekit.model.tolerance import Terms


def as_repeated(first: Measured, second: Measured) -> Measured:
    runs_alone = first.provenance.runs_alone or second.differs_in_company
    runs_in_order = first.provenance.runs_in_order or second.provenance.runs_in_order
    provenance = replace(first.provenance, runs_alone=runs_alone, runs_in_order=runs_in_order)
    return replace(first, repeated=True, provenance=provenance)


def may_differ_by_order(first: Measured, second: Measurement) -> bool:
    if not isinstance(second, Measured) or second.sha256 == first.sha256:
        return False
    return first.is_out_of_order or second.is_out_of_order


def confirmed(first: Measured, second: Measurement, read_object: ReadObject) -> Measured | Failed:
    if not isinstance(second, Measured):
        why = f"it does not repeat in a fresh process: {why_no_outputs(second)}"
        return Failed(why, kind=FailureKind.NOT_REPEATABLE)
    if second.sha256 != first.sha256:
        comparison = compare_objects(
            read_object(first.sha256), read_object(second.sha256), Terms(first.tolerance)
        )
        if comparison.passed:
            repeats = first.provenance.repeats or Repeats.WITHIN_TOLERANCE
        elif _may_round_at_random(first):
            repeats = Repeats.BY_SHADOW
        else:
            return Failed(
                f"it does not repeat in a fresh process: {comparison.summary()}. "
                "Seed what it draws (case.randn does), avoid the order of sets, or state a Tolerance.",
                kind=FailureKind.NOT_REPEATABLE,
            )
        first = replace(first, provenance=replace(first.provenance, repeats=repeats))
    # In an answer from the memo, only the outermost functions are where they were.
    files_read = first.files_read if first.ran_now else second.files_read
    seconds = min(first.seconds, second.seconds)
    return replace(as_repeated(first, second), ran_now=True, files_read=files_read, seconds=seconds)


def _may_round_at_random(measured: Measured) -> bool:
    """As atomic sums on a GPU do. If only that makes it vary, its shadow will repeat."""
    environment = measured.environment
    is_unconstrained = environment.get("device", "cpu") != "cpu" and environment.get("deterministic") != "on"
    return is_unconstrained or bool(measured.provenance.repeats)


def what_only_python_varies(first: Measured, second: Measurement, read_object: ReadObject) -> list[str]:
    """The outputs of a test that do not repeat, if they are times, ids or the like, and its other floats do."""
    if (
        not isinstance(second, Measured)
        or not first.provenance.is_unedited_test
        or first.sha256 == second.sha256
    ):
        return []
    from baselinekit.store.objects import decode
    from baselinekit.verdict.rule import compare

    one, other = decode(read_object(first.sha256)), decode(read_object(second.sha256))
    if one.tensors.keys() != other.tensors.keys():
        return []
    varying = [drift.name for drift in compare(one, other, Terms()).tensors if not drift.passed]
    are_pythons = all(one.tensors[name].dtype in ("float64", "int64", "string") for name in varying)
    has_other_floats = any("float" in each.dtype for name, each in one.tensors.items() if name not in varying)
    return varying if are_pythons and has_other_floats else []
