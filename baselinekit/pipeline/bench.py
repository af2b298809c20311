"""Timing keys whose outputs are right, alone or in turn with another revision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from baselinekit.compare import speed
from baselinekit.compare.speed import Ratio
from baselinekit.environment import Environment
from baselinekit.errors import BaselineError
from baselinekit.git import WORKTREE
from baselinekit.keys import Verdict
from baselinekit.measurements import Job, Measurement, Timing
from baselinekit.pipeline.judge import judge_all
from baselinekit.pipeline.session import Session, Site
from baselinekit.pipeline.survey import Scope, measure, survey
from baselinekit.results import Outcome
from baselinekit.store.view import Store


@dataclass(frozen=True)
class Speed:
    key: str
    points: Sequence[Timing]
    """The fastest first."""
    environment: Environment
    ratio: Ratio | None = None
    against_seconds: float | None = None

    @property
    def seconds(self) -> float:
        return median(self.points[0].seconds)


def bench(
    session: Session, scope: Scope, against: str | None, *, seconds: float, rounds: int, threshold: float
) -> tuple[list[Speed], Outcome]:
    """The timings, and the keys that were not timed."""
    project, site = session.project, session.site()
    store = Store(project, WORKTREE)
    found = survey(site, [store], scope, "use")
    measure(site, found, "use")
    results = judge_all(found, store)
    right = [result.key for result in results if result.verdict in (Verdict.UNCHANGED, Verdict.NEW)]
    outcome = Outcome([result for result in results if result.key not in right], found.problems)
    outcome.warnings += [
        f"{r.key} has no baseline, so its outputs were not checked."
        for r in results
        if r.verdict is Verdict.NEW
    ]
    if outcome.failed:
        outcome.advice.append("Keys with wrong outputs are not timed. Mend or record them first.")
    if not right and not outcome.failed:
        outcome.problems.append("no key can be timed here.")
    old_site, old_jobs = site, dict[str, Job]()
    if against:
        old_site = session.site(against)
        old_jobs = survey(old_site, [Store(project, against)], Scope(), "use").jobs
    speeds = []
    for key in session.options.progress(iter(right), len(right), "Timing"):
        try:
            if key in old_jobs:
                speeds.append(
                    _interleaved(
                        (old_site, old_jobs[key]),
                        (site, found.jobs[key]),
                        seconds / rounds,
                        rounds,
                        threshold,
                    )
                )
            else:
                outcome.warnings += (
                    [f"{key} cannot be run at {against[:12]}, so it has no ratio."] if against else []
                )
                speeds.append(_speed(key, [_time(site, found.jobs[key], seconds)]))
        except BaselineError as error:
            outcome.problems.append(f"{key} could not be timed: {error}")
    outcome.warnings += [
        f"{each.key} is too noisy here to rule out a change: its ratio is between {each.ratio.low:.2f} "
        f"and {each.ratio.high:.2f}. Raise --rounds, or use a quieter machine."
        for each in speeds
        if each.ratio and each.ratio.is_vague(threshold)
    ]
    return speeds, outcome


def _time(site: Site, job: Job, seconds: float) -> Measurement:
    """One at a time, since a neighbour would disturb it."""
    [(_, found)] = site.runner.run([replace(job, task="time", seconds=seconds)])
    if not found.ok:
        raise BaselineError(found.error or found.unavailable)
    return found


def _speed(key: str, runs: Sequence[Measurement]) -> Speed:
    points = [
        replace(same[0], seconds=[sample for timing in same for sample in timing.seconds])
        for same in zip(*(run.timings for run in runs), strict=True)
    ]
    return Speed(key, sorted(points, key=lambda timing: median(timing.seconds)), runs[0].environment)


def _interleaved(
    old: tuple[Site, Job], new: tuple[Site, Job], seconds: float, rounds: int, threshold: float
) -> Speed:
    runs: tuple[list[Measurement], list[Measurement]] = [], []

    def extend() -> speed.Pairs:
        for turn in range(rounds):
            # Swapping who goes first cancels a machine that is warming up or slowing down.
            for side in (0, 1) if turn % 2 else (1, 0):
                runs[side].append(_time(*(old, new)[side], seconds))
        before, after = (_speed(new[1].key, side) for side in runs)
        return [(_quickest(a, before), _quickest(b, after)) for a, b in zip(*runs, strict=True)]

    ratio = speed.settle(extend, threshold)
    before, after = (_speed(new[1].key, side) for side in runs)
    return replace(after, ratio=ratio, against_seconds=before.seconds)


def _quickest(run: Measurement, of: Speed) -> float:
    """Noise only ever adds time."""
    return min(next(timing for timing in run.timings if timing.point == of.points[0].point).seconds)
