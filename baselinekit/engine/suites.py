"""Tests that get no baseline. A large suite has some, and they must not stop the rest."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from baselinekit.engine.discover import Known
from baselinekit.engine.plan import Plan
from baselinekit.engine.propose import Proposal
from baselinekit.errors import BaselineError
from baselinekit.model.accounts import NoBaseline
from baselinekit.model.failures import EXCEPTED, Failed, FailureKind, Unmeasured
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Answer, Measured, Measurement
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.results import Result
from baselinekit.model.verdict import Verdict
from baselinekit.pytest_settings import BadPytestArguments
from baselinekit.wording import first_few

LEFT_OUT = "it is left out, and `baselinekit record` tries again once you edit its file or name its key"


def refuse_bad_arguments(file: str, answer: Answer, pytest_args: Sequence[str]) -> None:
    """A test file that cannot be imported stops no command, but a mistake in the config does."""
    if isinstance(answer, Failed) and answer.exception == BadPytestArguments.__name__:
        said = answer.error.partition(": ")[2].partition("\n")[0]
        raise BaselineError(
            f"pytest refuses to collect {file} with pytest_args = {json.dumps(pytest_args)}: {said}. Mend "
            "pytest_args in the config. Each string is one word of the command line, and an option of the "
            "project's own must be added by a conftest.py above every test file."
        )


def keyless_tests(
    measurements: Mapping[Key, Measurement], waiting: Collection[Key], planned: Plan
) -> dict[Key, NoBaseline]:
    """Those that ran and turned out to have no key, each with the reason."""
    keyless = dict.fromkeys(waiting, NoBaseline.HAD_NONE_BEFORE)
    for key, why in measurements.items():
        if isinstance(why, Unmeasured) and (why.has_nothing_to_keep or why.is_due_to_the_change):
            keyless[key] = NoBaseline.NOTHING_TO_KEEP if why.has_nothing_to_keep else NoBaseline.SKIPPED
    # A test that has no key here is taken to have none elsewhere, until it is run there.
    reasons = {(key.fixture, key.variant): reason for key, reason in keyless.items()}
    for key in planned.selection.for_elsewhere.keys() - planned.with_baselines:
        if reason := reasons.get((key.fixture, key.variant)):
            keyless[key] = reason
    return keyless


def without_keyless_tests(planned: Plan, tried: Collection[Key], keyless: Collection[Key]) -> Plan:
    """Only running a test tells whether it has a key."""
    known, discovery, selection, baselines = (
        planned.known,
        planned.discovery,
        planned.selection,
        planned.with_baselines,
    )
    declared, gone = {}, set(discovery.gone)
    for name, footprint in discovery.declared.items():
        declaration = footprint.declaration
        if declaration.is_test:
            stored = set(known.footprint(name).declaration.keys)
            keys = tuple(
                key
                for key in declaration.keys
                if key not in keyless and (key in tried or key in stored or key in baselines)
            )
            footprint = footprint._replace(declaration=declaration._replace(keys=keys))
        if footprint.declaration.keys:
            declared[name] = footprint
        elif name in known.fixtures:
            gone.add(name)
    selection = replace(
        selection,
        jobs={key: job for key, job in selection.jobs.items() if key not in keyless},
        not_run={key: why for key, why in selection.not_run.items() if key not in keyless},
        removed=(*selection.removed, *sorted(key for key in keyless if key in baselines)),
        total=selection.total - len(keyless),
    )
    discovery = replace(discovery, declared=declared, gone=frozenset(gone))
    return replace(planned, discovery=discovery, selection=selection)


def outputs_of_keyless_tests(measurements: Mapping[Key, Measurement]) -> list[Problem]:
    """A test may have no key only because none of its outputs can be kept."""
    found = []
    for key, each in sorted(measurements.items()):
        if isinstance(each, Unmeasured):
            found += [Problem(ProblemKind.WEAK_FIXTURE, f"{key}: {warning}") for warning in each.warnings]
    return found


def leave_out(result: Result) -> Result:
    """For a test that has no baseline."""
    return replace(result, held=LEFT_OUT) if result.verdict is Verdict.ERROR else result


def _is_too_slow(result: Result, measurement: Measurement | None, hook_seconds: float) -> bool:
    """A mark comes and goes only well past the limit, so that machines of different speeds agree on it."""
    limit = hook_seconds if result.verdict is Verdict.NEW else 2 * hook_seconds
    return isinstance(measurement, Measured) and measurement.seconds > limit


def seeming_newly_slow(
    results: Iterable[Result], known: Known, measurements: Mapping[Key, Measurement], hook_seconds: float
) -> list[Key]:
    slow = [
        result.key for result in results if _is_too_slow(result, measurements.get(result.key), hook_seconds)
    ]
    return [key for key in slow if key not in known.footprint(key.fixture).slow]


def propose_marks(
    proposal: Proposal,
    tests: Collection[str],
    known: Known,
    measurements: Mapping[Key, Measurement],
    hook_seconds: float,
) -> Proposal:
    """Have the footprints of `tests` say which keys are left out, and which are too slow for a hook."""
    results = defaultdict(list)
    for result in proposal.results:
        results[result.key.fixture].append((result, measurements.get(result.key)))
    footprints, newly_slow = dict(proposal.footprints), list[Key]()
    for name, footprint in proposal.footprints.items():
        if footprint and name in tests:
            footprints[name] = marked = _marked(footprint, known.footprint(name), results[name], hook_seconds)
            newly_slow += sorted(marked.slow - known.footprint(name).slow)
    warning = (
        f"too slow for a hook, at over {hook_seconds:g} s (hook_seconds in the config), so only `record` and "
        f"`verify` run {first_few(newly_slow)}."
    )
    return replace(
        proposal, footprints=footprints, warnings=(*proposal.warnings, *([warning] if newly_slow else []))
    )


def _marked(
    footprint: Footprint,
    stored: Footprint,
    results: Iterable[tuple[Result, Measurement | None]],
    hook_seconds: float,
) -> Footprint:
    left_out, slow = dict(stored.left_out), set(stored.slow)
    for result, measurement in results:
        key = result.key
        is_skipped = isinstance(measurement, Unmeasured) and (
            measurement.is_skipped or measurement.why == EXCEPTED
        )
        if result.held == LEFT_OUT or (is_skipped and not result.sha256):
            left_out[key] = result.public_detail or FailureKind.OTHER.value
        elif isinstance(measurement, Measured):
            left_out.pop(key, None)
            if _is_too_slow(result, measurement, hook_seconds):
                slow.add(key)
            elif measurement.seconds < hook_seconds / 2:
                slow.discard(key)
    keys = footprint.declaration.keys
    return footprint._replace(
        left_out={key: why for key, why in left_out.items() if key in keys},
        slow=frozenset(slow.intersection(keys)),
    )
