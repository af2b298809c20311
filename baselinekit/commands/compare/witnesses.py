"""Finding the witnesses of a change: from the tests' calls to shrunk variations, one for each cause."""

import pickle
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from baselinekit.commands.compare.existing import Existing
from baselinekit.commands.compare.sides import Sides
from baselinekit.commands.compare.trying import Trying
from baselinekit.engine.from_processes import ProcessMeasurer
from baselinekit.explain.locating import Locator
from baselinekit.files import sha256, write_output
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Instrument, Measured
from baselinekit.model.programs import RecordedCall
from baselinekit.model.witnesses import Witness, WitnessKind
from baselinekit.vary import scripts, search, shrinking
from baselinekit.vary.change import Change, Line
from baselinekit.vary.search import Finding, Search
from baselinekit.wording import first_few

MOST_TESTS = 60
"""Whose calls are written down."""
MOST_WITNESSES = 10
_SHARE_FOR_SEARCHING = 0.7


@dataclass(frozen=True, kw_only=True)
class Varied:
    witnesses: tuple[Witness, ...] = ()
    findings: tuple[Finding, ...] = ()
    """That of each witness."""
    reached: frozenset[Line] = frozenset()
    summary: str = ""
    notes: tuple[str, ...] = ()


def vary(
    measurer: ProcessMeasurer,
    sides: Sides,
    existing: Existing,
    locator: Locator,
    scratch: Path,
    *,
    seconds: float,
    seed: int,
) -> Varied:
    calls = list(_calls_of_tests(measurer, existing, sides.change))
    starts = search.starting_points(calls, sides.change)
    if not starts:
        return Varied(
            summary="No call into the changed files could be written down without its test, so none was varied."
        )
    import_path = list(dict.fromkeys(folder for _, call in calls for folder in call.import_path))
    packages = sorted(
        {module.partition(".")[0] for start in starts for module in scripts.modules_of(start.original)}
    )
    trying, began = Trying(measurer, sides, scratch, import_path, packages), time.monotonic()
    found = Search(sides.change, seed)
    found.run(starts, trying, lambda: time.monotonic() - began < _SHARE_FOR_SEARCHING * seconds)
    searched = time.monotonic() - began
    findings = shrinking.shrunk(
        found.best_findings(MOST_WITNESSES), trying, lambda: time.monotonic() - began < seconds
    )
    # Each once more in a process of its own, where no other variation can have left anything.
    findings = [finding for finding in findings if _shows_alone(finding, trying)]
    returning = [
        finding.variation for finding in findings if finding.difference.kind is not WitnessKind.RAISES
    ]
    lines = trying.lines_where_they_part(returning, locator)

    by_cause: dict[object, tuple[Witness, Finding]] = {}
    for finding in sorted(findings, key=lambda each: list(WitnessKind).index(each.difference.kind)):
        witness, difference = _witness_of(finding, lines.get(finding.variation)), finding.difference
        kind = WitnessKind.VALUE if witness.kind is WitnessKind.GRADIENT else witness.kind
        by_cause.setdefault(
            (kind, difference.mark, witness.line or search.callee_of(finding.variation.program)),
            (witness, finding),
        )
    missed = [f"{file}:{line}" for file, line in sorted(sides.change.statements_missed_by(found.reached))]
    ending = "" if found.is_complete else " The time ran out before the rest, for which --seconds gives more."
    return Varied(
        witnesses=tuple(witness for witness, _ in by_cause.values()),
        findings=tuple(finding for _, finding in by_cause.values()),
        reached=frozenset(found.reached),
        summary=f"Compared {found.valid:,} variations that the old code accepts, of {found.tried:,} tried in "
        f"{searched:.0f} s.{ending}",
        notes=(
            *trying.notes,
            *[f"no variation ran these changed lines: {first_few(missed, 10)}."] * bool(missed),
        ),
    )


def _calls_of_tests(
    measurer: ProcessMeasurer, existing: Existing, change: Change
) -> Iterator[tuple[str, RecordedCall]]:
    """Also of those that only run other functions of a changed file, since an option may lead on from there."""
    counts, ranked = Counter[str](), []
    for key, measured in sorted(existing.old.items()):
        functions = measured.own_functions if measured.is_test else measured.files_read.functions
        ran = [(file, line) for file in change.files for line in functions.get(file, ())]
        if (
            (ran or (key in existing.new and not measured.files_read.functions))
            and key.platform == "cpu"
            and not existing.jobs[key].ranks
        ):
            counts[key.fixture] += 1
            ranked.append((not change.alters_a_function_among(ran), counts[key.fixture], key))
    keys = [key for *_, key in sorted(ranked)[:MOST_TESTS]]
    jobs = {
        key: replace(existing.jobs[key].following(existing.old[key]), instruments=(Instrument.CALLS,))
        for key in keys
    }
    answers = measurer.measure(measurer.side, list(jobs.values()))
    for key, job in jobs.items():
        if isinstance(answers[job], Measured):
            yield from ((key, call) for call in pickle.loads(measurer.read_object(answers[job].sha256)))


def _shows_alone(finding: Finding, trying: Trying) -> bool:
    tried = trying([finding.variation], lambda _, difference: difference.kind is finding.difference.kind)
    return bool(tried and tried[0].differences)


def _witness_of(finding: Finding, line: str | None) -> Witness:
    variation, difference = finding
    place = re.search(r"\S+:\d+", difference.mark) if difference.kind is WitnessKind.RAISES else None
    return Witness(
        key=variation.key,
        call=scripts.call_of(variation.program),
        variation=variation.words,
        kind=difference.kind,
        before=difference.before,
        after=difference.after + (" (only the signs differ)" if difference.mark == "only signs" else ""),
        line=place[0] if place else line,
        script=scripts.script(variation.program, difference.expression)
        if scripts.can_be_written(variation.program)
        else None,
    )


def keep_as_tests(varied: Varied, old: Mapping[Key, Measured], folder: Path) -> Iterator[str]:
    """Yields what to tell the user. The old side passes each, and `record` then keeps what it gives."""
    for witness, (variation, difference) in zip(varied.witnesses, varied.findings, strict=True):
        if witness.script is None or old[Key(witness.key)].has_read_private:
            yield f"Not kept, as its inputs are too large or may be private: the witness from {witness.key}."
            continue
        name = re.sub(
            r"\W", "_", f"{search.callee_of(variation.program).rpartition('.')[2]}_{witness.kind.value}"
        ).lower()
        description = f"With {witness.variation}, {witness.before}."
        path = folder / f"test_{name}_{sha256(witness.script)[:6]}.py"
        write_output(
            path,
            scripts.as_test(
                variation.program, name, description, _assertions(difference.kind, difference.expression)
            ).encode(),
        )
        yield f"Wrote {path}"


def _assertions(kind: WitnessKind, expression: str) -> Sequence[str]:
    """For what a baseline does not keep."""
    if kind is WitnessKind.NOT_FINITE:
        return [f"torch.as_tensor({expression}).isfinite().all()"]
    return [f"not ({expression})"] if kind is WitnessKind.ALIASING else []
