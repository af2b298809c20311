"""The tests of one file on their way through one process, or through several if cores are idle."""

from collections import defaultdict
from collections.abc import Iterable

from baselinekit.model.failures import Failed, FailureKind
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Answer, Measured, MeasureJob
from baselinekit.worker.assignment import Batch, Order

SECONDS_WORTH_HELP = 1.0
"""Of tests still to run. A second process has to set the file's shared fixtures up again."""


class OpenBatch:
    """Its jobs differ in nothing that the process has to know but their keys."""

    def __init__(self, jobs: Iterable[MeasureJob]) -> None:
        self._unanswered: dict[Key, list[MeasureJob]] = defaultdict(list)
        for job in jobs:
            self._unanswered[job.key].append(job)
        self.first = next(iter(self._unanswered.values()))[0]
        self._keys = tuple(self._unanswered)
        self._seconds = 0.0
        self.claims_file = ""
        self.processes = 0
        """How many are working on it."""
        self.has_advanced = False
        """Whether a test has ended or crashed, so that what is left can begin again without going in circles."""
        self.to_run_again: list[MeasureJob] = []

    @property
    def jobs(self) -> list[MeasureJob]:
        """Those that have no answer yet."""
        return [*(job for jobs in self._unanswered.values() for job in jobs), *self.to_run_again]

    @property
    def order(self) -> Order:
        if self.first.in_order:
            return Order.WHOLE
        return Order.BACKWARDS if self.first.is_fresh else Order.FORWARDS

    def for_a_process(self, passed_over: frozenset[Key]) -> Batch:
        return Batch(self._keys, self.order, self.claims_file, passed_over.difference(self._keys))

    @property
    def wants_help(self) -> bool:
        """Each process has one test running, and has claimed the next."""
        answered, unclaimed = (
            len(self._keys) - len(self._unanswered),
            len(self._unanswered) - 2 * self.processes,
        )
        is_long = self._seconds * unclaimed > SECONDS_WORTH_HELP * answered * self.processes
        return is_long and self.processes > 0 and self.order is not Order.WHOLE

    def answered(self, key: Key, answer: Answer) -> list[MeasureJob]:
        # A test that only leads up to those asked for will do so again, unless it has crashed and is passed over.
        has_crashed = isinstance(answer, Failed) and answer.kind in (
            FailureKind.CRASHED,
            FailureKind.TIMED_OUT,
        )
        self.has_advanced |= key in self._unanswered or has_crashed
        if key in self._unanswered and isinstance(answer, Measured):
            self._seconds += answer.seconds
        return self._unanswered.pop(key, [])
