"""Shadows that are paid for only when a verdict needs them.

Shadowing a whole suite takes several times as long as running it, and most of those shadows would never be looked at.
So the ref of such a test only says that its shadow is put off, and the commit that wrote the ref computes it later.
"""

from collections.abc import Mapping
from dataclasses import replace

from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, ReadObject
from baselinekit.model.refs import Ref
from baselinekit.model.results import Result
from baselinekit.model.shadows import Cause, JudgedBy, NoShadow, WhyNoShadow
from baselinekit.store import headers

MOST_NEW_TESTS_WITH_SHADOWS = 50
LOGIC_NOT_COMPARED = "other rounding, logic not compared"
_NO_LATER_EDIT = (
    "The commit that recorded it gives the same bits here, so no later edit is the cause. If only the processor "
    "differs, run `baselinekit record --shadows` for this key on the machine that recorded it."
)


def keys_to_put_off(new_tests: Mapping[Key, Measured], read_object: ReadObject) -> set[Key]:
    """A shadow is needed all the time in 16 bits, and by `verify --logic` for a key of another device."""
    if len(new_tests) <= MOST_NEW_TESTS_WITH_SHADOWS:
        return set()
    return {
        key
        for key, measured in new_tests.items()
        if not (measured.shadow or measured.no_shadow)
        and measured.environment.get("device", "cpu") == "cpu"
        and headers.metadata(read_object(measured.sha256))["precision"] == "float32"
    }


def put_off(measured: Measured) -> Measured:
    return replace(measured, no_shadow=WhyNoShadow(NoShadow.PUT_OFF))


def with_borrowed_shadow(ref: Ref, now: Measured) -> Ref:
    """That of its commit. If that has not run, the new shadow is held against the stored values."""
    lender = now.old_run_for(ref.sha256).measured or now
    if lender.shadow and lender.shadow.precision.overflows:
        return ref.with_shadow(None, WhyNoShadow(NoShadow.OVERFLOWS))
    return ref.with_shadow(lender.shadow, lender.no_shadow or ref.no_shadow)


def saying_what_was_compared(result: Result, ref: Ref, now: Measured) -> Result:
    comparison, old_run = result.comparison, now.old_run_for(ref.sha256)
    if not (comparison and comparison.moved):
        return result
    if old_run.measured and old_run.measured.sha256 == now.sha256:
        if comparison.judged_by is JudgedBy.RULE and not result.failed:
            note = "The commit that recorded it gives the same bits here, so no shadow was needed."
            return replace(result, comparison=replace(comparison, notes=(note,)))
        if result.failed:
            return replace(result, comparison=replace(comparison, notes=(*comparison.notes, _NO_LATER_EDIT)))
    elif not old_run.measured and now.shadow:
        note = f"The logic was not compared, because {old_run.why_none or 'the commit that recorded it was not run'}."
        headline = LOGIC_NOT_COMPARED if comparison.cause is Cause.ROUNDING else ""
        return replace(
            result, comparison=replace(comparison, headline=headline, notes=(*comparison.notes, note))
        )
    return result
