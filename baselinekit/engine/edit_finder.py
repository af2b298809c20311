"""Finding out whether keys fail, or have come and gone, because their own fixtures were edited."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from baselinekit.engine.fixture_edits import FixtureEdits
from baselinekit.engine.judge import Objects
from baselinekit.engine.old_fixtures import OldFixtures
from baselinekit.engine.plan import Plan
from baselinekit.engine.questions import Finding, Question, Subject
from baselinekit.engine.renames import Dropped, NewKey, OldKey, Pairing, renamed_alike
from baselinekit.engine.settle import Inquiry
from baselinekit.engine.trials import Need
from baselinekit.errors import Damage
from baselinekit.model.choice import Choice
from baselinekit.model.failures import Unmeasured
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, MeasureJob, Measurement
from baselinekit.model.names_of_tests import DOCTESTS
from baselinekit.model.refs import Ref, live
from baselinekit.model.results import Result
from baselinekit.model.verdict import Verdict
from baselinekit.store.view import Store


class Found(NamedTuple):
    edits: FixtureEdits
    plan: Plan
    """With each renamed key's job as its old baseline prescribes, and its old key among the removed."""
    findings: dict[Key, Finding]
    """With each renamed key held against its old baseline."""


class EditFinder:
    """For one run. Baselines are those of the next commit's `parents`, or else those of `store`."""

    def __init__(
        self,
        inquiry: Inquiry,
        choice: Choice,
        store: Store,
        parents: Sequence[Store],
        planned: Plan,
        *,
        for_bundle: bool,
    ) -> None:
        measurer = inquiry.measurer
        self._inquiry, self._choice, self._store, self._for_bundle = inquiry, choice, store, for_bundle
        self._plan, self._known, self._discovery = planned, planned.known, planned.discovery
        self._baselines: dict[Key, Ref] = {}
        for each in reversed(parents or [store]):
            self._baselines |= each.baselines_of(planned.discovery.fixtures)
        self._gone = set(filter(self._is_gone, self._baselines))
        self._is_there = cache(lambda path: (measurer.checkout.root / path).exists())
        self._objects = Objects(store.object_from_anywhere, measurer.read_object)

        self._measurements: dict[Key, Measurement] = {}
        self._jobs = dict(planned.selection.jobs)
        self._renames: dict[Key, Key] = {}
        self._guessed: set[Key] = set()
        self._moved_by_test: set[Key] = set()
        self._on_new_code: dict[Key, tuple[Measured, Result]] = {}

    def find(self, findings: Mapping[Key, Finding], results: Sequence[Result]) -> Found:
        measurements = self._measurements = {key: finding.measurement for key, finding in findings.items()}
        failing = {result.key: result.verdict for result in results if result.failed}
        recorded = self._recorded_renames(measurements, failing)
        self._renames = dict(recorded)
        settled = self._take_from_bundles(measurements)
        changed = {key for key, verdict in failing.items() if verdict is Verdict.CHANGED} - settled
        # One whose platform is not here may have changed in its shadow alone.
        changed = {key for key in changed if isinstance(measurements.get(key), Measured)}
        if any(verdict.moves_ref for verdict in failing.values()):
            held = {result.key for result in results if result.held}
            self._pair(changed, excluded=held)
            self._blame_tests(changed | (self._renames.keys() - recorded.keys() - settled))
            self._rename_unmeasured()

        of_removed = self._store.refs(set(self._plan.selection.removed) - self._baselines.keys()).values()
        abandoned = self._gone.intersection(ref.renamed_from for ref in of_removed if ref.sha256)
        moved_by_code = {old: result for old, (_, result) in self._on_new_code.items() if result.differs}
        edits = FixtureEdits(
            baselines=self._baselines,
            gone=self._gone,
            renames=self._renames,
            recorded=recorded.keys(),
            guessed=self._guessed,
            abandoned=abandoned,
            moved_by_test=self._moved_by_test,
            moved_by_code=moved_by_code,
            moved_by_both=set(filter(self._differs_from_old_fixture, self._measurements)),
        )
        removed = {
            *self._plan.selection.removed,
            *abandoned,
            *self._gone.intersection(self._renames.values()),
        }
        selection = replace(self._plan.selection, jobs=self._jobs, removed=tuple(sorted(removed)))
        renamed = self._against_old_baselines(edits)
        return Found(edits, replace(self._plan, selection=selection), {**findings, **renamed})

    def _against_old_baselines(self, edits: FixtureEdits) -> dict[Key, Finding]:
        """Of the renamed keys whose own refs do not say so yet."""
        questions = {}
        for new, old in edits.renames.items():
            if new not in edits.recorded:
                now = self._measurements[new]
                questions[new] = Question(
                    self._subject(self._jobs.get(new) or MeasureJob(new, file="")),
                    self._baselines[old],
                    ref_key=old,
                    need=Need.SHADOW_TO_STORE if self._for_bundle else Need.BITS,
                    repeat=self._for_bundle,
                    not_here=now if isinstance(now, Unmeasured) else None,
                )
        return {
            key: finding._replace(result=finding.result and edits.as_renamed(finding.result))
            for key, finding in self._inquiry.settle(questions, self._objects).items()
        }

    def _subject(self, job: MeasureJob) -> Subject:
        return Subject(self._inquiry.measurer.side, job)

    def _is_gone(self, key: Key) -> bool:
        """Whether or not the choice takes it in, since its new name may be all that the user gave."""
        choice, declared = self._choice, self._discovery.declared.get(key.fixture)
        if choice.excepted and key.matches(choice.excepted):
            return False
        if declared:
            return key not in declared.declaration.keys and (choice.keys is None or key in choice.keys)
        return key.fixture in self._discovery.gone and (choice.keys is None or key in choice.keys)

    def _recorded_renames(self, keys: Iterable[Key], failing: Collection[Key]) -> dict[Key, Key]:
        """Those that `mv` or an earlier `record` has written, and that are not yet committed."""
        renames = {}
        for key, ref in self._store.refs(keys).items():
            old, own = Key(ref.renamed_from or ""), self._baselines.get(key)
            if not live(ref) or old not in self._baselines:
                continue
            if own and (own.renamed_from == old or key in failing):
                continue
            if old in self._gone or self._store.refs([old]).get(old) != self._baselines[old]:
                renames[key] = old
        return renames

    def _take_from_bundles(self, measurements: Mapping[Key, Measurement]) -> set[Key]:
        """Returns the keys whose old fixture `verify` has looked for."""
        settled = set()
        for key, measurement in measurements.items():
            edit = measurement.bundled_edit if isinstance(measurement, Measured) else None
            baseline = self._baselines.get(edit.key) if edit else None
            if not (edit and baseline and baseline.sha256 == edit.baseline and key not in self._renames):
                continue
            if edit.key != key:
                is_given_up = edit.key in self._gone or edit.key in measurements
                if not is_given_up or edit.key in self._renames.values():
                    continue
                self._renames[key] = edit.key
            self._guessed |= {key} if edit.is_guess else set()
            self._moved_by_test |= {key} if edit.moved_by_test and self._is_unedited_test(key) else set()
            settled.add(key)
        return settled

    def _pair(self, changed: Collection[Key], excluded: Collection[Key]) -> None:
        gone = self._gone.difference(self._renames.values())
        added = {
            key
            for key, each in self._measurements.items()
            if isinstance(each, Measured) and key not in self._baselines
        }.difference(self._renames, excluded)
        edited = set(filter(self._may_be_edited, self._baselines.keys() & changed))
        edited = edited.difference(self._renames.values())
        if not (gone or added):
            # Then names can only have changed hands. A test's old fixture is run in any case.
            now = {self._measured(key).sha256 for key in edited}
            edited = {
                key for key in edited if self._baselines[key].sha256 in now or self._is_unedited_test(key)
            }
        olds = {key: self._old_key(key) for key in gone | edited if self._is_readable(self._baselines[key])}
        if not olds or not (added or edited):
            return
        dropped = {olds[key].ref.provenance.dropped for key in gone & olds.keys()}
        news = self._new_keys(added, edited & olds.keys(), dropped)
        pairing = Pairing(olds, news, self._objects.either)
        pairing.pair_unchanged_namesakes()
        self._run_old_fixtures(pairing.unpaired_olds)
        pairing.pair_the_rest({old: measured for old, (measured, _) in self._on_new_code.items()})
        self._guessed |= pairing.guessed
        for new, old in pairing.renames.items():
            self._renames[new] = old
            if not self._choice.is_forced:
                lacks = self._baselines[old].provenance.dropped
                self._jobs[new] = replace(self._jobs[new], dropped=lacks)
                self._measurements[new] = news[new].measured[lacks]

    def _may_be_edited(self, key: Key) -> bool:
        """A change that leaves the fixture's files alone is the code's, and needs no further run."""
        if self._choice.touched is None:
            return (
                self._choice.keys is None
            )  # Those of a bundle, of pytest and of a mutant need only a verdict.
        own_files = self._known.footprint(key.fixture).declaration.own_files
        return not set(own_files).isdisjoint(self._choice.touched.fixtures.get(key.fixture, ()))

    def _old_key(self, key: Key) -> OldKey:
        footprint = self._known.footprint(key.fixture)
        files = footprint.declaration.own_files
        sources = filter(self._is_there, footprint.python_sources.difference(files))
        return OldKey(self._baselines[key], files, frozenset(sources))

    def _new_keys(
        self, added: Collection[Key], edited: Collection[Key], dropped: Collection[Dropped]
    ) -> dict[Key, NewKey]:
        """The `added` keys are also measured without the outputs that each old baseline lacks."""
        measured = {key: {self._jobs[key].dropped: self._measured(key)} for key in (*added, *edited)}
        questions = {
            (key, lacks): Question(self._subject(replace(self._jobs[key], dropped=lacks)), is_judged=False)
            for key in added
            for lacks in dropped
            if lacks not in measured[key]
        }
        for (key, lacks), finding in self._inquiry.settle(questions, self._objects).items():
            if isinstance(finding.measurement, Measured):
                measured[key][lacks] = finding.measurement
        return {
            key: NewKey(
                each,
                self._discovery.declared[key.fixture].declaration.own_files,
                frozenset(name for _, name in self._measured(key).files_read.dependencies)
                | self._discovery.declared[key.fixture].python_sources,
            )
            for key, each in measured.items()
        }

    def _run_old_fixtures(self, keys: Collection[Key]) -> None:
        old_fixtures = OldFixtures(self._inquiry, self._store, self._baselines, self._known.footprints)
        for key, (measured, result, is_proof) in old_fixtures.measure(keys).items():
            if result.verdict is Verdict.CHANGED or (result.verdict is Verdict.UNCHANGED and is_proof):
                self._on_new_code[key] = measured, result

    def _blame_tests(self, keys: Collection[Key]) -> None:
        tests = list(filter(self._is_unedited_test, keys))
        recorded = {self._renames[key] for key in tests if key in self._renames and self._is_recorded(key)}
        self._run_old_fixtures(recorded - self._on_new_code.keys())
        for key in tests:
            run = self._on_new_code.get(self._renames.get(key, key))
            if run and not run[1].differs:
                self._moved_by_test.add(key)

    def _is_recorded(self, key: Key) -> bool:
        ref = self._store.refs([key]).get(key)
        return ref is not None and ref.renamed_from == self._renames[key]

    def _rename_unmeasured(self) -> None:
        unmeasured = {key for key, each in self._measurements.items() if isinstance(each, Unmeasured)}
        earlier = {key: Key(ref.renamed_from) for key, ref in self._baselines.items() if ref.renamed_from}
        self._renames |= renamed_alike(
            unmeasured.difference(self._baselines, self._renames),
            self._gone.difference(self._renames.values()),
            earlier | self._renames,
        )

    def _is_unedited_test(self, key: Key) -> bool:
        """Whether nobody has chosen its outputs, either now or when its baseline was recorded."""
        now, baseline = self._measurements[key], self._baselines.get(self._renames.get(key, key))
        return bool(
            isinstance(now, Measured)
            and baseline
            and now.provenance.is_unedited_test
            and baseline.provenance.is_unedited_test
            and DOCTESTS
            not in key.split("/")  # Its file is the product's, so an edit to that excuses nothing.
        )

    def _differs_from_old_fixture(self, key: Key) -> bool:
        run, now = self._on_new_code.get(self._renames.get(key, key)), self._measurements[key]
        return run is not None and isinstance(now, Measured) and now.sha256 != run[0].sha256

    def _measured(self, key: Key) -> Measured:
        measurement = self._measurements[key]
        assert isinstance(measurement, Measured)
        return measurement

    def _is_readable(self, ref: Ref) -> bool:
        try:
            return all(map(self._store.object_from_anywhere, ref.objects))
        except Damage:
            return False
