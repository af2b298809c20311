"""Bringing a store, its footprints and its hooks up to today's release."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from baselinekit.commands import record
from baselinekit.commands.init import interpreter
from baselinekit.commands.init.initialise import update_hooks
from baselinekit.engine import propose
from baselinekit.engine.from_bundles import BundleMeasurer
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.measurer import Measurer
from baselinekit.engine.propose import Proposal, RecordOptions
from baselinekit.engine.questions import Question
from baselinekit.engine.recording import Recording
from baselinekit.engine.run import Run, run
from baselinekit.engine.session import Session
from baselinekit.engine.trials import Need
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured
from baselinekit.model.refs import Ref, live
from baselinekit.model.results import UPGRADED, Outcome, Result
from baselinekit.model.verdict import Verdict
from baselinekit.store.view import Store
from baselinekit.wording import counted, first_few

_MOST_FIXTURES_TO_NAME = 5


def upgrade(session: Session, bundles: Sequence[Path] = ()) -> Outcome:
    """It accepts no change. With `bundles`, it runs nothing and takes their measurements."""
    project = session.project
    with project.locked():
        store, parents = record.writable_store(project), Store.of_next_parents(project)
        before = store.refs().or_refuse()
        interpreter.remember(project)
        remarks = update_hooks(project)
        measurer: Measurer
        if bundles:
            measurer = BundleMeasurer(session, bundles, Choice())
            choice = Choice(keys=measurer.keys)
        else:
            measurer, choice = ProcessMeasurer(session, memo=MemoUse.REFRESH), Choice(retries_tests=True)
        done = run(measurer, choice._replace(is_recording=True), store, parents)
        proposal = _proposal(done, Recording(done, store, parents))
        written = record.write(proposal, done, store)
        migrated = record.migrate_footprints(project)
        after = Store(project, WORKTREE).refs()

    upgraded = [key for key, ref in before.items() if _is_old(ref) and not _is_old(after.get(key))]
    new = [result for result in proposal.results if result.verdict is Verdict.NEW and not result.held]
    results = [result for result in done.results if _is_old(after.get(result.key))]
    stuck = [result for result in results if result.cannot_be_upgraded or result.verdict is Verdict.ERROR]
    return Outcome(
        headline=_headline(len(upgraded), len(new), migrated),
        results=(*stuck, *new),
        problems=written.problems,
        warnings=(*proposal.warnings, *_left_to_do(done, stuck, after)),
        advice=(*remarks, *_advice(stuck)),
        tests=written.tests,
        accepts_changes=not stuck,
    )


def _is_old(ref: Ref | None) -> bool:
    return ref is not None and ref.provenance.measured_by is not None


def _proposal(done: Run, recording: Recording) -> Proposal:
    """As `record --all` makes it, less every change. Only tests are new, since a release may keep more of them."""
    is_test = {
        name: footprint.declaration.is_test for name, footprint in done.plan.discovery.declared.items()
    }
    results = [*done.results, *(finding.result for finding in recording.findings.values() if finding.result)]
    skipped: dict[Key, str | None] = dict.fromkeys(done.plan.selection.removed)
    for result in results:
        is_new_test = not result.sha256 and is_test.get(result.key.fixture)
        if result.differs and not is_new_test:
            skipped[result.key] = None
    proposal = recording.proposal(RecordOptions(upgrades=True, reviewed=skipped))
    assert not proposal.refusal
    refs = dict(proposal.refs)
    for result in proposal.results:
        ref = live(refs.get(result.key))
        if ref and result.verdict is Verdict.UNCHANGED and _is_measured_today(done, result.key):
            refs[result.key] = ref.as_measured_today() if _is_old(ref) else ref
    return replace(proposal, refs={**refs, **_baselines_of_changed_keys(done, recording, refs)})


def _is_measured_today(done: Run, key: Key) -> bool:
    """That of an old bundle is not."""
    measured = done.measurements[key]
    return isinstance(measured, Measured) and not measured.provenance.measured_by


def _baselines_of_changed_keys(
    done: Run, recording: Recording, decided: Mapping[Key, Ref | None]
) -> dict[Key, Ref]:
    """What their old commits compute, so that they go on failing in a clone that lacks those."""
    changed = {
        key: (finding.result, finding.stand_in)
        for key, finding in recording.findings.items()
        if finding.stand_in and finding.result and finding.result.verdict is Verdict.CHANGED
        if key not in decided and key not in done.edits.renames
    }
    questions = {
        key: Question(subject, need=Need.SHADOW_TO_STORE, repeat=True, is_judged=False)
        for key, (_, subject) in changed.items()
    }
    refs = {}
    for key, (old, _, _) in done.inquiry.settle(questions, recording.objects).items():
        if isinstance(old, Measured):
            baseline = done.edits.baselines[key]
            result = Result(key, Verdict.CHANGED, sha256=baseline.sha256, own_reason=UPGRADED)
            refs[key] = propose.new_ref(
                result, replace(old, tolerance=baseline.tolerance), UPGRADED, baseline
            )
    return refs


def _headline(upgraded: int, new: int, migrated: int) -> str:
    counts = (
        (upgraded, "baseline", "upgraded"),
        (new, "test", "recorded"),
        (migrated, "footprint", "rewritten"),
    )
    done = [f"{counted(count, what)} {verb}" for count, what, verb in counts if count]
    return f"{', '.join(done)}. All is staged" if done else "No baseline was upgraded"


def _left_to_do(done: Run, stuck: Sequence[Result], refs: Mapping[Key, Ref]) -> Iterator[str]:
    if changed := [
        result.key for result in done.results if result.failed and result.sha256 and result not in stuck
    ]:
        yield (
            f"{first_few(changed)}: the code no longer gives the baseline, which an upgrade does not accept. "
            "`baselinekit verify` shows how it differs."
        )
    unmeasured = (result.key for result in done.results if result.verdict is Verdict.UNMEASURED)
    if elsewhere := [key for key in unmeasured if _is_old(refs.get(key))]:
        yield (
            f"{first_few(elsewhere)} cannot run here, and was not upgraded. Run `baselinekit upgrade` where it can. Or "
            "run `baselinekit verify --bundle FILE` there, and `baselinekit upgrade --from FILE` here."
        )


def _advice(stuck: Sequence[Result]) -> Iterator[str]:
    if fixtures := sorted({result.key.fixture for result in stuck if result.cannot_be_upgraded}):
        which = shlex.join(fixtures) if len(fixtures) <= _MOST_FIXTURES_TO_NAME else "--all"
        yield f'To take what the code gives now as the baseline: baselinekit record {which} --reason "..."'
