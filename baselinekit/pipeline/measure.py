"""Stage 3: a measurement for each selected key."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from baselinekit.checkout import Checkout
from baselinekit.model.editions import Feature
from baselinekit.model.failures import Failed, FailureKind, why_no_outputs
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key
from baselinekit.model.measurements import (
    ALONE_FIELD,
    KEPT_FIELD,
    Imported,
    ImportJob,
    Measured,
    MeasureJob,
    Measurement,
)
from baselinekit.model.refs import BY_SHADOW, REPEATS_FIELD
from baselinekit.model.tolerance import Terms
from baselinekit.pipeline.judge import compare_objects
from baselinekit.pipeline.select import Selection
from baselinekit.wording import first_few


class Measurer(Protocol):
    """Where declarations and measurements come from: processes on a runner, or bundles."""

    tree: str
    """The tree whose code it measures."""
    checkout: Checkout

    @property
    def fixture_files(self) -> Sequence[str]: ...

    def why_absent(self, platform: str) -> str:
        """Empty unless the platform is certainly not here."""

    def why_not_here(self, key: Key, declaration: Declaration) -> str:
        """Empty unless the key certainly cannot be measured."""

    def import_files(self, jobs: Sequence[ImportJob]) -> Mapping[str, Imported | Failed]: ...

    def measure(self, jobs: Sequence[MeasureJob]) -> Mapping[Key, Measurement]: ...

    def measure_again(self, jobs: Sequence[MeasureJob]) -> Mapping[MeasureJob, Measurement]:
        """Under a fresh parent with another hash seed. Jobs that it cannot run again are left out."""

    def remember(self, job: MeasureJob, measured: Measured, /) -> None: ...

    def read_object(self, sha256: str) -> bytes:
        """An object that one of its measurements names."""


def measure(selection: Selection, measurer: Measurer) -> dict[Key, Measurement]:
    return {**selection.not_run, **measurer.measure(list(selection.jobs.values()))}


def as_repeated(first: Measured, second: Measured) -> Measured:
    provenance = {**first.provenance, ALONE_FIELD: True} if second.differs_in_company else first.provenance
    return replace(first, repeated=True, provenance=provenance)


def repeat(
    keys: Collection[Key],
    selection: Selection,
    measurements: Mapping[Key, Measurement],
    measurer: Measurer,
    *,
    may_drop: bool = True,
) -> dict[Key, Measurement]:
    """The same measurements, with those of `keys` confirmed by a second run or turned into failures."""
    unconfirmed = {}
    for key in keys:
        first = measurements.get(key)
        if isinstance(first, Measured) and not first.repeated:
            unconfirmed[key] = first
    confirmed = dict(measurements)
    to_try_without = {}
    jobs = [
        selection.jobs[key].following(first).expecting(first.sha256) for key, first in unconfirmed.items()
    ]
    for job, second in measurer.measure_again(jobs).items():
        key = job.key
        confirmed[key] = outcome = _confirm(unconfirmed[key], second, measurer)
        if isinstance(outcome, Measured) and isinstance(second, Measured):
            measurer.remember(
                job, replace(outcome, shadow=None, no_shadow=second.no_shadow, of_old_code=None)
            )
        elif may_drop and (names := _what_only_python_varies(unconfirmed[key], second, measurer)):
            to_try_without[key] = replace(job, dropped=(*job.dropped, *names), expected="")
        elif isinstance(second, Measured) and _may_round_at_random(unconfirmed[key]):
            provenance = {**unconfirmed[key].provenance, REPEATS_FIELD: BY_SHADOW}
            confirmed[key] = replace(unconfirmed[key], provenance=provenance, repeated=True, ran_now=True)
    if to_try_without:
        selection = replace(selection, jobs=to_try_without, not_run={})
        confirmed |= repeat(to_try_without, selection, measure(selection, measurer), measurer, may_drop=False)
    return confirmed


def _may_round_at_random(measured: Measured) -> bool:
    """As atomic sums on a GPU do. If only that makes it vary, its shadow will repeat."""
    environment = measured.environment
    is_unconstrained = environment.get("device", "cpu") != "cpu" and environment.get("deterministic") != "on"
    return not measured.no_shadow and (is_unconstrained or REPEATS_FIELD in measured.provenance)


def _what_only_python_varies(first: Measured, second: Measurement, measurer: Measurer) -> list[str]:
    """The outputs of a test that do not repeat, if they are times, ids or the like, and its other floats do."""
    if not isinstance(second, Measured) or KEPT_FIELD not in first.provenance:
        return []
    if not Feature.ALL_THAT_A_TEST_GETS.is_in(first.editions[0]):
        return []
    from baselinekit.compare.rule import compare
    from baselinekit.store.objects import decode

    one, other = (decode(measurer.read_object(each.sha256)) for each in (first, second))
    if one.tensors.keys() != other.tensors.keys():
        return []
    varying = [drift.name for drift in compare(one, other, Terms()).tensors if not drift.passed]
    are_pythons = all(one.tensors[name].dtype in ("float64", "int64", "string") for name in varying)
    has_other_floats = any("float" in each.dtype for name, each in one.tensors.items() if name not in varying)
    return varying if are_pythons and has_other_floats else []


def outputs_dropped_between(
    first: Mapping[Key, Measurement], repeated: Mapping[Key, Measurement]
) -> list[str]:
    """A warning for each test of which `repeat` has dropped some."""
    warnings = []
    for key, after in sorted(repeated.items()):
        before = first[key]
        if isinstance(before, Measured) and isinstance(after, Measured) and after.dropped != before.dropped:
            names = first_few(sorted({*after.dropped} - {*before.dropped}))
            warnings.append(f"{key}: dropped {names}, which differs from one run to the next.")
    return warnings


def _confirm(first: Measured, second: Measurement, measurer: Measurer) -> Measured | Failed:
    if not isinstance(second, Measured):
        return Failed(
            f"it does not repeat in a fresh process: {why_no_outputs(second)}",
            kind=FailureKind.NOT_REPEATABLE,
        )
    if second.sha256 != first.sha256:
        comparison = compare_objects(
            measurer.read_object(first.sha256), measurer.read_object(second.sha256), Terms(first.tolerance)
        )
        if not comparison.passed:
            return Failed(
                f"it does not repeat in a fresh process: {comparison.summary()}. "
                "Seed what it draws (case.randn does), avoid the order of sets, or state a Tolerance.",
                kind=FailureKind.NOT_REPEATABLE,
            )
        first = replace(first, provenance={REPEATS_FIELD: "within tolerance", **first.provenance})
    # In an answer from the memo, only the outermost functions are where they were.
    files_read = first.files_read if first.ran_now else second.files_read
    seconds = min(first.seconds, second.seconds)
    return replace(as_repeated(first, second), ran_now=True, files_read=files_read, seconds=seconds)
