"""What a command found."""

from dataclasses import dataclass

from baselinekit.model.comparison import Comparison
from baselinekit.model.keys import Key
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.verdict import Verdict


@dataclass(frozen=True)
class Result:
    key: Key
    verdict: Verdict
    ran_now: bool = False
    """Whether the fixture ran in this command."""
    sha256: str | None = None
    """The baseline that it was held against. In a proposal, the one that is to stand."""
    reason: str | None = None
    detail: str = ""
    """The error, why the key is unmeasured, or a change other than that of its outputs."""
    where: str | None = None
    """Where and how it was measured, in the words of the review block."""
    comparison: Comparison | None = None
    compared: tuple[str, str] | None = None
    """The old and the new object of that comparison."""
    environment_changes: tuple[str, ...] | None = None
    """How this environment differs from the recorded one. None if they were not compared."""

    @property
    def drift(self) -> str:
        summary = self.comparison.summary() if self.comparison else ""
        return "; ".join(filter(None, [self.detail, summary]))

    @property
    def failed(self) -> bool:
        return self.verdict not in (Verdict.UNCHANGED, Verdict.UNMEASURED)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    headline: str = ""
    results: tuple[Result, ...] = ()
    problems: tuple[Problem, ...] = ()
    warnings: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    """What to run next."""
    accepts_changes: bool = False
    """Whether a moved baseline is what was asked for, as in `record`."""

    @property
    def lacks_reason(self) -> bool:
        return any(problem.kind is ProblemKind.MISSING_REASON for problem in self.problems)

    def having(self, *verdicts: Verdict) -> list[Result]:
        return [result for result in self.results if result.verdict in verdicts]

    @property
    def failed(self) -> bool:
        if self.problems or self.having(Verdict.ERROR):
            return True
        return not self.accepts_changes and any(result.failed for result in self.results)
