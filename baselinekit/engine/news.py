"""What is worth telling while keys still run."""

from baselinekit.model.keys import Key
from baselinekit.model.measurements import Answer, Job, Measured, MeasureJob

_SLOW_SECONDS = 1.0


class News:
    """Nobody need wait to learn that a key has moved, or which test is holding the others up."""

    def __init__(self) -> None:
        self._moved: list[Key] = []
        self._slowest = (_SLOW_SECONDS, "")

    def after(self, done: tuple[Job, Answer]) -> str:
        job, answer = done
        if isinstance(job, MeasureJob) and isinstance(answer, Measured):
            self._moved += [job.key] if job.has_moved(answer) else []
            self._slowest = max(self._slowest, (answer.seconds, job.key))
        if self._moved:
            return f"{len(self._moved)} with other bits: {self._moved[0]}"
        seconds, key = self._slowest
        return f"the slowest took {seconds:.0f} s: {key}" if key else ""
