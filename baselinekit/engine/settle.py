"""The one loop, which measures until every verdict has its evidence."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from baselinekit.engine.judge import Objects
from baselinekit.engine.measurer import Measurer
from baselinekit.engine.questions import Finding, FindOldCode, Question, Request, State, Subject, next_jobs
from baselinekit.engine.trials import RunKind, Trial
from baselinekit.model.failures import PUT_BACK
from baselinekit.model.measurements import MeasureJob, Measurement
from baselinekit.model.sides import Side

Name = TypeVar("Name")


class Inquiry:
    """It keeps what it has measured, so that later questions build on the runs of earlier ones."""

    def __init__(self, measurer: Measurer, old_code: FindOldCode, *, describes_sketches: bool = True) -> None:
        """With `describes_sketches`, a result says what its sketches can see, even if no bit moved."""
        self.measurer = measurer
        self._old_code, self._describes_sketches = old_code, describes_sketches
        self._trials: Mapping[Subject, Trial] = {}

    def settle(self, questions: Mapping[Name, Question], objects: Objects) -> dict[Name, Finding]:
        state = State(
            open=list(questions.values()),
            trials=self._trials,
            objects=objects,
            old_code=self._old_code,
            quick_seconds=self.measurer.checkout.config.hook_seconds,
            describes_sketches=self._describes_sketches,
        )
        while requests := next_jobs(state):
            state = state.after(self._answers(requests))
        self._trials, findings = state.trials, state.findings
        return {name: findings[question] for name, question in questions.items()}

    def _answers(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Measurement]]:
        by_side: dict[Side, list[Request]] = defaultdict(list)
        # Verdicts are finished before others are begun, in case time runs out.
        for request in [each for each in requests if not self._begins_a_verdict(each)] or requests:
            by_side[request.subject.side].append(request)
        for side, of_side in by_side.items():
            jobs: list[MeasureJob] = list(dict.fromkeys(request.job for request in of_side))
            answers = self.measurer.measure(side, jobs)
            yield from ((each, answers[each.job]) for each in of_side if answers[each.job] is not PUT_BACK)

    def _begins_a_verdict(self, request: Request) -> bool:
        return request.kind is RunKind.REAL and request.subject.side == self.measurer.side
