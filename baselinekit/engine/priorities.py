"""Which keys a hook runs first, in case it has no time for them all."""

import math
from collections.abc import Callable, Mapping, Sequence

from baselinekit.model.measurements import MeasureJob
from baselinekit.selection.memo import LastRun

MOST_JOBS_AT_ONCE = 50
LastRuns = Mapping[MeasureJob, LastRun | None]


def cheapest_for_each_edit(last_runs: LastRuns) -> set[MeasureJob]:
    cheapest: dict[str, MeasureJob] = {}
    for job in _cheapest_first(last_runs):
        last_run = last_runs[job]
        for edit in last_run.edits if last_run else ():
            cheapest.setdefault(edit, job)
    return set(cheapest.values())


def cheapest_of_each_fixture(last_runs: LastRuns) -> set[MeasureJob]:
    """Another test tells more than other parameters of the same one."""
    cheapest: dict[str, MeasureJob] = {}
    for job in _cheapest_first(last_runs):
        cheapest.setdefault(job.key.fixture, job)
    return set(cheapest.values())


def _cheapest_first(last_runs: LastRuns) -> list[MeasureJob]:
    return sorted(last_runs, key=lambda job: run.seconds if (run := last_runs[job]) else math.inf)


class Waves:
    """Each wave gets its verdicts, shadows included, before the next one has used the time up."""

    def __init__(self, last_run: Callable[[MeasureJob], LastRun | None]) -> None:
        self._last_run = last_run
        self._choosers = [cheapest_for_each_edit, cheapest_of_each_fixture]

    def to_put_back(self, jobs: Sequence[MeasureJob]) -> set[MeasureJob]:
        """Those that are not in the next wave."""
        if len(jobs) <= MOST_JOBS_AT_ONCE or not self._choosers:
            return set()
        last_runs = {job: self._last_run(job) for job in jobs}
        while self._choosers:
            if wave := self._choosers.pop(0)(last_runs):
                return set(jobs) - wave
        return set()
