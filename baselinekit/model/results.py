"""What a command found."""

from dataclasses import dataclass, replace
from enum import Enum

from baselinekit.model.accounts import Account
from baselinekit.model.checks import without_checks
from baselinekit.model.comparison import OTHER_TEXT, Comparison
from baselinekit.model.keys import Key
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.shadows import Cause, JudgedBy
from baselinekit.model.unguarded import Unguarded
from baselinekit.model.verdict import Verdict
from baselinekit.model.witnesses import Witness

MOST_GROUPS = 6
"""That a terminal shows."""
TEST_CHANGED = "the test changed"
ONLY_CHECKS = "Keep only checks of the text"
UPGRADED = "Upgrade baselinekit"
ONLY_RENAMED = "only the name changed"


class MovedBy(str, Enum):
    CODE = "code"
    FIXTURE = "fixture"
    """The files that declare the key."""
    BOTH = "both"
    ENVIRONMENT = "environment"

    def __str__(self) -> str:
        return self.value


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
    public_detail: str | None = None
    """What stands for `detail` wherever it is committed or posted, if that quotes the run."""
    where: str | None = None
    """Where and how it was measured, in the words of the review block."""
    comparison: Comparison | None = None
    compared: tuple[str, str] | None = None
    """The old and the new object of that comparison. They are the shadows if only those show the change."""
    environment_changes: tuple[str, ...] | None = None
    """How this environment differs from the recorded one. None if they were not compared."""
    held: str | None = None
    """Why its failure is known and stops nothing."""
    recorded_as: Verdict | None = None
    """What the commit does to its baseline, which the key then matches."""
    has_lost_evidence: bool = False
    """Whether it fails only because it lacks a shadow that its baseline has."""
    shows_only_in_shadows: bool = False
    """Whether its logic has changed, and its real values would pass the rule."""
    is_against_old_commit: bool = False
    """Whether it was held against what its baseline's commit computes today, in place of the stored values."""
    cannot_be_upgraded: bool = False
    """Whether it fails against the stored values where that commit was needed, and could not be run."""
    holds_text: bool = False
    """Whether its baseline has text of an unedited test in it, which `record` replaces with checks."""
    renamed_from: Key | None = None
    """The key whose baseline it was held against, in place of its own."""
    renamed_to: Key | None = None
    """The key that takes this removed one's baseline."""
    moved_by: MovedBy | None = None
    """Known only if the old fixture was run on the new code."""
    own_reason: str | None = None
    """What `record` writes without asking, since no code has moved a value."""
    has_bits_of_head: bool = False
    """Whether the code at HEAD rounds just so, which makes its distance from the baseline no news."""
    is_judged_on_cpu: bool = False
    """Whether its platform is not here, and only its shadow has run."""

    @property
    def is_only_renamed(self) -> bool:
        return bool(self.renamed_from and self.own_reason)

    @property
    def needs_reason(self) -> bool:
        return self.verdict.needs_reason and not self.own_reason

    def in_public(self) -> "Result":
        """The same, without anything that the run happened to say."""
        return replace(
            self,
            detail=self.public_detail or self.detail,
            comparison=self.comparison and self.comparison.in_public(),
        )

    @property
    def drift(self) -> str:
        if self.has_bits_of_head:
            return ""
        summary = self.comparison.summary() if self.comparison else ""
        headline = self.comparison.headline if self.comparison else ""
        if headline and summary:
            summary = f"{headline}{';' if ':' in headline else ':'} {summary}"
        return "; ".join(filter(None, [self.detail, summary]))

    @property
    def cause(self) -> Cause | None:
        return self.comparison.cause if self.comparison and self.comparison.moved else None

    @property
    def judged_by(self) -> JudgedBy | None:
        """None if nothing was compared."""
        if self.is_judged_on_cpu:
            return JudgedBy.SHADOW
        if self.comparison and self.comparison.moved:
            return self.comparison.judged_by
        return None if self.environment_changes is None else JudgedBy.BITS

    @property
    def may_be_the_machines_fault(self) -> bool:
        """Whether it fails in a way that the old code could show to be no change."""
        drifts = self.comparison.in_public().tensors if self.comparison else ()
        has_other_text = any(
            drift.note == OTHER_TEXT or (drift.note and without_checks(drift.name) != drift.name)
            for drift in drifts
        )
        return self.failed and (self.has_lost_evidence or has_other_text)

    @property
    def differs(self) -> bool:
        return self.verdict not in (Verdict.UNCHANGED, Verdict.UNMEASURED)

    @property
    def failed(self) -> bool:
        return self.differs and not self.held


@dataclass(frozen=True)
class FirstDifference:
    """Where two runs of a key first give other values."""

    file: str
    line: int
    op: str
    text: str = ""
    diff: tuple[str, ...] = ()
    """The edit that the line is part of, if any."""
    is_backward: bool = False
    library: str = ""
    """The installed package that the line called, which ran the operation."""
    rank: int | None = None
    launch: str = ""
    """For a line within a Triton kernel, the file and line that launched it."""


@dataclass(frozen=True)
class Group:
    """Keys that fail for one cause."""

    verdict: Verdict
    cause: Cause | None
    origin: str
    """In words, such as `after the edit to rms_norm in model.py`. It may be empty."""
    keys: tuple[Key, ...]
    """The worst first."""
    patterns: tuple[str, ...]
    """Globs for them, which take in no other key that may fail."""
    first_operation: FirstDifference | None = None
    edits: tuple[str, ...] = ()
    """The edited files, each with its edited functions, if `origin` has no room to name them in full."""

    @property
    def name(self) -> str:
        """Such as `the change of cpu/a/default and 39 more`."""
        more = f" and {len(self.keys) - 1} more" if len(self.keys) > 1 else ""
        return f"the {'removal' if self.verdict is Verdict.REMOVED else 'change'} of {self.keys[0]}{more}"


@dataclass(frozen=True, kw_only=True)
class Outcome:
    headline: str = ""
    results: tuple[Result, ...] = ()
    problems: tuple[Problem, ...] = ()
    warnings: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    """What to run next."""
    groups: tuple[Group, ...] = ()
    unguarded: tuple[Unguarded, ...] = ()
    """The functions that the change alters, and no key runs."""
    tests: Account | None = None
    """After `record`, if the project records tests."""
    witnesses: tuple[Witness, ...] = ()
    unreached: tuple[Unguarded, ...] = ()
    remark: str = ""
    """These three are `compare`'s. The last says how much it tried."""
    accepts_changes: bool = False
    """Whether a moved baseline is what was asked for, as in `record`."""

    @property
    def lacks_reason(self) -> bool:
        return any(problem.kind is ProblemKind.MISSING_REASON for problem in self.problems)

    def in_public(self) -> "Outcome":
        """For reports that others get to see."""
        return replace(
            self,
            results=tuple(result.in_public() for result in self.results),
            problems=tuple(replace(each, text=each.public_text or each.text) for each in self.problems),
            warnings=(),
        )

    def for_advice(self) -> "Outcome":
        """With each key that needs no reason as a new one. A renamed key's new name stands for its old one too.

        It leaves out the keys that cannot be recorded here.
        """
        of_other_machines = {result.key for result in self.results if result.is_judged_on_cpu}
        excused = {result.key for result in self.results if result.own_reason}
        return replace(
            self,
            results=tuple(
                replace(result, verdict=Verdict.NEW) if result.key in excused else result
                for result in self.results
                if not (result.renamed_to or result.is_judged_on_cpu)
            ),
            groups=tuple(
                replace(group, verdict=Verdict.NEW) if excused.issuperset(group.keys) else group
                for group in self.groups
                if not of_other_machines.issuperset(group.keys)
            ),
        )

    def having(self, *verdicts: Verdict) -> list[Result]:
        """Less those that are held."""
        return [result for result in self.results if result.verdict in verdicts and not result.held]

    @property
    def failed(self) -> bool:
        if self.problems or self.witnesses or self.having(Verdict.ERROR):
            return True
        return not self.accepts_changes and any(result.failed for result in self.results)
