"""From a run to what `record` would write: the further evidence that it needs, and the proposal."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace

from baselinekit.engine import late_shadows, propose, suites
from baselinekit.engine.decide import Action, Decision, KeyRefs, decide, decide_removed, held_back
from baselinekit.engine.judge import Objects
from baselinekit.engine.propose import Proposal, RecordOptions
from baselinekit.engine.questions import Finding, Question, Subject
from baselinekit.engine.run import Run
from baselinekit.engine.shadows import unlike_siblings
from baselinekit.engine.trials import Need
from baselinekit.errors import Damage
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, Measurement
from baselinekit.model.problems import ProblemKind
from baselinekit.model.provenance import Repeats
from baselinekit.model.refs import Origin, Ref, live
from baselinekit.model.verdict import Verdict
from baselinekit.review.changes import ref_changes
from baselinekit.store.view import Store
from baselinekit.wording import first_few


class Recording:
    """Into `store`, the working tree's, on top of the next commit's `parents`."""

    def __init__(self, done: Run, store: Store, parents: Sequence[Store]) -> None:
        self._done, self._store = done, store
        self._measurer = done.inquiry.measurer
        self._tests = {
            name for name, each in done.plan.discovery.declared.items() if each.declaration.is_test
        }
        self._refs = _refs_of(done.plan.selection.keys, store, parents)
        self.objects = Objects(store.object_from_anywhere, self._measurer.read_object)
        self.findings = self._against_committed_baselines()
        self._measurements = {**done.measurements, **_measurements_of(self.findings)}

    def proposal(self, options: RecordOptions) -> Proposal:
        decisions = self._decisions(options)
        options = propose.with_own_reasons(options, decisions)
        if refusal := propose.refusal_for_lack_of_reason(decisions, options):
            return refusal
        to_write = propose.keys_to_write(decisions)
        lacking = (
            propose.keys_that_lack_evidence(decisions, options) if self._done.choice.touched is None else []
        )
        put_off = set() if options.shadows else self._keys_whose_shadows_can_wait(decisions, to_write)
        measurements = self._ready_to_store(decisions, to_write, lacking, put_off)
        proposal = propose.propose_refs(decisions, measurements, options, self._measurer.read_object)
        proposal = propose.propose_shadows(proposal, lacking, measurements)
        warnings = self._warnings(proposal, [*to_write, *lacking], measurements)
        proposal = replace(proposal, warnings=(*proposal.warnings, *warnings))
        if options.reason:
            kept = (
                self._refs[key].pending for key in decisions if decisions[key].action is Action.KEEP_PENDING
            )
            proposal = propose.correct_reasons(
                proposal,
                list(filter(None, kept)),
                options.reason,
                has_globs=bool(self._done.choice.patterns),
                wrote_new_refs=bool(to_write),
            )
        return self._with_footprints(proposal, measurements, prune=options.prune)

    def _subject(self, key: Key) -> Subject:
        return Subject(self._measurer.side, self._done.plan.selection.jobs[key])

    def _against_committed_baselines(self) -> dict[Key, Finding]:
        """The run has held each key against the working tree's ref, and has run only the shadows that took."""
        done, renames = self._done, self._done.edits.renames
        measured = {key: now for key, now in done.measurements.items() if isinstance(now, Measured)}
        baselines = {key: self._refs[key].baselines[0] for key in measured if self._refs[key].baselines}
        baselines |= {new: done.edits.baselines[old] for new, old in renames.items() if new in measured}
        # A change of logic may move no bit of a key here, and some on another machine, which would then fail it.
        moved = {
            key.fixture for key, ref in baselines.items() if ref.shadow and ref.sha256 != measured[key].sha256
        }
        moved |= {key.fixture for key, refs in self._refs.items() if refs.pending}
        questions = {}
        for key, ref in baselines.items():
            is_in_doubt = (
                done.choice.touched is None
                or key.fixture in moved
                or _lacks_object_of_shadow(ref, self._store)
            )
            need = Need.SHADOW if ref.shadow and is_in_doubt else Need.BITS
            questions[key] = Question(self._subject(key), ref, ref_key=renames.get(key), need=need)
        return done.inquiry.settle(questions, self.objects)

    def _decisions(self, options: RecordOptions) -> dict[Key, Decision]:
        done = self._done
        decisions = {
            key: decide_removed(key, self._refs[key], done.edits) for key in done.plan.selection.removed
        }
        known_failures = done.plan.discovery.known_failures
        disagreeing = {
            problem.fixture for problem in done.problems if problem.kind is ProblemKind.DISAGREEMENT
        }
        for key, measurement in self._measurements.items():
            force = options.force and key not in known_failures
            decision = decide(key, measurement, self._refs[key], self.objects, done.edits, force=force)
            if options.upgrades:
                decision = propose.upgraded(decision)
            if key in known_failures or key.fixture in disagreeing:
                decision = held_back(decision, known_failures.get(key, "its fixture's variants disagree"))
            decisions[key] = decision
        for key, reason in options.reviewed.items():
            if reason is None:
                decisions[key] = held_back(decisions[key], "it was skipped")
        return decisions

    def _keys_whose_shadows_can_wait(
        self, decisions: Mapping[Key, Decision], to_write: Collection[Key]
    ) -> set[Key]:
        new_tests = {}
        for key in to_write:
            result, measured = decisions[key].result, self._measurements.get(key)
            is_new = result and result.verdict is Verdict.NEW and not result.renamed_from
            if is_new and isinstance(measured, Measured) and key.fixture in self._tests:
                new_tests[key] = measured
        return late_shadows.keys_to_put_off(new_tests, self._measurer.read_object)

    def _ready_to_store(
        self,
        decisions: Mapping[Key, Decision],
        to_write: Collection[Key],
        lacking: Collection[Key],
        put_off: Collection[Key],
    ) -> dict[Key, Measurement]:
        measured = {key: now for key, now in self._measurements.items() if isinstance(now, Measured)}
        # One run may have been held up, as when its parent was importing for another.
        results = (decision.result for decision in decisions.values() if decision.result)
        to_time_again = suites.seeming_newly_slow(
            results, self._done.plan.known, measured, self._hook_seconds
        )
        with_shadows, to_repeat = {*to_write, *lacking}.difference(put_off), {*to_write, *to_time_again}
        ready = self._with_more_evidence(measured, with_shadows, to_repeat)
        repeated = {key: now for key in put_off if isinstance(now := ready[key], Measured)}
        # Only a shadow can vouch for bits that do not repeat.
        in_need = {key for key, now in repeated.items() if now.provenance.repeats is Repeats.BY_SHADOW}
        ready |= {key: late_shadows.put_off(now) for key, now in repeated.items()}
        ready |= self._with_more_evidence(measured, in_need, in_need)
        return {**self._measurements, **ready}

    def _with_more_evidence(
        self, measured: Mapping[Key, Measured], with_shadows: Set[Key], to_repeat: Set[Key]
    ) -> dict[Key, Measurement]:
        questions = {
            key: Question(
                self._subject(key),
                need=Need.SHADOW_TO_STORE if key in with_shadows else Need.BITS,
                repeat=key in to_repeat,
                is_judged=False,
            )
            # The slowest first, so that no long one is left for last.
            for key in sorted(
                measured.keys() & (with_shadows | to_repeat), key=lambda key: (-measured[key].seconds, key)
            )
        }
        return _measurements_of(self._done.inquiry.settle(questions, self.objects))

    def _warnings(
        self, proposal: Proposal, stored: Collection[Key], measurements: Mapping[Key, Measurement]
    ) -> Iterator[str]:
        new = [result.key for result in proposal.results if result.verdict is Verdict.NEW]
        refs = {**self._store.baselines_of({key.fixture for key in new}), **proposal.refs}
        yield from unlike_siblings(new, refs, self.objects.either)
        for key in sorted(stored):
            if dropped := _dropped_by(measurements.get(key)) - _dropped_by(self._measurements.get(key)):
                yield f"{key}: dropped {first_few(sorted(dropped))}, which differs from one run to the next."
        without_shadow = [key for key in stored if (ref := live(proposal.refs.get(key))) and not ref.shadow]
        yield from propose.missing_shadows(without_shadow, measurements)

    def _with_footprints(
        self, proposal: Proposal, measurements: Mapping[Key, Measurement], *, prune: bool
    ) -> Proposal:
        planned = self._done.plan
        discovery = planned.discovery
        untried = {
            key for key in measurements if key.fixture in self._tests and key not in planned.with_baselines
        }
        results = (
            suites.leave_out(result) if result.key in untried else result for result in proposal.results
        )
        proposal = replace(proposal, results=tuple(results))
        with_baselines = set(self._store.baselines_of(discovery.fixtures)) - proposal.refs.keys()
        with_baselines |= {key for key, ref in proposal.refs.items() if live(ref)}
        observations = self._done.observations
        proposal = propose.propose_footprints(
            proposal, observations, discovery.gone, with_baselines, prune=prune
        )
        return suites.propose_marks(proposal, self._tests, planned.known, measurements, self._hook_seconds)

    @property
    def _hook_seconds(self) -> float:
        return self._measurer.checkout.config.hook_seconds


def _dropped_by(measurement: Measurement | None) -> set[str]:
    return set(measurement.provenance.dropped) if isinstance(measurement, Measured) else set()


def _measurements_of(findings: Mapping[Key, Finding]) -> dict[Key, Measurement]:
    return {key: finding.measurement for key, finding in findings.items()}


def _lacks_object_of_shadow(ref: Ref, store: Store) -> bool:
    try:
        return ref.shadow is not None and not store.object_from_anywhere(ref.shadow.sha256)
    except Damage:
        return True


def _refs_of(keys: Sequence[Key], store: Store, parents: Sequence[Store]) -> dict[Key, KeyRefs]:
    in_worktree = store.refs(keys)
    committed = [parent.refs(keys) for parent in parents]
    changes = ref_changes(store, parents, keys, may_delete=store.project.git.is_reverting())
    pending = {change.key: change for change in changes if change.origin is not Origin.UNEXPLAINED}
    return {
        key: KeyRefs(
            committed=tuple(refs.get(key) for refs in committed),
            head_is_unreadable=key in committed[0].damaged,
            in_worktree=in_worktree.get(key),
            pending=pending.get(key),
        )
        for key in keys
    }
