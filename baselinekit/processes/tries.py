"""Which answers stand, and which jobs get another try because a shortcut may be to blame."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from baselinekit.model.failures import SHADOW_TOO_SLOW, Failed, FailureKind, Unmeasured
from baselinekit.model.measurements import Answer, Job, Measured, MeasureJob
from baselinekit.processes import Start
from baselinekit.processes.scheduling import Schedule, Turn
from baselinekit.worker.assignment import TestAnswer

Answers = Iterator[tuple[Job, Answer]]


class Tries:
    def __init__(self, schedule: Schedule, start: Start) -> None:
        self._schedule, self._start = schedule, start
        self._to_start_cold: set[Job] = set()
        self._first_tries: dict[Job, tuple[Job, Answer]] = {}
        """For each test that is tried again, the job as it was asked and its answer."""

    def start_of(self, turn: Turn) -> Start:
        jobs = turn.batch.jobs if turn.batch else [turn.job]
        return self._start if self._to_start_cold.isdisjoint(jobs) else Start.COLD

    def given_up(self, jobs: Iterable[Job], why: Unmeasured) -> Answers:
        """A test that has failed stays so."""
        return (self._first_tries.get(job, (job, why)) for job in jobs)

    def begin_again(self, turn: Turn) -> None:
        self._schedule.end(turn)
        if not (turn.batch and turn.batch.processes):
            for job in turn.batch.jobs if turn.batch else [turn.job]:
                self._schedule.add(job)

    def after_key(self, turn: Turn, answer: Answer, *, had_company: bool, is_warm: bool) -> Answers:
        job, had_company = turn.job, had_company or turn.has_shared_its_accelerator
        self._schedule.end(turn)
        if isinstance(answer, Unmeasured) and self._schedule.has_another_gpu_for(turn):
            self._schedule.add(job)
        elif had_company and isinstance(answer, Measured):
            yield job, replace(answer, had_company=True)
        elif isinstance(job, MeasureJob) and had_company and answer is not SHADOW_TOO_SLOW:
            self._schedule.add(replace(job, expected=""))
        elif self._may_be_stale(job, answer, is_warm=is_warm):
            self._to_start_cold.add(job)
            self._schedule.add(replace(job, expected="") if isinstance(job, MeasureJob) else job)
        else:
            yield job, answer

    def _may_be_stale(self, job: Job, answer: Answer, *, is_warm: bool) -> bool:
        """An error must not come from something that tracing failed to find outdated."""
        was_warm = is_warm and self._start is Start.WARM and job not in self._to_start_cold
        return was_warm and isinstance(answer, Failed)

    def after_test(self, turn: Turn, told: TestAnswer, *, is_warm: bool) -> Answers:
        assert turn.batch
        for job in turn.batch.answered(told.key, told.answer):
            asked, _ = self._first_tries.get(job, (job, None))
            needs_order = (
                told.is_out_of_order and not job.in_order and _may_need_earlier_tests(job, told.answer)
            )
            if needs_order or self._may_be_stale(job, told.answer, is_warm=is_warm):
                again = replace(job, in_order=job.in_order or needs_order)
                self._first_tries[again] = asked, told.answer
                self._to_start_cold |= {again} if self._start is Start.WARM else set()
                turn.batch.to_run_again.append(again)
            elif isinstance(told.answer, Measured) and job != asked and job.in_order:
                yield (
                    asked,
                    replace(told.answer, provenance=replace(told.answer.provenance, runs_in_order=True)),
                )
            else:
                yield asked, told.answer

    def after_process(self, turn: Turn, answer: Answer, *, is_warm: bool) -> Answers:
        """Its `answer` is for the batch's tests that are left, unless those only had no turn."""
        batch = turn.batch
        assert batch
        has_other_gpu = isinstance(answer, Unmeasured) and self._schedule.has_another_gpu_for(turn)
        if batch.processes == 1 and not (batch.has_advanced or has_other_gpu):
            for key in {job.key for job in batch.jobs}:
                yield from self.after_test(
                    turn, TestAnswer(key=key, answer=answer, is_out_of_order=False), is_warm=is_warm
                )
        self.begin_again(turn)


def _may_need_earlier_tests(job: MeasureJob, answer: Answer) -> bool:
    """A repeat is asked only of a test that has given outputs, so there a skip is a surprise too."""
    if isinstance(answer, Failed):
        return answer.kind in (FailureKind.RAISED, FailureKind.OTHER) and not job.instruments
    return isinstance(answer, Unmeasured) and job.is_fresh and not job.instruments
