"""What a command found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from baselinekit.compare.drift import Comparison
from baselinekit.keys import Verdict

if TYPE_CHECKING:
    from baselinekit.compare.tensors import Outputs


@dataclass(frozen=True)
class Result:
    key: str
    verdict: Verdict
    measured: bool = False
    """Whether the fixture ran in this call."""
    sha256: str | None = None
    """The baseline that stands after this call."""
    reason: str | None = None
    detail: str = ""
    """The error, why the key is unmeasured, or a change other than that of its outputs."""
    where: str | None = None
    comparison: Comparison | None = None
    environment_changes: Sequence[str] | None = None
    """How this environment differs from the recorded one. None if they were not compared."""
    sides: "Callable[[], tuple[Outputs, Outputs]] | None" = None
    """Loads the baseline and the new outputs."""

    @property
    def drift(self) -> str:
        return "; ".join(filter(None, [self.detail, self.comparison.summary() if self.comparison else ""]))

    @property
    def failed(self) -> bool:
        return self.verdict not in (Verdict.UNCHANGED, Verdict.UNMEASURED)


@dataclass
class Outcome:
    results: list[Result] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    headline: str = ""
    advice: list[str] = field(default_factory=list)
    """What to run next."""
    accepted: bool = False
    """Whether a moved baseline is what was asked for, as in `record`."""

    def having(self, *verdicts: Verdict) -> list[Result]:
        return [result for result in self.results if result.verdict in verdicts]

    @property
    def failed(self) -> bool:
        wrong = self.having(Verdict.ERROR) if self.accepted else [r for r in self.results if r.failed]
        return bool(wrong or self.problems)
