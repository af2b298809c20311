"""From a measurement and a ref to a verdict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from baselinekit import environment, tolerance
from baselinekit.compare.drift import Comparison
from baselinekit.errors import Damage
from baselinekit.keys import Verdict
from baselinekit.measurements import Job, Measurement
from baselinekit.pipeline.session import Site
from baselinekit.pipeline.survey import Survey
from baselinekit.results import Result
from baselinekit.store.refs import Ref, live
from baselinekit.store.view import Store
from baselinekit.tolerance import Tolerances

if TYPE_CHECKING:
    from baselinekit.compare.tensors import Outputs


def decode(data: bytes) -> "Outputs":
    """NumPy is imported only now, since equal hashes need no comparison."""
    from baselinekit.store import objects

    return objects.decode(data)


def compare_objects(
    old: bytes, new: bytes, table: Tolerances, *, same_environment: bool = True
) -> Comparison:
    from baselinekit.compare.rule import compare

    return compare(decode(old), decode(new), table, same_environment=same_environment)


def where(found: Measurement) -> str:
    run = [f"run {found.run_id}"] if found.run_id else []
    return ", ".join(
        [environment.summary(found.environment), *run, *["repeated in a fresh process"] * found.repeated]
    )


def judge(key: str, found: Measurement, ref: Ref | None, store: Store) -> Result:
    ref = live(ref)
    result = Result(key, Verdict.NEW, found.ran and not found.unavailable, ref.sha256 if ref else None)
    if not found.ok:
        verdict = Verdict.ERROR if found.error else Verdict.UNMEASURED
        return replace(result, verdict=verdict, detail=found.error or found.unavailable)
    result = replace(result, where=where(found))
    if ref is None or ref.sha256 is None:
        return _with_points(result, found, found.read(), found.tolerance, same_environment=True)
    name = ref.sha256
    try:
        baseline = store.object(name)
        changes = environment.differences(ref.environment, found.environment)
        has_sketches = b'\\"sketches\\":{}' not in baseline[: 8 + int.from_bytes(baseline[:8], "little")]
        comparison = None
        if (
            found.sha256 != name
            or has_sketches
            or (changes and any(rule.exact for rule in ref.tolerance.values()))
        ):
            comparison = compare_objects(baseline, found.read(), ref.tolerance, same_environment=not changes)
    except Damage as damage:
        return replace(result, verdict=Verdict.ERROR, detail=str(damage))
    detail = tolerance.change(ref.tolerance, found.tolerance)
    passed = not detail and (comparison is None or comparison.passed)
    result = replace(
        result,
        verdict=Verdict.UNCHANGED if passed else Verdict.CHANGED,
        reason=ref.reason if passed else None,
        detail=detail,
        comparison=comparison,
        environment_changes=changes,
        sides=lambda: (decode(store.object(name)), decode(found.read())),
    )
    if passed:
        return _with_points(result, found, baseline, ref.tolerance, same_environment=not changes)
    return _with_points(result, found, found.read(), found.tolerance, same_environment=True)


def _with_points(
    result: Result, found: Measurement, baseline: bytes, table: Tolerances, *, same_environment: bool
) -> Result:
    """Every tuning point answers to the one baseline, which no `record` can make true of two that disagree."""
    for point, name in found.points.items():
        comparison = compare_objects(baseline, found.read(name), table, same_environment=same_environment)
        if not comparison.passed:
            detail = (
                f"the tuning point {point} disagrees with the baseline of the first point. Mend the kernel."
            )
            return replace(result, verdict=Verdict.ERROR, detail=detail, comparison=comparison, sides=None)
    return result


def judge_all(found: Survey, store: Store) -> list[Result]:
    refs, results = store.refs([*found.measurements, *found.removed]), []
    for key, measurement in found.measurements.items():
        if damage := store.damaged.get(store.project.ref_path(key)):
            results.append(Result(key, Verdict.ERROR, measurement.ran, detail=str(damage)))
        else:
            results.append(judge(key, measurement, refs.get(key), store))
    results += [
        Result(key, Verdict.REMOVED, sha256=refs[key].sha256) for key in found.removed if live(refs.get(key))
    ]
    return sorted(results, key=lambda result: result.key)


def repeat(site: Site, jobs: Mapping[str, Job], first: Mapping[str, Measurement]) -> dict[str, Measurement]:
    """Run keys again from a fresh parent. Each comes back as repeated, or with an error."""
    settled = {}
    for key, again in site.run(
        [job for key, job in jobs.items() if not first[key].repeated], "Repeating", fresh=True
    ).items():
        found, error = first[key], again.error or again.unavailable
        if not error and again.sha256 != found.sha256:
            comparison = compare_objects(found.read(), again.read(), found.tolerance)
            cure = "Seed what it draws (case.randn does), avoid the order of sets, or state a Tolerance."
            error = "" if comparison.passed else f"{comparison.summary()}. {cure}"
        if error:
            settled[key] = replace(found, error=f"it does not repeat in a fresh process: {error}", ran=True)
        else:
            # The memo's trace counts lines in the source as it was then.
            settled[key] = replace(
                found, repeated=True, ran=True, trace=found.trace if found.ran else again.trace
            )
            site.remember(jobs[key], settled[key])
    return settled
