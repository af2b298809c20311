"""Timing keys whose outputs are right, alone or in turn with another revision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from baselinekit.engine import problems
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.plan import plan
from baselinekit.engine.problems import Purpose
from baselinekit.engine.run import run
from baselinekit.engine.session import Session
from baselinekit.errors import BaselineError
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.failures import Failed, Unmeasured, why_no_outputs
from baselinekit.model.keys import Key
from baselinekit.model.measurements import MeasureJob, Timed, TimeJob
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.results import Outcome
from baselinekit.model.sides import Side
from baselinekit.model.speeds import Speed
from baselinekit.model.verdict import Verdict
from baselinekit.store.view import Store
from baselinekit.verdict import speed


@dataclass(frozen=True, kw_only=True)
class BenchOptions:
    against: str | None
    seconds: float
    rounds: int
    threshold: float


class _Subject(NamedTuple):
    """One key on one side."""

    measurer: ProcessMeasurer
    job: MeasureJob

    def time(self, seconds: float) -> Timed:
        """Alone, since a neighbour would disturb it."""
        job = TimeJob(self.job.key, self.job.file, self.job.expected_sources, seconds)
        answer = self.measurer.measure(self.measurer.side, [job])[job]
        if isinstance(answer, (Failed, Unmeasured)):
            raise BaselineError(why_no_outputs(answer))
        assert isinstance(answer, Timed)
        return answer


def bench(session: Session, choice: Choice, options: BenchOptions) -> tuple[list[Speed], Outcome]:
    """The timings, and the keys that were not timed."""
    project = session.project
    against = project.git.resolve(options.against) if options.against else None
    measurer = ProcessMeasurer(session, memo=MemoUse.USE)
    done = run(measurer, choice, Store(project, WORKTREE))
    right = {each.key: each for each in done.results if each.verdict in (Verdict.UNCHANGED, Verdict.NEW)}
    untimed = problems.conclude(
        Purpose.INSPECT, (each for each in done.results if each.key not in right), done.problems
    )
    right = {
        key: each
        for key, each in right.items()
        if not measurer.checkout.is_test_file(done.plan.selection.jobs[key].file)
    }
    errors = [] if right or untimed.failed else ["no key can be timed here."]
    warnings = [
        f"{key} has no baseline, so its outputs were not checked."
        for key in right
        if right[key].verdict is Verdict.NEW
    ]
    old_subjects = _subjects_at(session, measurer, against) if against else {}

    speeds = []
    for key in session.options.progress(iter(right), len(right), "Timing"):
        subject = _Subject(measurer, done.plan.selection.jobs[key])
        try:
            if key in old_subjects:
                speeds.append(_in_turns(old_subjects[key], subject, options))
            else:
                speeds.append(_speed(key, [subject.time(options.seconds)]))
        except BaselineError as error:
            errors.append(f"{key} could not be timed: {error}")
        if against and key not in old_subjects:
            warnings.append(f"{key} cannot be run at {against[:12]}, so it has no ratio.")
    for each in speeds:
        if each.ratio and each.ratio.is_vague(options.threshold):
            warnings.append(
                f"{each.key} is too noisy here to rule out a change: its ratio is between {each.ratio.low:.2f} "
                f"and {each.ratio.high:.2f}. Raise --rounds, or use a quieter machine."
            )
    return speeds, replace(
        untimed,
        problems=(*untimed.problems, *(Problem(ProblemKind.NOTHING_MEASURED, error) for error in errors)),
        warnings=tuple(warnings),
        advice=("Keys with wrong outputs are not timed. Mend or record them first.",)
        if untimed.failed
        else (),
    )


def _subjects_at(session: Session, of_working_tree: ProcessMeasurer, commit: str) -> dict[Key, _Subject]:
    measurer = session.enter_context(of_working_tree.for_side(Side(commit)))
    jobs = plan(measurer, Choice(), Store.in_history(session.project, commit)).selection.jobs
    return {key: _Subject(measurer, job) for key, job in jobs.items()}


def _speed(key: Key, runs: Sequence[Timed]) -> Speed:
    points = []
    for of_one_point in zip(*(each.timings for each in runs), strict=True):
        samples = tuple(sample for timing in of_one_point for sample in timing.seconds)
        points.append(replace(of_one_point[0], seconds=samples))
    return Speed(key, sorted(points, key=lambda timing: median(timing.seconds)), runs[0].environment)


def _in_turns(old: _Subject, new: _Subject, options: BenchOptions) -> Speed:
    key, seconds = new.job.key, options.seconds / options.rounds
    old_runs: list[Timed] = []
    new_runs: list[Timed] = []

    def time_more_rounds() -> speed.Pairs:
        turns = [(new, new_runs), (old, old_runs)]
        for _ in range(options.rounds):
            for subject, runs in turns:
                runs.append(subject.time(seconds))
            turns.reverse()  # Swapping who goes first cancels a machine that is warming up or slowing down.
        return list(zip(_quickest_samples(key, old_runs), _quickest_samples(key, new_runs), strict=True))

    ratio = speed.ratio_after_enough_rounds(time_more_rounds, options.threshold)
    return replace(_speed(key, new_runs), ratio=ratio, against_seconds=_speed(key, old_runs).seconds)


def _quickest_samples(key: Key, runs: Sequence[Timed]) -> list[float]:
    """One for each run, at the fastest tuning point. Noise only ever adds time."""
    fastest = _speed(key, runs).points[0].point
    return [min(timing.seconds) for each in runs for timing in each.timings if timing.point == fastest]
