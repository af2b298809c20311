"""What edits to the fixtures themselves mean for results: a key was renamed, or only its test has moved it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from baselinekit.model.failures import Unmeasured
from baselinekit.model.keys import Key
from baselinekit.model.measurements import BundledEdit, Measured
from baselinekit.model.refs import Ref
from baselinekit.model.results import TEST_CHANGED, MovedBy, Result
from baselinekit.model.verdict import Verdict

REASON_FOR_TEST = "The test changed; the old test still gives the old values"


@dataclass(frozen=True)
class FixtureEdits:
    baselines: Mapping[Key, Ref] = field(default_factory=dict)
    """The committed ones."""
    gone: Collection[Key] = ()
    """Those of them that no fixture declares."""
    renames: Mapping[Key, Key] = field(default_factory=dict)
    """The old key of each new one."""
    recorded: Collection[Key] = ()
    """The new keys whose refs already say so."""
    guessed: Collection[Key] = ()
    """The new keys that only resemble their old ones."""
    abandoned: Collection[Key] = ()
    """Old keys whose rename is recorded, and whose new key has gone again."""
    moved_by_test: Collection[Key] = ()
    """Unedited tests that fail, although the old test gives the baseline on the new code."""
    moved_by_code: Mapping[Key, Result] = field(default_factory=dict)
    """How each old fixture fails on the new code, by its old key."""
    moved_by_both: Collection[Key] = ()
    skipped: Mapping[Key, Unmeasured] = field(default_factory=dict)
    """The keys that count as removed because the change keeps them from running."""

    @cached_property
    def _new_keys(self) -> dict[Key, Key]:
        return {old: new for new, old in self.renames.items()}

    def outdates_tombstone_of(self, key: Key) -> bool:
        """Whether one that is not yet committed gives another account of the key than the true one."""
        return self._new_keys[key] not in self.recorded if key in self._new_keys else key in self.abandoned

    def as_renamed(self, against_old_baseline: Result) -> Result:
        result, key = against_old_baseline, against_old_baseline.key
        old = self.renames[key]
        words = f"renamed from {_name(old, beside=key)}"
        if result.verdict is Verdict.ERROR:
            return result
        if result.verdict is Verdict.CHANGED:
            words = f"probably {words}" if key in self.guessed else words
            return replace(result, renamed_from=old, detail="; ".join(filter(None, [words, result.detail])))
        return replace(
            result,
            verdict=Verdict.CHANGED if key in self.baselines else Verdict.NEW,
            reason=None,
            detail=f"{words}, and not measured here" if result.verdict is Verdict.UNMEASURED else words,
            public_detail=None,
            renamed_from=old,
            own_reason=words,
        )

    def explained(self, result: Result) -> Result:
        """With what the run of its old fixture has shown."""
        if result.verdict is Verdict.REMOVED:
            return self._explained_removal(result)
        if result.verdict is not Verdict.CHANGED or result.is_only_renamed or not result.comparison:
            return result
        if result.key in self.moved_by_test:
            # Under a new name, it may be another test altogether, and the old one removed.
            reason = None if result.key in self.renames else REASON_FOR_TEST
            return replace(as_moved_by_its_test(result), own_reason=reason)
        on_new_code = self.moved_by_code.get(self.renames.get(result.key, result.key))
        if on_new_code and on_new_code.comparison and result.key in self.moved_by_both:
            summary = on_new_code.comparison.in_public().summary()
            notes = (
                *result.comparison.notes,
                f"The fixture changed too. The code alone moves it: {summary}.",
            )
            return replace(result, moved_by=MovedBy.BOTH, comparison=replace(result.comparison, notes=notes))
        return replace(result, moved_by=MovedBy.CODE) if on_new_code else result

    def _explained_removal(self, result: Result) -> Result:
        if new := self._new_keys.get(result.key):
            words = f"renamed to {_name(new, beside=result.key)}"
            return replace(result, renamed_to=new, detail=words, own_reason=words)
        if skip := self.skipped.get(result.key):
            words = "the change keeps it from running: "
            return replace(result, detail=words + skip.why, public_detail=words + skip.in_public)
        if on_new_code := self.moved_by_code.get(result.key):
            return replace(
                result,
                detail="the new code would have failed it",
                comparison=on_new_code.comparison,
                compared=on_new_code.compared,
                moved_by=MovedBy.CODE,
            )
        return result

    def for_bundle(self, key: Key, measured: Measured) -> Measured:
        if key not in self.renames and key not in self.moved_by_test:
            return measured
        old = self.renames.get(key, key)
        edit = BundledEdit(
            old, self.baselines[old].sha256, old in self.gone, key in self.guessed, key in self.moved_by_test
        )
        return replace(measured, bundled_edit=edit)


NO_EDITS = FixtureEdits()


def as_moved_by_its_test(result: Result) -> Result:
    """The shadows differ too, which then says nothing of the code's logic."""
    comparison = result.comparison and replace(
        result.comparison, cause=None, headline=TEST_CHANGED, hint=None
    )
    return replace(result, comparison=comparison, moved_by=MovedBy.FIXTURE)


def _name(key: Key, *, beside: Key) -> str:
    return key.fixture if key.variant == beside.variant else f"{key.fixture}/{key.variant}"
