"""Refs, and what a change to one means."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from baselinekit.model.keys import Key
from baselinekit.model.provenance import Provenance
from baselinekit.model.shadows import NoShadow, Shadow, WhyNoShadow
from baselinekit.model.tolerance import Terms, Tolerances
from baselinekit.model.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class Ref:
    """Names a key's object, and says why it is that one."""

    sha256: str | None
    """None in the tombstone of a removed key."""
    previous: str | None
    """The object that was committed when this one was recorded."""
    verdict: Verdict
    reason: str | None = None
    drift: str | None = None
    measured: str | None = None
    """Where and how, in the words of the review block."""
    tolerance: Tolerances = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    renamed_from: str | None = None
    """The key's name before it was last renamed."""
    shadow: Shadow | None = None
    why_no_shadow: WhyNoShadow | None = None
    """As far as one was tried."""
    is_moved_by_its_test: bool = False
    """Whether the old test still gave the old values when this was recorded."""
    is_upgraded: bool = False
    """Whether `upgrade` wrote it, for the same code as gave the baseline before it."""
    file: bytes = field(default=b"", init=False, compare=False, repr=False)
    """What it was read from, so that it can be put back byte for byte. An altered copy has none."""

    @property
    def objects(self) -> list[str]:
        return [name for name in (self.sha256, self.shadow and self.shadow.sha256) if name]

    @property
    def no_shadow(self) -> WhyNoShadow | None:
        if self.shadow:
            return None
        if "torch" not in self.environment:
            return WhyNoShadow(NoShadow.WITHOUT_TORCH)
        return self.why_no_shadow or WhyNoShadow(NoShadow.NOT_TRIED)

    @property
    def lacks_evidence(self) -> bool:
        """Whether it has no shadow, or one of format 2."""
        return not (self.shadow and self.shadow.precision.is_complete)

    @property
    def has_put_off_shadow(self) -> bool:
        """Whether its shadow is to be computed from its commit when a verdict needs it."""
        return self.no_shadow == WhyNoShadow(NoShadow.PUT_OFF)

    def with_shadow(self, shadow: Shadow | None, why_not: WhyNoShadow | None = None) -> "Ref":
        is_implied = why_not and why_not.kind is NoShadow.WITHOUT_TORCH
        return replace(self, shadow=shadow, why_no_shadow=None if is_implied else why_not)

    def as_measured_today(self) -> "Ref":
        """For one of an earlier release that today's is known to measure alike."""
        return replace(self, provenance=replace(self.provenance, measured_by=None))

    def renamed(self, old_key: str, reason: str | None, replaces: "Ref | None") -> "Ref":
        """The same baseline for a new key. `replaces` is that key's committed one, if the name was in use."""
        return replace(
            self,
            previous=replaces.sha256 if replaces else None,
            verdict=Verdict.CHANGED if replaces else Verdict.NEW,
            reason=reason,
            drift=None,
            renamed_from=old_key,
            is_moved_by_its_test=False,
            is_upgraded=False,
        )

    def terms(self, *, same_machine: bool = True) -> Terms:
        on_accelerator = self.environment.get("device", "cpu") != "cpu"
        return Terms(
            self.tolerance,
            same_machine=same_machine,
            in_float64=self.provenance.is_in_float64
            or self.why_no_shadow == WhyNoShadow(NoShadow.ALREADY_FLOAT64),
            on_accelerator=on_accelerator,
            repeats_exactly=same_machine and not self.provenance.repeats,
            layers_are_captured=self.provenance.has_captured_layers,
        )

    @property
    def has_reason(self) -> bool:
        return bool((self.reason or "").strip())

    def expects(self, sha256: str | None, tolerance: Tolerances) -> bool:
        """Whether it holds a key to just this object and tolerance."""
        return self.sha256 == sha256 and self.tolerance == tolerance


def tombstone(previous: str | None, reason: str | None) -> Ref:
    return Ref(sha256=None, previous=previous, verdict=Verdict.REMOVED, reason=reason)


def live(ref: Ref | None) -> Ref | None:
    """`ref`, unless it is a tombstone."""
    return ref if ref and ref.sha256 else None


def verdict_between(before: Ref | None, after: Ref | None) -> Verdict:
    """What it means that a key's ref went from `before` to `after`. A tombstone counts as no ref."""
    if live(before) == live(after):
        return Verdict.UNCHANGED
    if not live(before):
        return Verdict.NEW
    if not live(after):
        return Verdict.REMOVED
    assert before and after
    before, after = before.as_measured_today(), after.as_measured_today()
    if before == after:
        return Verdict.UNCHANGED
    only_gains_evidence = before.lacks_evidence and before.with_shadow(None) == after.with_shadow(None)
    loses_shadow = before.shadow and after.lacks_evidence
    return Verdict.UNCHANGED if only_gains_evidence and not loses_shadow else Verdict.CHANGED


class Origin(Enum):
    """How a ref came to differ from its parent's."""

    RECORDED = auto()
    """`record` wrote it, against this parent."""
    CARRIED = auto()
    """It was recorded against another parent, and an amend, a squash or a cherry-pick brought it here."""
    RESTORED = auto()
    """It is as it was earlier in history, as after a revert."""
    UNEXPLAINED = auto()
    """Nothing says why, as when it was edited by hand."""


@dataclass(frozen=True)
class RefChange:
    key: Key
    before: Ref | None
    after: Ref | None
    origin: Origin

    @property
    def verdict(self) -> Verdict:
        return verdict_between(self.before, self.after)

    @property
    def sha256(self) -> str | None:
        return self.after.sha256 if self.after else None

    @property
    def is_recorded(self) -> bool:
        return self.origin is Origin.RECORDED

    @property
    def reason(self) -> str | None:
        """The ref's reason, if that is about this change."""
        if self.after and self.origin in (Origin.RECORDED, Origin.CARRIED):
            return self.after.reason
        return None
