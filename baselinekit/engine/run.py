"""Measuring the chosen keys and holding them against a store. Every command that gives verdicts comes through here."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from baselinekit.engine import agreement, awaiting_upgrade, problems, suites
from baselinekit.engine.edit_finder import EditFinder
from baselinekit.engine.fixture_edits import FixtureEdits
from baselinekit.engine.judge import Objects, held, without_outputs
from baselinekit.engine.measurer import Measurer
from baselinekit.engine.observe import Observation, PathFacts, observe, seen_only_by_filter, traced_footprints
from baselinekit.engine.old_code import OldCodeFinder
from baselinekit.engine.plan import Plan, plan
from baselinekit.engine.questions import Finding, Question, Subject
from baselinekit.engine.settle import Inquiry
from baselinekit.engine.trials import Need
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.accounts import NoBaseline
from baselinekit.model.choice import Choice
from baselinekit.model.dependencies import Dependency, Kind, looked_for_by_pytest
from baselinekit.model.failures import Unmeasured
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measurement
from baselinekit.model.problems import Problem
from baselinekit.model.refs import live
from baselinekit.model.results import Result
from baselinekit.model.verdict import Verdict
from baselinekit.store.view import Store


@dataclass(frozen=True, kw_only=True)
class Run:
    choice: Choice
    plan: Plan
    measurements: Mapping[Key, Measurement]
    results: tuple[Result, ...]
    observations: Mapping[str, Observation]
    problems: tuple[Problem, ...]
    """All that were found. `problems.conclude` says which of them stop which command."""
    keyless_tests: Mapping[Key, NoBaseline]
    """Those that ran and turned out to have no key. The fields above leave them out."""
    edits: FixtureEdits
    inquiry: Inquiry
    """For further questions about the same runs."""


def run(
    measurer: Measurer,
    choice: Choice,
    store: Store,
    parents: Sequence[Store] = (),
    *,
    for_bundle: bool = False,
    describe_sketches: bool = True,
) -> Run:
    """`for_bundle` makes each key that is not just as its ref says ready to be stored, since `record` might."""
    planned = plan(measurer, choice, store, parents)
    inquiry = Inquiry(measurer, OldCodeFinder(store.project), describes_sketches=describe_sketches)
    findings = _findings(inquiry, planned, choice, store, for_bundle=for_bundle)

    all_measurements = {key: finding.measurement for key, finding in findings.items()}
    waiting = awaiting_upgrade.waiting_tests(choice, all_measurements, planned, store.refs)
    keyless_tests = suites.keyless_tests(all_measurements, waiting, planned)
    planned = suites.without_keyless_tests(planned, all_measurements, keyless_tests)
    findings = {key: finding for key, finding in findings.items() if key not in keyless_tests}

    known_failures = planned.discovery.known_failures
    under_own_names = _results(findings, planned, store)
    finder = EditFinder(inquiry, choice, store, parents, planned, for_bundle=for_bundle)
    edits, planned, findings = finder.find(findings, under_own_names)
    skips = {
        key: why
        for key, why in all_measurements.items()
        if isinstance(why, Unmeasured) and why.is_due_to_the_change
    }
    edits = replace(edits, skipped=skips)
    results = tuple(map(edits.explained, _results(findings, planned, store)))

    measurements = {key: finding.measurement for key, finding in findings.items()}
    traced = traced_footprints(planned.discovery, measurements)
    paths = _look_up_paths(measurer, store, traced.values(), map(planned.known.footprint, traced))
    paths = replace(paths, only_by_filter=seen_only_by_filter(planned.discovery, measurements))
    observations = observe(traced, planned.known.footprints, paths)
    found = [
        *planned.problems,
        *problems.weaknesses(measurements),
        *suites.outputs_of_keyless_tests(all_measurements),
        *awaiting_upgrade.advice(waiting, results),
        *problems.dropped_outputs(measurements, store.refs(measurements)),
        *problems.passing_again(under_own_names, known_failures),
        *_disagreements(planned, measurements, store, measurer),
        *problems.untracked_paths(observations),
        *problems.gaps(observations, store.footprints, under_own_names, planned.with_baselines),
    ]
    if not planned.discovery.errors_of_new_files:
        found += problems.nothing_measured(choice, under_own_names, measurer.why_absent)
    return Run(
        choice=choice,
        plan=planned,
        measurements=measurements,
        results=results,
        observations=observations,
        problems=tuple(found),
        keyless_tests=keyless_tests,
        edits=edits,
        inquiry=inquiry,
    )


def _findings(
    inquiry: Inquiry, planned: Plan, choice: Choice, store: Store, *, for_bundle: bool
) -> dict[Key, Finding]:
    """One for each selected key that a fixture declares."""
    measurer, selection = inquiry.measurer, planned.selection
    refs = store.refs(selection.keys)
    must_agree = {key for keys in agreement.groups_of(planned.discovery) for key in keys}
    questions = {}
    for key, job in {**selection.jobs, **selection.for_elsewhere}.items():
        why_not = selection.not_run.get(key)
        questions[key] = Question(
            Subject(measurer.side, job),
            refs.get(key),
            need=Need.CONFIRMED_SHADOW if key in must_agree and not live(refs.get(key)) else Need.BITS,
            stores_if_moved=for_bundle,
            not_here=why_not if isinstance(why_not, Unmeasured) else None,
            checks_logic=choice.checks_logic,
            is_of_a_commit=choice.in_hook,
        )
    store.expect_objects(str(refs[key].sha256) for key in selection.jobs if live(refs.get(key)))
    findings = inquiry.settle(questions, Objects(store.object, measurer.read_object))
    for key, why in selection.not_run.items():
        if key not in findings:
            findings[key] = Finding(why, without_outputs(key, why, refs[key].sha256 if key in refs else None))
    for key in refs.damaged.keys() & findings.keys():
        measurement = findings[key].measurement
        ran_now = not isinstance(measurement, Unmeasured) and measurement.ran_now
        findings[key] = Finding(
            measurement, Result(key, Verdict.ERROR, ran_now, detail=str(refs.damaged[key]))
        )
    return findings


def _results(findings: Mapping[Key, Finding], planned: Plan, store: Store) -> list[Result]:
    """With the removed keys, in the order of all keys."""
    results = {key: finding.result for key, finding in findings.items() if finding.result}
    for key, ref in store.refs(planned.selection.removed).items():
        if ref.sha256:
            results.setdefault(key, Result(key, Verdict.REMOVED, sha256=ref.sha256))
    known_failures = planned.discovery.known_failures
    return [held(results[key], known_failures) for key in sorted(results)]


def _disagreements(
    planned: Plan, measurements: Mapping[Key, Measurement], store: Store, measurer: Measurer
) -> Iterator[Problem]:
    for keys in agreement.groups_of(planned.discovery):
        objects = Objects(store.object, measurer.read_object)
        yield from agreement.disagreements(keys, measurements, store.refs(keys), objects)


def store_problems(store: Store) -> list[Problem]:
    """All that is wrong with a whole store, found without measuring anything."""
    refs, footprints = store.refs(), store.footprints
    return problems.once_each(
        [
            *problems.unreadable(refs.damaged, footprints.damaged),
            *problems.unsound_refs(refs, {*footprints, *footprints.damaged}),
            *problems.damaged_objects(refs, store.object),
        ]
    )


def _look_up_paths(
    measurer: Measurer, store: Store, traced: Iterable[Footprint], stored: Iterable[Footprint]
) -> PathFacts:
    git, root = store.project.git, measurer.checkout.root
    read = {each for footprint in traced for each in footprint.dependencies if each.kind is not Kind.GLOB}
    folders = [name for kind, name in read if kind is Kind.PYTEST]
    read |= {Dependency(Kind.PROBE, path) for folder in folders for path in looked_for_by_pytest(folder)}
    paths = PathFacts(tracked=git.entries(INDEX if measurer.side.tree == WORKTREE else measurer.side.tree))
    not_tracked = {name for _, name in read if name != "." and not paths.tracked_as(name)}
    # git refuses the whole question if one path leads through a link.
    askable = (name for name in not_tracked if (git.root / name).parent.resolve() == (git.root / name).parent)
    stored_names = {name for footprint in stored for _, name in footprint.dependencies}
    return replace(
        paths,
        ignored=git.ignored_among(askable),
        untracked=git.untracked() if any(kind is Kind.FOLDER for kind, _ in read) else (),
        missing={name for name in stored_names if not os.path.lexists(root / name)},
        probed_files={name for kind, name in read if kind is Kind.PROBE and (root / name).is_file()},
    )
