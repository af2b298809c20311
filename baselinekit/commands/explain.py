"""Why keys moved: the code, the environment or chance, and on which line."""

import pickle
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from baselinekit import environment
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.judge import Objects, Stored, compare_runs, with_layers_of
from baselinekit.engine.old_code import OldCodeFinder
from baselinekit.engine.old_fixtures import OldFixtureRun, OldFixtures
from baselinekit.engine.plan import plan
from baselinekit.engine.questions import Question, Subject
from baselinekit.engine.run import Run, run
from baselinekit.engine.session import Session
from baselinekit.engine.settle import Inquiry
from baselinekit.engine.triage import patterns_for
from baselinekit.engine.trials import Need
from baselinekit.errors import BaselineError
from baselinekit.explain import sameness
from baselinekit.explain.locating import Locator
from baselinekit.files import read_if_present, sha256
from baselinekit.git.trees import Commit
from baselinekit.model import hub
from baselinekit.model.choice import Choice
from baselinekit.model.comparison import Comparison
from baselinekit.model.failures import Failed, why_no_outputs
from baselinekit.model.footprints import declared_keys
from baselinekit.model.keys import Key
from baselinekit.model.listings import Explanation, Finding
from baselinekit.model.measurements import Instrument, Measured, MeasureJob, Measurement
from baselinekit.model.operation_logs import OperationLog
from baselinekit.model.results import MOST_GROUPS, Group, MovedBy
from baselinekit.model.sides import Side
from baselinekit.model.verdict import Verdict
from baselinekit.review.origins import recording_commits
from baselinekit.selection.touched import touched_in_worktree
from baselinekit.store.view import Store


def explain(session: Session, patterns: Sequence[str]) -> list[Finding]:
    """Without patterns, of the keys that fail against their committed baselines."""
    project = session.project
    head = Store.in_history(project, project.git.head)
    is_one_key = len(patterns) == 1 and patterns[0] in head.keys
    if is_one_key:
        head.baseline(Key(patterns[0]))  # Refuses one that was removed.
    measurer = ProcessMeasurer(session, memo=MemoUse.IGNORE)
    done = run(measurer, Choice(tuple(patterns)), head)
    for pattern in patterns:
        if not any(key.matches([pattern]) for key in (*head.keys, *done.edits.renames)):
            head.baseline(Key(pattern))  # Refuses one that has none.
    results = [
        result
        for result in done.results
        if result.sha256
        and (patterns or (result.failed and not result.is_only_renamed))
        and (is_one_key or result.renamed_to not in done.measurements)
    ]
    explanations = _explain(session, measurer, done, [result.key for result in results])
    if is_one_key and (error := explanations[0].error):
        raise BaselineError(error)
    passing = {
        result.key for result in done.results if result.verdict in (Verdict.UNCHANGED, Verdict.UNMEASURED)
    }
    return _grouped(explanations, declared_keys(done.plan.known.footprints.values()) - passing)


def with_first_operations(
    session: Session, measurer: ProcessMeasurer, done: Run, groups: Sequence[Group]
) -> tuple[Group, ...]:
    """From the worst key of each group, where the clone has the commit that recorded it."""
    moved = {result.key for result in done.results if not result.is_only_renamed}
    keys = [group.keys[0] for group in groups if group.verdict is Verdict.CHANGED]
    keys = [key for key in keys if key in moved][:MOST_GROUPS]
    found = {each.key: each.first_operation for each in _explain(session, measurer, done, keys)}
    return tuple(replace(group, first_operation=found.get(group.keys[0])) for group in groups)


def _grouped(explanations: Sequence[Explanation], may_fail: set[Key]) -> list[Finding]:
    groups = defaultdict(list)
    for each in explanations:
        place = each.first_operation and (each.first_operation.file, each.first_operation.line)
        files = () if place or each.same_function else tuple(each.files)
        error = each.error and each.error.replace(each.key, "").partition("\n")[0]
        answers = tuple(each.causes), each.moved_by, each.same_function, each.within_tolerance
        groups[place, files, answers, error].append(each)
    findings = []
    for members in sorted(groups.values(), key=lambda members: (members[0].within_tolerance, -len(members))):
        keys = [each.key for each in members]
        findings.append(Finding(members, patterns_for(keys, may_fail.difference(keys))))
    return findings


def _explain(
    session: Session, measurer: ProcessMeasurer, done: Run, keys: Sequence[Key]
) -> list[Explanation]:
    old_keys = {key: done.edits.renames.get(key, key) for key in keys}
    of_old_keys = recording_commits(session.project, old_keys.values()) if keys else {}
    commits = {key: of_old_keys[old] for key, old in old_keys.items() if old in of_old_keys}
    by_commit: dict[str, list[Key]] = defaultdict(list)
    explanations = []
    for key in keys:
        measurement = done.measurements.get(key, Failed("no fixture declares it"))
        if key not in commits:
            text = f"this clone is shallow, so the commit that recorded {key} is unknown. Run `git fetch --unshallow`."
            explanations.append(Explanation(key=key, error=text))
        elif not isinstance(measurement, Measured):
            explanations.append(_unmeasurable(key, "the working tree", measurement))
        else:
            by_commit[commits[key].id].append(key)
    new = _Revision(measurer, done.plan.selection.jobs, done.measurements)
    for members in by_commit.values():
        commit = commits[members[0]]
        with measurer.for_side(Side(commit.id, is_copied=True)) as of_commit:
            names = {key: old_keys[key] for key in members}
            explanations += _Explainer(session, done.inquiry, commit, of_commit, names, new).explain()
    return sorted(explanations, key=lambda each: each.key)


def _unmeasurable(key: Key, where: str, measurement: Measurement) -> Explanation:
    assert not isinstance(measurement, Measured)
    return Explanation(key=key, error=f"{key} cannot be measured in {where}: {why_no_outputs(measurement)}")


@dataclass(frozen=True)
class _Revision:
    """Each key goes by the name that it has now. Its job has the one that it had on this side."""

    measurer: ProcessMeasurer
    jobs: Mapping[Key, MeasureJob]
    measurements: Mapping[Key, Measurement]

    def measured(self, key: Key) -> Measured:
        measurement = self.measurements[key]
        assert isinstance(measurement, Measured)
        return measurement

    def repeat(self, keys: Collection[Key]) -> Mapping[Key, Measurement]:
        return self.measure({key: replace(self.jobs[key], expected="", is_fresh=True) for key in keys})

    def measure(self, jobs: Mapping[Key, MeasureJob]) -> dict[Key, Measurement]:
        answers = self.measurer.measure(self.measurer.side, list(jobs.values()))
        return {key: answers[job] for key, job in jobs.items()}

    def read_source(self, path: str) -> bytes:
        return read_if_present(self.measurer.checkout.root / path) or b""


class _Explainer:
    """For keys that one commit recorded."""

    def __init__(
        self,
        session: Session,
        inquiry: Inquiry,
        commit: Commit,
        measurer: ProcessMeasurer,
        old_keys: Mapping[Key, Key],
        new: _Revision,
    ) -> None:
        """`measurer` is that of the commit, and `old_keys` has the name of each key there."""
        project = session.project
        self._session, self._commit, self._old_keys, self._new = session, commit, old_keys, new
        self._head = Store.in_history(project, project.git.head)
        refs = self._head.refs(old_keys.values())
        self._refs = {key: refs[old] for key, old in old_keys.items()}
        self._touched = touched_in_worktree(project, commit.id).fixtures
        store = Store.in_history(project, commit.id)
        self._footprints = store.footprints
        self._old_fixtures = OldFixtures(inquiry, self._head, refs, self._footprints)
        selection = plan(measurer, Choice(keys=frozenset(old_keys.values())), store).selection
        with_late_shadows = {
            old for key, old in old_keys.items() if refs[old].has_put_off_shadow and new.measured(key).shadow
        }
        questions = {
            key: Question(
                Subject(measurer.side, job),
                refs[key],
                need=Need.SHADOW if key in with_late_shadows else Need.BITS,
            )
            for key, job in selection.jobs.items()
        }
        objects = Objects(self._head.object_from_anywhere, session.read_object)
        findings = Inquiry(measurer, OldCodeFinder(project)).settle(questions, objects)
        for key, old in old_keys.items():
            measured, result, _ = findings.get(old) or (None, None, None)
            if old in with_late_shadows and isinstance(measured, Measured) and result and not result.failed:
                self._refs[key] = refs[old].with_shadow(measured.shadow, measured.no_shadow)
        self._read_object = objects.either
        measurements: dict[Key, Measurement] = {**selection.not_run}
        measurements |= {key: finding.measurement for key, finding in findings.items()}
        self._stand_ins = {key for key, old in old_keys.items() if old in findings and findings[old].stand_in}
        """The keys whose baseline is what the commit computes today."""
        self._old = _Revision(
            measurer,
            {key: selection.jobs[old] for key, old in old_keys.items() if old in selection.jobs},
            {key: measurements[old] for key, old in old_keys.items() if old in measurements},
        )
        self._locator = Locator(self._old.read_source, new.read_source)

    def explain(self) -> list[Explanation]:
        explanations, measured = [], []
        for key in self._old_keys:
            old = self._old.measurements.get(key, Failed("no fixture declares it"))
            if isinstance(old, Measured):
                measured.append(key)
            else:
                explanations.append(_unmeasurable(key, f"commit {self._commit.id[:12]}", old))
        # Code that gives the baseline's very bits has shown that it repeats.
        repeats = [
            side.repeat([key for key in measured if side.measured(key).sha256 != self._refs[key].sha256])
            for side in (self._old, self._new)
        ]
        blamed = [self._blame(key, repeats[0].get(key), repeats[1].get(key)) for key in measured]
        return [*explanations, *self._with_lines(self._with_movers(blamed))]

    def _with_movers(self, explanations: Sequence[Explanation]) -> list[Explanation]:
        """Where both a key's own files and others have changed, its old fixture is run on the new code."""
        movers, doubtful = {}, []
        for each in explanations:
            old_key = self._old_keys[each.key]
            if "code" not in each.causes:
                movers[each.key] = MovedBy.ENVIRONMENT if "environment" in each.causes else None
            elif not self._old_fixtures.is_edited_since(self._commit.id, old_key):
                movers[each.key] = MovedBy.CODE
            elif set(each.files) <= set(self._footprints[old_key.fixture].declaration.own_files):
                movers[each.key] = MovedBy.FIXTURE
            else:
                doubtful.append(each)
        old_keys = [self._old_keys[each.key] for each in doubtful]
        runs = self._old_fixtures.measure_as_in(self._commit.id, old_keys) if doubtful else {}
        for each, old_key in zip(doubtful, old_keys, strict=True):
            movers[each.key] = self._mover(each, runs.get(old_key))
        return [replace(each, moved_by=movers[each.key]) for each in explanations]

    def _mover(self, explanation: Explanation, run: OldFixtureRun | None) -> MovedBy:
        if run is None:  # The fixture had to change along with the code.
            return MovedBy.BOTH
        key = explanation.key

        def differs(other: Measured) -> bool:
            comparison = self._between(key, self._stored(key, other), self._stored(key, run.measured))
            return comparison.moved if explanation.causes["code"].passed else not comparison.passed

        if not differs(self._new.measured(key)):
            return MovedBy.CODE
        return MovedBy.FIXTURE if run.is_proof and not differs(self._old.measured(key)) else MovedBy.BOTH

    def _baseline(self, key: Key) -> Stored:
        if key in self._stand_ins:
            old = self._old.measured(key)
            return Stored(old.sha256, old.shadow, self._session.read_object)
        return Stored(str(self._refs[key].sha256), self._refs[key].shadow, self._read_object)

    def _stored(self, key: Key, measured: Measured) -> Stored:
        if measured.sha256 == self._baseline(key).sha256 and not measured.shadow:
            return self._baseline(key)
        return Stored(measured.sha256, measured.shadow, self._session.read_object)

    def _between(self, key: Key, one: Stored, other: Stored, *, same_machine: bool = True) -> Comparison:
        ref, new = self._refs[key], self._new.measured(key)
        terms = with_layers_of(ref.terms(same_machine=same_machine), new.provenance)
        return compare_runs(one, other, terms)

    def _blame(self, key: Key, old_again: Measurement | None, new_again: Measurement | None) -> Explanation:
        ref, old, new = self._refs[key], self._old.measured(key), self._new.measured(key)
        baseline, stored, between = (
            self._baseline(key),
            partial(self._stored, key),
            partial(self._between, key),
        )
        same_machine = environment.is_same_machine(ref.environment, old.environment)
        chances = [Comparison(())]
        for first, again, where in (
            (old, old_again, f"commit {self._commit.id[:12]}"),
            (new, new_again, "the working tree"),
        ):
            if again and not isinstance(again, Measured):
                return _unmeasurable(key, where, again)
            if isinstance(again, Measured) and again.sha256 != first.sha256:
                chances.append(between(stored(first), stored(again)))
        chance = max(chances, key=lambda each: (not each.passed, each.moved))
        effects = {
            "code": between(stored(old), stored(new)),
            "environment": between(baseline, stored(old), same_machine=same_machine),
        }
        return Explanation(
            key=key,
            commit=self._commit.id,
            subject=self._commit.subject,
            causes=_causes(chance, effects),
            within_tolerance=between(baseline, stored(new), same_machine=same_machine).passed
            and chance.passed,
            files=[
                path
                for path in self._touched.get(self._old_keys[key].fixture, ())
                if not self._session.project.fixture_stored_at(path)
            ],
            environment_changes=(
                *environment.differences(ref.environment, old.environment),
                *hub.differences(ref.provenance.hub, old.provenance.hub),
            ),
        )

    def _with_lines(self, explanations: Sequence[Explanation]) -> list[Explanation]:
        failing = [
            each
            for each in explanations
            if not each.within_tolerance and "torch" in self._refs[each.key].environment
        ]
        by_code = [each.key for each in failing if "code" in each.causes]
        by_environment = [each.key for each in failing if list(each.causes) == ["environment"]]
        olds = self._old.measure({key: self._logging_job(self._old, key) for key in by_code})
        jobs = {key: self._logging_job(self._new, key) for key in by_environment}
        for key in filter(lambda key: _has_log(olds[key]), by_code):
            earlier_log_file = str(self._log_file(self._old, key))
            jobs[key] = replace(self._logging_job(self._new, key), earlier_log_file=earlier_log_file)
        news = self._new.measure(jobs)
        located = []
        for each in explanations:
            old, new = olds.get(each.key), news.get(each.key)
            if isinstance(new, Measured) and _has_log(new):
                each = (
                    self._in_code(each, old, new) if isinstance(old, Measured) else self._in_libraries(each)
                )
            elif "code" in each.causes and not each.within_tolerance and each.key not in by_code:
                each = replace(each, same_function=False)  # It has no weights that could have been renamed.
            located.append(each)
        return located

    def _is_widened(self, key: Key) -> bool:
        return bool(self._refs[key].shadow and self._new.measured(key).shadow)

    def _log_file(self, side: _Revision, key: Key) -> Path:
        return self._session.scratch / f"{sha256(key)}.{'old' if side is self._old else 'new'}"

    def _logging_job(self, side: _Revision, key: Key) -> MeasureJob:
        shadow = (Instrument.SHADOW,) if self._is_widened(key) else ()
        return replace(
            side.jobs[key],
            instruments=(*shadow, Instrument.OPERATIONS),
            log_file=str(self._log_file(side, key)),
            expected="",
        )

    def _in_code(self, explanation: Explanation, old: Measured, new: Measured) -> Explanation:
        key = explanation.key
        old_log, new_log = (
            pickle.loads(self._log_file(side, key).read_bytes()) for side in (self._old, self._new)
        )
        has_layers = self._new.measured(key).provenance.has_captured_layers
        is_same = sameness.same_function(
            old, new, new_log, self._session.read_object, without_layers=has_layers
        )
        # The log is not of the compiled code, nor of what a custom kernel computes.
        if is_same and self._new.measured(key).has_unseen_kernels:
            is_same = None
        if is_same:
            return replace(explanation, same_function=True, reason=sameness.reason_for(new_log))
        operation = self._locator.in_code(old_log, new_log, is_widened=self._is_widened(key))
        return replace(explanation, same_function=is_same, first_operation=operation)

    def _in_libraries(self, explanation: Explanation) -> Explanation:
        key, shadow = explanation.key, self._refs[explanation.key].shadow
        kept = (
            read_if_present(self._session.project.caches.operation_log_of(shadow.sha256)) if shadow else None
        )
        recorded: OperationLog | None = pickle.loads(kept) if kept and self._is_widened(key) else None
        libraries = {change.partition(" ")[0] for change in explanation.environment_changes}
        log = pickle.loads(self._log_file(self._new, key).read_bytes())
        return replace(explanation, first_operation=self._locator.in_libraries(recorded, log, libraries))


def _has_log(measurement: Measurement) -> bool:
    return isinstance(measurement, Measured) and bool(measurement.sha256)


def _causes(chance: Comparison, effects: dict[str, Comparison]) -> dict[str, Comparison]:
    """Those that are out of tolerance, or else those that moved bits. Chance makes the others meaningless."""
    if not chance.passed:
        return {"nondeterminism": chance}
    if failing := {name: effect for name, effect in effects.items() if not effect.passed}:
        return failing
    if chance.moved:
        return {"nondeterminism": chance}
    return {name: effect for name, effect in effects.items() if effect.moved}
