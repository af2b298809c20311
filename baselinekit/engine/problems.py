"""What counts as a problem, whom it stops, and what cures it."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from baselinekit.engine.discover import Discovery
from baselinekit.engine.observe import Observation
from baselinekit.errors import BaselineError, Damage
from baselinekit.model.choice import Choice
from baselinekit.model.dependencies import Dependency, Kind
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key, case_clashes, check_key
from baselinekit.model.measurements import Measured, Measurement
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.refs import Origin, Ref, RefChange
from baselinekit.model.results import MOST_GROUPS, Outcome, Result
from baselinekit.model.verdict import Verdict
from baselinekit.wording import first_few

MOST_WARNINGS = 10
_UPGRADE_TRACES_MORE = (
    "If only baselinekit has changed, it traces more than it did: run `baselinekit upgrade`."
)


class Purpose(Enum):
    COMMIT = auto()
    VERIFY = auto()
    """Also pytest's."""
    RECORD = auto()
    INSPECT = auto()
    """That of `list` and `bench`, which answer for no baseline."""


class _Effect(NamedTuple):
    stops: Collection[Purpose]
    warns: Collection[Purpose] = ()
    """Any other purpose takes no notice."""


_ALL = tuple(Purpose)
_EFFECTS = {
    ProblemKind.BROKEN_FILE: _Effect(stops=_ALL),
    ProblemKind.DAMAGE: _Effect(stops=_ALL),
    ProblemKind.MISSING_REASON: _Effect(stops=_ALL),
    ProblemKind.UNTRUE_BLOCK: _Effect(stops=_ALL),
    ProblemKind.NOTHING_MEASURED: _Effect(stops=[Purpose.VERIFY]),
    # `record` mends these four. What a fixture probes can differ between machines, as when it tries an optional
    # import, so only the hook minds that, where the cure is at hand.
    ProblemKind.GAP: _Effect(stops=[Purpose.COMMIT, Purpose.VERIFY]),
    ProblemKind.GAP_IN_PROBES: _Effect(stops=[Purpose.COMMIT]),
    ProblemKind.GAP_FOR_FILTER: _Effect(stops=[Purpose.COMMIT], warns=[Purpose.VERIFY]),
    ProblemKind.LEFTOVER_FOOTPRINT: _Effect(stops=[Purpose.COMMIT], warns=[Purpose.VERIFY]),
    ProblemKind.BROKEN_TESTS: _Effect(stops=[], warns=_ALL),
    ProblemKind.DISAGREEMENT: _Effect(stops=_ALL),
    ProblemKind.PASSES_AGAIN: _Effect(stops=[], warns=_ALL),
    ProblemKind.NOT_UPGRADED: _Effect(stops=[], warns=[Purpose.COMMIT, Purpose.VERIFY, Purpose.RECORD]),
    ProblemKind.WEAK_FIXTURE: _Effect(stops=[], warns=[Purpose.RECORD]),
    ProblemKind.PRIVATE_TEXT: _Effect(stops=[], warns=[Purpose.RECORD]),
    # These two are about the next commit.
    ProblemKind.UNTRACKED_READ: _Effect(stops=[Purpose.COMMIT], warns=[Purpose.RECORD]),
    ProblemKind.UNTRACKED_IN_LISTING: _Effect(stops=[], warns=[Purpose.COMMIT]),
}
_CURED_BY_RECORD = {
    ProblemKind.GAP,
    ProblemKind.GAP_IN_PROBES,
    ProblemKind.GAP_FOR_FILTER,
    ProblemKind.LEFTOVER_FOOTPRINT,
    ProblemKind.DAMAGE,
    ProblemKind.MISSING_REASON,
}


def conclude(purpose: Purpose, results: Iterable[Result], problems: Iterable[Problem]) -> Outcome:
    stopping, warnings = [], []
    for problem in once_each(problems):
        if purpose in _EFFECTS[problem.kind].stops:
            stopping.append(problem)
        elif purpose in _EFFECTS[problem.kind].warns:
            warnings.append(problem.text)
    if len(warnings) > MOST_WARNINGS:
        warnings[MOST_WARNINGS:] = [f"and {len(warnings) - MOST_WARNINGS} more like these."]
    return Outcome(
        results=tuple(results),
        problems=tuple(stopping),
        warnings=tuple(warnings),
        accepts_changes=purpose is Purpose.RECORD,
    )


def once_each(problems: Iterable[Problem]) -> list[Problem]:
    """The first of those that have one cause stands for the rest, and names them."""
    by_cause: dict[tuple[ProblemKind, str], list[Problem]] = defaultdict(list)
    for problem in problems:
        by_cause[problem.kind, problem.cause or problem.text].append(problem)
    merged = []
    for first, *others in by_cause.values():
        subjects = dict.fromkeys(each.subject for each in others if each.subject != first.subject)
        text = (
            f"{first.text.removesuffix('.')}. The same goes for {first_few(subjects)}."
            if subjects
            else first.text
        )
        fixtures = (name for each in others for name in (each.fixture, *each.other_fixtures) if name)
        merged.append(replace(first, text=text, other_fixtures=(*first.other_fixtures, *fixtures)))
    return merged


def fixtures_to_record(outcome: Outcome) -> list[str]:
    """Those whose failures `record` cures."""
    fixtures = {
        result.key.fixture for result in outcome.results if result.verdict.moves_ref and result.failed
    }
    for problem in outcome.problems:
        if problem.kind in _CURED_BY_RECORD:
            fixtures.update(filter(None, (problem.fixture, *problem.other_fixtures)))
    return sorted(fixtures)


def advice_to_record(outcome: Outcome, arguments: str) -> str:
    """`arguments` make `record` measure what this command did."""
    command = f"baselinekit record {arguments}".strip()
    if outcome.lacks_reason or any(
        result.verdict.needs_reason and result.failed for result in outcome.results
    ):
        return f'If this is intended: {command} --reason "..."'
    return f"Run: {command}"


def advice_for_groups(outcome: Outcome, flags: str) -> list[str]:
    """One command for each cause, so that accepting one does not accept a bug with it. Empty if there is only one."""
    groups = [group for group in outcome.groups if group.verdict.moves_ref]
    if sum(group.verdict.needs_reason for group in groups) < 2:
        return []
    lines = []
    for group in groups[:MOST_GROUPS]:
        command = " ".join(filter(None, ["baselinekit record", shlex.join(group.patterns), flags]))
        if group.verdict.needs_reason:
            lines.append(f'If {group.name} is intended: {command} --reason "..."')
        else:
            lines.append(f"For the new keys: {command}")
    if len(groups) > MOST_GROUPS:
        lines.append("To go through all the groups, run `baselinekit record --interactive`.")
    in_groups = {key.fixture for group in groups for key in group.keys}
    if others := [fixture for fixture in fixtures_to_record(outcome) if fixture not in in_groups]:
        lines.append(f"Run: baselinekit record {shlex.join(others)} {flags}".strip())
    return lines


# Problems of the fixtures that ran


def broken_files(discovery: Discovery, errors_of_keys: Collection[str]) -> Iterator[Problem]:
    for failed in discovery.errors_of_new_files:
        if failed.error not in errors_of_keys:
            in_public = f"a fixture file cannot be imported: it {failed.in_public}."
            yield Problem(ProblemKind.BROKEN_FILE, failed.error, public_text=in_public)
    for failed in discovery.errors_of_new_test_files:
        if failed.error not in errors_of_keys:
            yield Problem(ProblemKind.BROKEN_TESTS, failed.error.partition("\n")[0])


def private_ids(discovery: Discovery) -> Iterator[Problem]:
    for fixture, footprint in discovery.declared.items():
        if footprint.declaration.has_private_ids:
            yield Problem(
                ProblemKind.PRIVATE_TEXT,
                f"some parameters of {fixture} get no baseline, because their ids may come from a variable or "
                "from a file that git does not track. Give them other names with parametrize's ids=.",
                subject=fixture,
                cause="private ids",
            )


def dropped_outputs(measurements: Mapping[Key, Measurement], refs: Mapping[Key, Ref]) -> Iterator[Problem]:
    """Said once, when a baseline first lacks them."""
    for key, each in sorted(measurements.items()):
        before = refs[key].provenance.dropped if key in refs else ()
        if isinstance(each, Measured) and (dropped := sorted({*each.provenance.dropped}.difference(before))):
            yield Problem.of_key(
                ProblemKind.PRIVATE_TEXT,
                f"{key}: dropped {first_few(dropped)}, whose text names the current commit.",
                key,
            )


def passing_again(results: Iterable[Result], known_failures: Mapping[Key, str]) -> Iterator[Problem]:
    for result in results:
        if result.key in known_failures and result.verdict is Verdict.UNCHANGED:
            text = f"{result.key} passes again, so its xfail ({known_failures[result.key]}) can go."
            yield Problem.of_key(ProblemKind.PASSES_AGAIN, text, result.key)


def weaknesses(measurements: Mapping[Key, Measurement]) -> Iterator[Problem]:
    measured = {key: each for key, each in sorted(measurements.items()) if isinstance(each, Measured)}
    # Where the report would cut some off, those that give the same advice are told as one.
    are_too_many = len({warning for each in measured.values() for warning in each.warnings}) > MOST_WARNINGS
    for key, each in measured.items():
        for warning in each.warnings:
            problem = Problem.of_key(ProblemKind.WEAK_FIXTURE, f"{key}: {warning}", key)
            yield replace(problem, cause=warning.rpartition(". ")[2]) if are_too_many else problem


def gaps(
    observations: Mapping[str, Observation],
    stored: Mapping[str, Footprint],
    results: Sequence[Result],
    with_baselines: Collection[Key] = (),
) -> Iterator[Problem]:
    """A fixture with a new or failing key needs `record` or mending anyway, so its gaps go unsaid."""
    fixtures = {result.key.fixture for result in results}
    fixtures -= {
        result.key.fixture
        for result in results
        if result.verdict in (Verdict.NEW, Verdict.ERROR) and result.failed
    }
    of_files: dict[tuple[str, ...], set[frozenset[Dependency]]] = defaultdict(set)
    for footprint in stored.values():
        of_files[footprint.declaration.files].add(footprint.dependencies)
    for fixture in sorted(fixtures & observations.keys()):
        observation = observations[fixture]
        declaration = observation.seen.declaration
        if declaration.is_test:  # One without a baseline has nothing to guard.
            declaration = declaration._replace(
                keys=tuple(key for key in declaration.keys if key in with_baselines)
            )
            observation = replace(observation, seen=observation.seen._replace(declaration=declaration))
        if not declaration.keys:
            continue
        if fixture not in stored:
            yield Problem(
                ProblemKind.GAP,
                f"{fixture} has no footprint.",
                fixture,
                subject=fixture,
                cause="no footprint",
            )
            continue
        footprint = stored[fixture]
        if declaration.is_test:  # What touches one test of a file touches them all.
            footprint = footprint._replace(
                dependencies=footprint.dependencies.union(*of_files[declaration.files])
            )
        if problem := _gap(observation, footprint):
            yield problem


def _gap(observation: Observation, stored: Footprint) -> Problem | None:
    fixture, new = stored.declaration.fixture, observation.seen.dependencies - stored.dependencies
    seen = observation.seen._replace(dependencies=new)
    untracked = {str(Dependency(Kind.FILE, file)) for file in observation.untracked_files}
    probes = {str(each) for each in seen.dependencies if each.kind in (Kind.PROBE, Kind.PYTEST)}
    globs = frozenset(each for each in stored.dependencies if each.kind is Kind.GLOB)  # Which are declared.
    missing = seen.lines() - untracked - stored._replace(dependencies=globs).lines()
    of_filter = {str(each) for each in seen.dependencies if each.name in observation.only_by_filter}
    lacks = f"lacks {first_few(sorted(missing))}."
    if missing & of_filter and missing <= probes | of_filter:
        lacks += " Only Linux shows what subprocesses and native code read, so `record` adds that there."
    elif not missing.isdisjoint(map(str, seen.dependencies)):
        lacks += f" {_UPGRADE_TRACES_MORE}"
    if missing - probes - of_filter:
        return _of_footprint(ProblemKind.GAP, fixture, lacks)
    # A key that is no longer declared shows as removed, and a move to another file as a missing line.
    options = stored.declaration._replace(keys=(), files=())
    if outdated := options.lines() - seen.lines():
        return _of_footprint(ProblemKind.GAP, fixture, f"still has {first_few(sorted(outdated))}.")
    kind = ProblemKind.GAP_FOR_FILTER if missing - probes else ProblemKind.GAP_IN_PROBES
    return _of_footprint(kind, fixture, lacks) if missing else None


def _of_footprint(kind: ProblemKind, fixture: str, fault: str) -> Problem:
    return Problem(kind, f"the footprint of {fixture} {fault}", fixture, subject=fixture, cause=fault)


def leftover_footprints(
    discovery: Discovery, stored: Collection[str], with_baselines: Iterable[Key]
) -> Iterator[Problem]:
    for fixture in sorted(discovery.gone - {key.fixture for key in with_baselines}):
        if fixture in stored:
            yield Problem(
                ProblemKind.LEFTOVER_FOOTPRINT,
                f"{fixture} is gone, and its footprint is not.",
                fixture,
                subject=fixture,
                cause="gone",
            )


def untracked_paths(observations: Mapping[str, Observation]) -> Iterator[Problem]:
    readers = {path: fixture for fixture, each in observations.items() for path in each.untracked_files}
    for path, fixture in readers.items():
        text = f"{fixture} reads {path}, which git neither tracks nor ignores."
        yield Problem(ProblemKind.UNTRACKED_READ, text, fixture, path)
    listers = defaultdict(list)
    for fixture, observation in observations.items():
        if paths := tuple(path for path in observation.untracked_in_listings if path not in readers):
            listers[paths].append(fixture)
    for paths, fixtures in listers.items():
        text = f"{first_few(fixtures)} lists a folder that holds {first_few(paths)}, which no other clone will have."
        yield Problem(ProblemKind.UNTRACKED_IN_LISTING, text)


def nothing_measured(
    choice: Choice, results: Sequence[Result], why_absent: Callable[[str], str]
) -> Iterator[Problem]:
    """`why_absent` says why a platform is certainly not here."""
    measured = {
        result.key.platform
        for result in results
        if result.verdict is not Verdict.UNMEASURED or result.judged_by
    }
    skipped = {
        result.key.platform: result.in_public().detail
        for result in results
        if result.verdict is Verdict.UNMEASURED
    }
    for platform in choice.platforms:
        why = skipped.get(platform) or why_absent(platform)
        if platform not in measured and (why or not choice.may_be_empty):
            text = f"no key of the platform {platform} was measured: {why or 'it has none'}."
            yield Problem(ProblemKind.NOTHING_MEASURED, text)
    # Whoever names keys expects them to run, unless a shard may have left only those of other machines.
    skipped_named_keys = skipped and choice.patterns and not choice.shard
    if not measured and not choice.platforms and (skipped_named_keys or not choice.may_be_empty):
        why = next(iter(skipped.values()), "there are none. Add a fixture and run `baselinekit record`")
        yield Problem(ProblemKind.NOTHING_MEASURED, f"no key was measured: {why}.")


# Problems of the store


def unreadable(refs: Mapping[Key, Damage], footprints: Mapping[str, Damage] = {}) -> Iterator[Problem]:
    for key, damage in refs.items():
        yield Problem(ProblemKind.DAMAGE, str(damage), key.fixture)
    for fixture, damage in footprints.items():
        yield Problem(ProblemKind.DAMAGE, str(damage), fixture)


def damaged_objects(refs: Mapping[Key, Ref], read_object: Callable[[str], bytes]) -> Iterator[Problem]:
    sound = set()
    for key, ref in refs.items():
        for name in ref.objects:
            try:
                if name not in sound:
                    read_object(name)
                    sound.add(name)
            except Damage as damage:
                yield Problem.of_key(ProblemKind.DAMAGE, f"{key}: {damage}", key, key.fixture)


def unsound_refs(refs: Mapping[Key, Ref], with_footprints: Collection[str]) -> Iterator[Problem]:
    """Refs that read well, and that `record` would not have written."""
    for key, ref in refs.items():
        try:
            check_key(key)
        except BaselineError as error:
            yield Problem(ProblemKind.DAMAGE, str(error))
        if ref.verdict.needs_reason and not ref.has_reason:
            text = f'{key} is {ref.verdict} without a reason. Run `baselinekit record {key} --force --reason "..."`.'
            yield Problem.of_key(ProblemKind.DAMAGE, text, key)
        if ref.sha256 and key.fixture not in with_footprints:
            text = f"{key} has no footprint, so no commit would touch it. Run `baselinekit record {key}`."
            yield Problem.of_key(ProblemKind.DAMAGE, text, key, key.fixture)
    for key, other in case_clashes(key for key, ref in refs.items() if ref.sha256).items():
        yield Problem(
            ProblemKind.DAMAGE, f"{key} and {other} differ only by case. Rename one with `baselinekit mv`."
        )


def unexplained(changes: Iterable[RefChange]) -> Iterator[Problem]:
    for change in changes:
        if change.origin is not Origin.UNEXPLAINED:
            continue
        before, after = change.before, change.after
        if after is None:
            what = f"the ref of {change.key} was deleted"
        elif before and before.sha256 == after.sha256 and before.tolerance != after.tolerance:
            what = f"the tolerance of {change.key} was changed"
        else:
            what = f"{change.key} was {change.verdict}"
        yield Problem.of_key(
            ProblemKind.MISSING_REASON, f"{what} without a reason.", change.key, change.key.fixture
        )
