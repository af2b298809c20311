"""Checking the logic of keys whose platform is not here, by running their shadows on the CPU."""

from dataclasses import replace

from baselinekit.engine.earlier_releases import may_be_measured_otherwise
from baselinekit.engine.judge import Objects, Stored, compare_runs
from baselinekit.engine.shadows import first_difference
from baselinekit.errors import Damage
from baselinekit.model.comparison import Comparison
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.measurements import Measured, Measurement
from baselinekit.model.refs import Ref
from baselinekit.model.results import Result
from baselinekit.model.shadows import Cause
from baselinekit.model.verdict import Verdict


def without_shadow(result: Result, ref: Ref) -> Result:
    if "torch" not in ref.environment:  # Of such a key, nobody expects a shadow.
        return result
    return _unchecked(result, "its baseline has no shadow to hold it to")


def not_repeating(result: Result) -> Result:
    return _unchecked(result, "its shadow does not repeat on the CPU")


def judged(result: Result, answer: Measurement, ref: Ref, objects: Objects) -> Result:
    """`result` says why the key is unmeasured, and `answer` is its shadow on the CPU."""
    try:
        return _judged(result, answer, ref, objects)
    except Damage as damage:
        return replace(result, verdict=Verdict.ERROR, detail=str(damage), public_detail=None)


def without_stopping(result: Result) -> Result:
    """For the hook, since the key cannot be recorded where the commit is being made."""
    if not (result.is_judged_on_cpu and result.verdict is Verdict.CHANGED):
        return result
    detail = f"its logic has changed, as its shadow on the CPU shows. Record it on {result.key.platform}"
    return replace(
        result, verdict=Verdict.UNMEASURED, detail=detail, comparison=None, compared=None, held=None
    )


def _judged(result: Result, answer: Measurement, ref: Ref, objects: Objects) -> Result:
    if isinstance(answer, Failed):
        return _unchecked(result, f"on the CPU it {answer.in_public}", answer.error)
    if isinstance(answer, Unmeasured):
        return _unchecked(result, f"on the CPU, {answer.in_public}", answer.why)
    if not answer.shadow:
        return _unchecked(result, f"on the CPU, {answer.no_shadow}")
    assert ref.shadow
    comparison = _change_of_logic(answer, ref, objects)
    if comparison is None:
        detail = f"{result.detail}; on the CPU, its shadow shows the same logic"
        return replace(
            result, detail=detail, public_detail=None, is_judged_on_cpu=True, ran_now=answer.ran_now
        )
    if may_be_measured_otherwise(ref, answer, objects):
        return _unchecked(result, "an earlier release measured it in another way. Run `baselinekit upgrade`")
    if ref.shadow.precision.differs_on_cpu:
        return _unchecked(result, "when it was recorded, it already computed something else on the CPU")
    if answer.has_failed_as_a_test and _only_lacks_outputs(comparison, answer, objects):
        return _unchecked(result, "on the CPU the test fails before its end")
    return replace(
        result,
        verdict=Verdict.CHANGED,
        ran_now=answer.ran_now,
        detail="",
        public_detail=None,
        comparison=replace(
            comparison, notes=(*comparison.notes, f"Its shadow ran on the CPU, since {result.detail}.")
        ),
        compared=(ref.shadow.sha256, answer.shadow.sha256),
        is_judged_on_cpu=True,
    )


def _change_of_logic(answer: Measured, ref: Ref, objects: Objects) -> Comparison | None:
    """The replay stands where the real run would, but only the shadows decide."""
    assert ref.shadow
    assert answer.shadow
    if ref.shadow.sha256 == answer.shadow.sha256:
        return None
    comparison = compare_runs(
        Stored(str(ref.sha256), ref.shadow, objects.stored),
        Stored(answer.sha256, answer.shadow, objects.measured),
        ref.terms(same_machine=False),
    )
    return comparison if comparison.cause is Cause.LOGIC and not comparison.passed else None


def _only_lacks_outputs(comparison: Comparison, answer: Measured, objects: Objects) -> bool:
    from baselinekit.store import headers

    names = set(headers.names(objects.measured(answer.sha256)))
    return not any(drift.name in names and not drift.note for drift in comparison.tensors if not drift.passed)


def repeats(first: Measurement, second: Measurement, objects: Objects) -> bool:
    if not (isinstance(first, Measured) and first.shadow and isinstance(second, Measured) and second.shadow):
        return False
    return not first_difference(first.shadow.sha256, second.shadow.sha256, first.sha256, objects.measured)


def _unchecked(result: Result, why: str, said_by_the_run: str = "") -> Result:
    in_public = f"{result.detail}; its logic is not checked either, since {why}"
    first_line = said_by_the_run.partition("\n")[0]
    return replace(
        result, detail=f"{in_public} ({first_line})" if first_line else in_public, public_detail=in_public
    )
