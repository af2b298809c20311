"""Running the old side's tests and fixtures on both sides, and judging them as `verify` does."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace

from baselinekit import globs
from baselinekit.commands.compare.sides import Sides
from baselinekit.engine import late_shadows, plan
from baselinekit.engine.from_processes import ProcessMeasurer
from baselinekit.engine.judge import Objects
from baselinekit.engine.questions import Finding, OldCode, Question, Subject
from baselinekit.engine.settle import Inquiry
from baselinekit.engine.trials import Need
from baselinekit.errors import BaselineError
from baselinekit.model.dependencies import Kind
from baselinekit.model.failures import Failed, Unmeasured, why_no_outputs
from baselinekit.model.keys import Key
from baselinekit.model.measurements import FilesRead, Imported, ImportJob, Measured, MeasureJob, Measurement
from baselinekit.model.refs import Ref
from baselinekit.model.results import Result
from baselinekit.model.verdict import Verdict
from baselinekit.store import headers
from baselinekit.wording import counted, first_few


@dataclass(frozen=True, kw_only=True)
class Existing:
    jobs: Mapping[Key, MeasureJob]
    old: Mapping[Key, Measured]
    """Of all that pass on the old side."""
    new: Mapping[Key, Measurement]
    """Of those that reach the change."""
    results: tuple[Result, ...]
    warnings: tuple[str, ...]


def compare_existing(measurer: ProcessMeasurer, sides: Sides) -> Existing:
    """`measurer` is that of the old side."""
    jobs, warnings = _jobs(measurer)
    inquiry = Inquiry(
        measurer, lambda question: OldCode(own=Subject(sides.old, jobs[question.subject.job.key]))
    )
    objects = Objects(measurer.read_object, measurer.read_object)

    def measured(
        side_and_jobs: Mapping[Key, Subject], need: Need = Need.BITS, *, repeat: bool = False
    ) -> dict[Key, Measurement]:
        questions = {
            key: Question(subject, need=need, repeat=repeat, is_judged=False)
            for key, subject in side_and_jobs.items()
        }
        return {key: finding.measurement for key, finding in inquiry.settle(questions, objects).items()}

    on_old = {key: Subject(sides.old, job) for key, job in jobs.items()}
    first = measured(on_old)
    old = {key: answer for key, answer in first.items() if isinstance(answer, Measured)}
    if failing := [key for key, answer in first.items() if isinstance(answer, Failed)]:
        warnings.append(
            f"{counted(len(failing), 'test')} left out, for failing on the old side: {first_few(failing)}."
        )
    reaches = {id(answer.files_read): answer.files_read for answer in old.values()}
    reaching = {number for number, files_read in reaches.items() if _reaches(files_read, sides)}
    keys = [key for key, answer in old.items() if id(answer.files_read) in reaching]

    new = measured({key: Subject(sides.new, jobs[key].following(old[key])) for key in keys})
    _refuse_broken_import(measurer, sides, jobs, new)
    # Only an answer that repeats can be a baseline. In 16 bits, a change of logic often moves no bit.
    moved = {key: on_old[key] for key in keys if getattr(new[key], "sha256", None) != old[key].sha256}
    baselines: dict[Key, Measurement] = {key: old[key] for key in keys} | measured(moved, repeat=True)
    coarse = [
        key
        for key in keys
        if headers.metadata(measurer.read_object(old[key].sha256))["precision"] != "float32"
    ]
    baselines |= measured({key: on_old[key] for key in coarse}, Need.SHADOW)

    questions, results = {}, {}
    for key, baseline in baselines.items():
        if isinstance(baseline, Measured):
            questions[key] = Question(Subject(sides.new, jobs[key].following(baseline)), _ref_of(baseline))
        else:
            results[key] = Result(
                key,
                Verdict.UNMEASURED,
                detail=f"on the old side, {why_no_outputs(baseline)}",
                public_detail=baseline.in_public,
            )
    findings = inquiry.settle(questions, objects)
    results |= {key: _result_of(key, finding) for key, finding in findings.items()}
    new |= {key: finding.measurement for key, finding in findings.items()}
    return Existing(
        jobs=jobs,
        old=old,
        new=new,
        results=tuple(results[key] for key in sorted(results)),
        warnings=tuple(warnings),
    )


def _jobs(measurer: ProcessMeasurer) -> tuple[dict[Key, MeasureJob], list[str]]:
    if not measurer.fixture_files:
        tests = first_few(measurer.checkout.config.tests) or "the fixtures"
        raise BaselineError(f"the old side has no test file in {tests}. Name its tests with --tests.")
    imports = plan.import_files(measurer, [ImportJob(file) for file in measurer.fixture_files])
    errors = {file: answer.error for file, answer in imports.items() if isinstance(answer, Failed)}
    if len(errors) == len(imports):
        file, error = next(iter(errors.items()))
        raise BaselineError(
            f"{file} cannot be imported on the old side: {error}\n"
            "Install what that revision needs, or compare with another."
        )
    jobs = {}
    for file, answer in imports.items():
        sources = (
            frozenset(each.name for each in answer.files_read.dependencies if each.is_python_source)
            if isinstance(answer, Imported)
            else frozenset()
        )
        for declaration in answer.declarations if isinstance(answer, Imported) else ():
            for key in declaration.keys:
                if not measurer.why_not_here(key, declaration):
                    jobs[key] = MeasureJob(key, file, sources, ranks=declaration.ranks.get(key, 0))
    return jobs, [f"left out, since the old side cannot import it: {first_few(errors)}."] if errors else []


def _reaches(files_read: FilesRead, sides: Sides) -> bool:
    files, others = set(sides.change.files), sides.other_paths
    folders = {posixpath.dirname(path) or "." for path in (*files, *others)}
    for kind, name in files_read.dependencies:
        if kind is Kind.FILE and name in files:
            if sides.change.may_reach(name, files_read.functions.get(name)):
                return True
        elif kind is Kind.GLOB:
            if any(globs.matches(name, path) for path in (*files, *others)):
                return True
        elif name in others or name in files or (kind is Kind.FOLDER and name in folders):
            return True
    return not files_read.is_complete


def _refuse_broken_import(
    measurer: ProcessMeasurer, sides: Sides, jobs: Mapping[Key, MeasureJob], new: Mapping[Key, Measurement]
) -> None:
    if new and all(isinstance(answer, Failed) for answer in new.values()):
        imports = measurer.measure(
            sides.new, [ImportJob(file) for file in sorted({jobs[key].file for key in new})]
        )
        if all(isinstance(answer, Failed) for answer in imports.values()):
            job, failed = next(iter(imports.items()))
            raise BaselineError(
                f"{job.file} cannot be imported on the new side: {failed.error}\n"
                "Mend that. The old side's tests run on both sides, so they need the names that they import."
            )


def _ref_of(old: Measured) -> Ref:
    """Its shadow is put off, unless it has been asked for."""
    old = old if old.shadow or old.no_shadow else late_shadows.put_off(old)
    ref = Ref(
        sha256=old.sha256,
        previous=None,
        verdict=Verdict.NEW,
        environment=old.environment,
        provenance=old.provenance,
        tolerance=old.tolerance,
    )
    return ref.with_shadow(old.shadow, old.no_shadow)


def _result_of(key: Key, finding: Finding) -> Result:
    assert finding.result
    now = finding.measurement
    if isinstance(now, Unmeasured) and (now.is_skipped or now.has_nothing_to_keep):  # It ran on the old side.
        return replace(finding.result, verdict=Verdict.REMOVED)
    return replace(finding.result, environment_changes=None)  # Both sides have just run here.
