"""Joining the stages. `check`, `record`, `verify`, bundles, `bench` and pytest all come through here."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from baselinekit.errors import Damage
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.accounts import NoBaseline
from baselinekit.model.choice import Choice
from baselinekit.model.dependencies import Dependency, Kind, looked_for_by_pytest
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Declaration, Footprint
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, Measurement
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.refs import Origin, Ref, live
from baselinekit.model.results import Result
from baselinekit.model.verdict import Verdict
from baselinekit.pipeline import agreement, logic, problems, propose, suites, upgrading
from baselinekit.pipeline.decide import Action, KeyRefs, decide, decide_removed, held_back
from baselinekit.pipeline.discover import Discovery, Known, discover
from baselinekit.pipeline.edit_finder import EditFinder
from baselinekit.pipeline.fixture_edits import NO_EDITS, FixtureEdits
from baselinekit.pipeline.judge import Objects, held, judge
from baselinekit.pipeline.lost_evidence import has_lost_shadow, has_other_ties
from baselinekit.pipeline.measure import Measurer, measure, outputs_dropped_between, repeat
from baselinekit.pipeline.observe import Observation, PathFacts, observe, traced_footprints
from baselinekit.pipeline.old_code import OldCode
from baselinekit.pipeline.propose import Proposal, RecordOptions
from baselinekit.pipeline.select import Selection, select, why_not_in_hook
from baselinekit.pipeline.shadows import Occasion, Shadower, unlike_siblings
from baselinekit.review.changes import ref_changes
from baselinekit.store.view import Store


@dataclass(frozen=True)
class Plan:
    """What is known before any key runs."""

    known: Known
    discovery: Discovery
    selection: Selection
    with_baselines: frozenset[Key]
    """Of the discovered fixtures, here or in a parent."""
    problems: tuple[Problem, ...]


@dataclass(frozen=True)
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
    edits: FixtureEdits = NO_EDITS


def plan(measurer: Measurer, choice: Choice, store: Store, parents: Sequence[Store] = ()) -> Plan:
    """The stores of the next commit's `parents` know of keys that `store` may have lost."""
    config = measurer.checkout.config
    for platform in choice.platforms:
        config.platform(platform)  # Refuses one that the config lacks.

    def why_not_run(key: Key, declaration: Declaration) -> str:
        if choice.in_hook and (why := why_not_in_hook(declaration, config)):
            return why
        return measurer.why_not_here(key, declaration)

    stores = [store, *parents]
    footprints = {name: footprint for each in reversed(stores) for name, footprint in each.footprints.items()}
    known = Known(footprints, frozenset(footprints).union(*(each.keys_by_fixture for each in stores)))
    discovery = discover(
        choice,
        known,
        measurer.fixture_files,
        measurer.import_files,
        why_not_run,
        measurer.checkout.is_test_file,
    )
    baselines = {
        key: ref for each in reversed(stores) for key, ref in each.baselines_of(discovery.fixtures).items()
    }
    selection = select(choice, known, discovery, baselines, why_not_run)
    errors_of_keys = {each.error for each in selection.not_run.values() if isinstance(each, Failed)}
    found = (
        *problems.broken_files(discovery, errors_of_keys),
        *problems.private_ids(discovery),
        *problems.leftover_footprints(discovery, store.footprints, baselines),
    )
    return Plan(known, discovery, selection, frozenset(baselines), found)


def run(
    measurer: Measurer,
    choice: Choice,
    store: Store,
    parents: Sequence[Store] = (),
    *,
    repeat_differing: bool = False,
    describe_sketches: bool = True,
) -> Run:
    """Measure the chosen keys, and hold them against `store`.

    With `repeat_differing`, each key whose bits or tolerance are not its ref's is run a second time, since
    `record` might store it.
    """
    planned = plan(measurer, choice, store, parents)
    measurements: Mapping[Key, Measurement] = measure(planned.selection, measurer)
    refs = store.refs(planned.selection.keys)
    old_code = OldCode(store.project, measurer, planned.selection.jobs)
    measurements = old_code.with_skips_explained(measurements, planned.with_baselines)
    skipped = {
        key: each
        for key, each in measurements.items()
        if isinstance(each, Unmeasured) and each.is_due_to_the_change
    }
    waiting = upgrading.waiting_tests(
        choice, measurements, planned.with_baselines, planned.selection.removed, store.refs
    )
    keyless_tests = suites.keyless_tests(measurements) | waiting
    keyless_tests |= suites.on_absent_platforms(
        keyless_tests, planned.selection.for_elsewhere, planned.with_baselines
    )
    of_keyless_tests = suites.outputs_of_keyless_tests(measurements)
    discovery, selection, measurements = suites.without_keyless_tests(
        planned.known,
        planned.discovery,
        planned.selection,
        measurements,
        planned.with_baselines,
        keyless_tests,
    )
    planned = replace(planned, discovery=discovery, selection=selection)
    shadower = Shadower(selection, measurer)
    to_store = []
    if repeat_differing:
        differing = _differing_from_refs(measurements, refs)
        measurements = repeat(differing, selection, measurements, measurer)
        to_store = [*differing, *(key for key, ref in refs.items() if ref.lacks_evidence)]
    agreeing = agreement.groups_of(discovery, measurements)
    must_agree = [key for keys in agreeing for key in keys]
    measurements = shadower.add(measurements, refs, Occasion(to_store=to_store, must_agree=must_agree))
    objects = Objects(store.object, measurer.read_object)
    store.expect_objects(str(refs[key].sha256) for key in measurements if live(refs.get(key)))

    def judged(measurements: Mapping[Key, Measurement]) -> tuple[Result, ...]:
        removed = selection.removed
        return judge(measurements, removed, refs, refs.damaged, objects, describe_sketches=describe_sketches)

    results = judged(measurements)
    if doubtful := [result.key for result in results if result.fails_by_shadow_alone]:
        measurements = shadower.add(measurements, refs, Occasion(failed_by_shadow_alone=doubtful))
        results = judged(measurements)
    if doubtful := [result.key for result in results if result.may_be_the_machines_fault]:
        measurements = old_code.with_answers(doubtful, measurements, refs)
        results = judged(measurements)
    known_failures = discovery.known_failures
    results = tuple(held(result, known_failures) for result in results)
    traced = traced_footprints(planned.discovery, measurements)
    paths = _look_up_paths(measurer, store, traced.values(), map(planned.known.footprint, traced))
    observations = observe(traced, planned.known.footprints, paths)
    found = [
        *planned.problems,
        *problems.weaknesses(measurements),
        *of_keyless_tests,
        *upgrading.advice(waiting),
        *problems.dropped_outputs(measurements, refs),
        *problems.passing_again(results, known_failures),
        *(
            each
            for keys in agreeing
            for each in agreement.disagreements(keys, measurements, store.refs(keys), objects)
        ),
        *problems.untracked_paths(observations),
        *problems.gaps(observations, store.footprints, results, planned.with_baselines),
    ]
    done = Run(
        choice,
        planned,
        measurements,
        results,
        observations,
        tuple(found),
        keyless_tests,
        FixtureEdits(skipped=skipped),
    )
    done = _with_fixture_edits(done, measurer, store, parents, to_be_stored=repeat_differing)
    if choice.checks_logic:
        checked = logic.with_logic_checked(done.results, selection, measurements, refs, measurer, objects)
        done = replace(done, results=tuple(held(result, known_failures) for result in checked))
        results += tuple(result for result in checked if result.is_judged_on_cpu)
    if not planned.discovery.errors_of_new_files:
        done = replace(
            done, problems=(*found, *problems.nothing_measured(choice, results, measurer.why_absent))
        )
    return done


def _with_fixture_edits(
    done: Run, measurer: Measurer, store: Store, parents: Sequence[Store], *, to_be_stored: bool
) -> Run:
    """With each renamed key held against its old baseline, and each key marked that only its test has moved."""
    planned = done.plan
    finder = EditFinder(
        measurer, done.choice, store, parents, planned.known, planned.discovery, planned.selection
    )
    edits, selection, measurements = finder.find(done.measurements, done.results)
    edits = replace(edits, skipped=done.edits.skipped)
    old_refs = {new: edits.baselines[old] for new, old in edits.renames.items() if new not in edits.recorded}
    if to_be_stored:
        measurements = repeat(old_refs, selection, measurements, measurer)
    occasion = Occasion(to_store=old_refs if to_be_stored else ())
    measurements = Shadower(selection, measurer).add(measurements, old_refs, occasion)
    objects = Objects(store.object_from_anywhere, measurer.read_object)
    results = {result.key: result for result in done.results}
    for result in judge({key: measurements[key] for key in old_refs}, (), old_refs, {}, objects):
        results[result.key] = edits.as_renamed(result)
    for result in judge({}, selection.removed, store.refs(selection.removed), {}, objects):
        results.setdefault(result.key, result)
    return replace(
        done,
        plan=replace(planned, selection=selection),
        measurements=measurements,
        results=tuple(edits.explained(result) for _, result in sorted(results.items())),
        edits=edits,
    )


def proposal_for(
    done: Run, options: RecordOptions, measurer: Measurer, store: Store, parents: Sequence[Store]
) -> Proposal:
    """What `record` would write into `store`, the working tree's, on top of the commit's `parents`."""
    selection = done.plan.selection
    refs = _refs_of(selection.keys, store, parents)
    objects = Objects(store.object_from_anywhere, measurer.read_object)
    edits = done.edits
    decisions = {key: decide_removed(key, refs[key], edits) for key in selection.removed}
    shadower, measurements = Shadower(selection, measurer), done.measurements
    with_shadows = {key: ref for key, each in refs.items() for ref in each.baselines if ref.shadow}
    with_shadows |= {
        new: edits.baselines[old] for new, old in edits.renames.items() if edits.baselines[old].shadow
    }
    recording = Occasion(
        is_recording=True,
        has_touched_keys=done.choice.touched is not None,
        already_recorded=[key for key in refs if refs[key].pending],
        with_lost_shadow={key for key, ref in with_shadows.items() if _lacks_object_of_shadow(ref, store)},
    )
    measurements = shadower.add(measurements, with_shadows, recording)
    doubtful = [
        key
        for key, ref in with_shadows.items()
        if isinstance(each := measurements.get(key), Measured)
        and (has_lost_shadow(ref, each) or has_other_ties(ref, each))
    ]
    measurements = OldCode(store.project, measurer, selection.jobs).with_answers(
        doubtful, measurements, with_shadows
    )
    known_failures = done.plan.discovery.known_failures
    disagreeing = {each.fixture for each in done.problems if each.kind is ProblemKind.DISAGREEMENT}
    for key, measurement in measurements.items():
        force = options.force and key not in known_failures
        decision = decide(key, measurement, refs[key], objects, edits, force=force)
        if key in known_failures or key.fixture in disagreeing:
            decision = held_back(decision, known_failures.get(key, "its fixture's variants disagree"))
        decisions[key] = decision
    for key, reason in options.reviewed.items():
        if reason is None:
            decisions[key] = held_back(decisions[key], "it was skipped")
    options = propose.with_own_reasons(options, decisions)
    if refusal := propose.refusal_for_lack_of_reason(decisions, options):
        return refusal

    to_write = propose.keys_to_write(decisions)
    lacking = propose.keys_that_lack_evidence(decisions) if done.choice.touched is None else []
    hook_seconds = measurer.checkout.config.hook_seconds
    # One run may have been held up, so a slow key is to be timed twice.
    quick = [key for key in to_write if getattr(measurements.get(key), "seconds", 0) <= hook_seconds]
    measurements = repeat(to_write, selection, shadower.add_as_repeats(quick, measurements), measurer)
    of_repeating = outputs_dropped_between(done.measurements, measurements)
    measurements = shadower.add(measurements, with_shadows, Occasion(to_store=[*to_write, *lacking]))
    proposal = propose.propose_refs(decisions, measurements, options, measurer.read_object)
    proposal = _with_siblings_compared(
        propose.propose_shadows(proposal, lacking, measurements), measurer, store
    )
    without_shadow = [
        key for key in (*to_write, *lacking) if (ref := live(proposal.refs.get(key))) and not ref.shadow
    ]
    proposal = replace(
        proposal,
        warnings=(*proposal.warnings, *of_repeating, *propose.missing_shadows(without_shadow, measurements)),
    )
    discovery = done.plan.discovery
    tests = {name for name, each in discovery.declared.items() if each.declaration.is_test}
    untried = {
        key for key in done.measurements if key.fixture in tests and key not in done.plan.with_baselines
    }
    proposal = replace(
        proposal,
        results=tuple(suites.leave_out(each) if each.key in untried else each for each in proposal.results),
    )
    if options.reason:
        kept = [refs[key].pending for key, each in decisions.items() if each.action is Action.KEEP_PENDING]
        proposal = propose.correct_reasons(
            proposal,
            list(filter(None, kept)),
            options.reason,
            has_globs=bool(done.choice.patterns),
            wrote_new_refs=bool(to_write),
        )
    with_baselines = set(store.baselines_of(discovery.fixtures)) - proposal.refs.keys()
    with_baselines |= {key for key, ref in proposal.refs.items() if live(ref)}
    proposal = propose.propose_footprints(
        proposal, done.observations, discovery.gone, with_baselines, prune=options.prune
    )
    # One run may have been held up, as when its parent was importing for another.
    to_time_again = suites.seeming_newly_slow(proposal, done.plan.known, measurements, hook_seconds)
    measurements = repeat(to_time_again, selection, measurements, measurer)
    return suites.propose_marks(proposal, tests, done.plan.known, measurements, hook_seconds)


def _with_siblings_compared(proposal: Proposal, measurer: Measurer, store: Store) -> Proposal:
    def read(name: str) -> bytes:
        try:
            return measurer.read_object(name)
        except FileNotFoundError:
            return store.object_from_anywhere(name)

    new = [result.key for result in proposal.results if result.verdict is Verdict.NEW]
    refs = {**store.baselines_of({key.fixture for key in new}), **proposal.refs}
    return replace(proposal, warnings=(*proposal.warnings, *unlike_siblings(new, refs, read)))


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


def _lacks_object_of_shadow(ref: Ref, store: Store) -> bool:
    try:
        return ref.shadow is not None and not store.object_from_anywhere(ref.shadow.sha256)
    except Damage:
        return True


def _differing_from_refs(measurements: Mapping[Key, Measurement], refs: Mapping[Key, Ref]) -> list[Key]:
    differing = []
    for key, each in measurements.items():
        if isinstance(each, Measured) and not (
            key in refs and refs[key].expects(each.sha256, each.tolerance)
        ):
            differing.append(key)
    return differing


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


def _look_up_paths(
    measurer: Measurer, store: Store, traced: Iterable[Footprint], stored: Iterable[Footprint]
) -> PathFacts:
    git, root = store.project.git, measurer.checkout.root
    read = {each for footprint in traced for each in footprint.dependencies if each.kind is not Kind.GLOB}
    folders = [name for kind, name in read if kind is Kind.PYTEST]
    read |= {Dependency(Kind.PROBE, path) for folder in folders for path in looked_for_by_pytest(folder)}
    paths = PathFacts(tracked=git.entries(INDEX if measurer.tree == WORKTREE else measurer.tree))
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
