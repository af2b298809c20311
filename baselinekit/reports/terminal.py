"""An outcome as lines for a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from baselinekit.model import unguarded
from baselinekit.model.results import MOST_GROUPS, Group, Outcome, Result
from baselinekit.model.shadows import Cause
from baselinekit.model.verdict import Verdict
from baselinekit.reports import text, witnesses
from baselinekit.wording import counted

WORST_TENSORS = 4
MOST_DETAILED_KEYS = 8
MOST_UNCHANGED_KEYS = 12
MOST_ROUTINE_KEYS = 20
_INDENT = "    "


class Detail(Enum):
    NO_TENSORS = auto()
    WORST_TENSORS = auto()
    ALL_TENSORS = auto()
    """All that moved, with every column, and the reason."""


def first_line(result: Result) -> str:
    return result_lines(result, Detail.NO_TENSORS)[0]


def result_lines(result: Result, detail: Detail) -> list[str]:
    first, *below = (result.detail if result.verdict is Verdict.ERROR else result.drift).split("\n")
    if result.recorded_as:
        first = f"as recorded: {result.reason}".partition("\n")[0] if result.reason else "as recorded"
    elif result.is_only_renamed:
        first, detail = result.detail.removeprefix(f"{text.RENAMED} "), Detail.NO_TENSORS
    elif result.verdict is Verdict.UNCHANGED and first and result.cause is not Cause.ROUNDING:
        first = f"within tolerance: {first}"
    if result.held:
        first, below = f"{first} (held: {result.held})".strip(), []
    elif detail is Detail.ALL_TENSORS and result.reason and result.verdict.moves_ref:
        below += f"reason: {result.reason}".split("\n")
    if detail is not Detail.NO_TENSORS and not result.held:
        below += [*_tensor_lines(result, detail), *text.findings(result)]
    return [f"{text.label(result):<10} {result.key}  {first}".rstrip(), *(_INDENT + line for line in below)]


def group_lines(group: Group, worst: Result, *, with_tensors: bool = False) -> list[str]:
    lines = [f"{text.label(worst):<10} {text.heading(group)}"]
    lines += [_INDENT + text.edits_line(group)] if group.edits else []
    first, *below = result_lines(worst, Detail.WORST_TENSORS if with_tensors else Detail.NO_TENSORS)
    if len(group.keys) > 1:
        lines.append(_INDENT + text.some_keys(group.keys))
    has_moved = bool(worst.comparison and worst.comparison.moved)
    has_example = has_moved or worst.renamed_from or group.verdict in (Verdict.CHANGED, Verdict.ERROR)
    if len(group.keys) == 1 or has_example:
        label = "" if len(group.keys) == 1 else "The worst: " if has_moved else "Such as: "
        lines += [_INDENT + label + first.split(maxsplit=1)[1], *below]
    return lines + [_INDENT + line for line in text.operation_lines(group.first_operation)]


def _tensor_lines(result: Result, detail: Detail) -> list[str]:
    moved = result.comparison.worst() if result.comparison and result.failed else []
    moved = [] if result.own_reason and detail is Detail.WORST_TENSORS else moved
    if not moved:
        return []
    if detail is Detail.ALL_TENSORS:
        return text.table(
            [text.DETAILED_HEADINGS, *(text.tensor_row(drift, detailed=True) for drift in moved)]
        )
    shown, hidden = moved[:WORST_TENSORS], moved[WORST_TENSORS:]
    lines = text.table([text.TENSOR_HEADINGS, *map(text.tensor_row, shown)])
    if hidden:
        failing = sum(not drift.passed for drift in hidden)
        lines.append(f"and {counted(len(hidden), 'more tensor')}, {failing} out of tolerance")
    return lines


def report(outcome: Outcome, *, detailed: bool = False) -> list[str]:
    lines = [outcome.headline] if outcome.headline else []
    notable = list(filter(text.is_notable, text.in_report_order(outcome.results)))
    if not detailed and sum(len(group.keys) for group in outcome.groups) > MOST_DETAILED_KEYS:
        lines += _grouped_lines(outcome)
        grouped = {key for group in outcome.groups for key in group.keys}
        notable = [result for result in notable if result.key not in grouped]
    lines += _notable_lines(notable, outcome, detailed=detailed)
    lines += _quiet_lines([result for result in outcome.results if not text.is_notable(result)])
    changed = [
        each
        for each in outcome.having(Verdict.CHANGED)
        if (each.environment_changes or not outcome.accepts_changes) and not each.own_reason
    ]
    lines += text.environment_lines(changed)
    if outcome.unguarded:
        lines.append(unguarded.describe(outcome.unguarded))
    for witness in outcome.witnesses:
        lines += [
            "",
            f"{witnesses.title(witness)}:",
            *(_INDENT + line for line in witnesses.facts(witness)),
            "",
        ]
        lines += [(2 * _INDENT + line).rstrip() for line in witnesses.script_lines(witness)]
    lines += [""] * bool(outcome.witnesses)
    lines += witnesses.closing_lines(outcome)
    if counts := text.counts(outcome):
        lines.append(f"{counts}.")
    return lines


def _grouped_lines(outcome: Outcome) -> Iterator[str]:
    by_key = {result.key: result for result in outcome.results}
    for group in outcome.groups[:MOST_GROUPS]:
        yield from group_lines(group, by_key[group.keys[0]])
    if rest := outcome.groups[MOST_GROUPS:]:
        keys = [key for group in rest for key in group.keys]
        yield f"and {counted(len(rest), 'more group')}: {text.some_keys(keys)}"


def _notable_lines(results: Sequence[Result], outcome: Outcome, *, detailed: bool) -> Iterator[str]:
    """A long run of keys that are only new, or only rounded otherwise, takes one line."""
    routine = defaultdict(list)
    for result in () if detailed else results:
        is_accepted = outcome.accepts_changes and result.verdict.moves_ref
        if (
            is_accepted or result.is_only_renamed or result.verdict in (Verdict.NEW, Verdict.UNCHANGED)
        ) and not (result.held or result.recorded_as):
            routine[text.label(result)].append(result)
    summed_up = {verdict: each for verdict, each in routine.items() if len(each) > MOST_ROUTINE_KEYS}
    hidden = {result.key for each in summed_up.values() for result in each}
    errors_shown = set()
    for position, result in enumerate(result for result in results if result.key not in hidden):
        if result.verdict is Verdict.ERROR and result.detail in errors_shown:
            yield first_line(result)
        elif detailed:
            yield from result_lines(result, Detail.ALL_TENSORS)
        elif position >= MOST_DETAILED_KEYS or (outcome.accepts_changes and not outcome.failed):
            yield from result_lines(result, Detail.NO_TENSORS)
        else:
            yield from result_lines(result, Detail.WORST_TENSORS)
        if result.verdict is Verdict.ERROR:
            errors_shown.add(result.detail)
    for verdict, each in summed_up.items():
        remark = "  other bits, within tolerance" if verdict == Verdict.UNCHANGED.value else ""
        headlines = {result.comparison.headline if result.comparison else "" for result in each}
        if all(result.cause is Cause.ROUNDING for result in each):
            remark = f"  {'; '.join(sorted(headlines))}"
        yield f"{verdict:<10} {text.some_keys([result.key for result in each])}{remark}"


def _quiet_lines(results: Sequence[Result]) -> Iterator[str]:
    unchanged = [result for result in results if result.verdict is Verdict.UNCHANGED]
    if len(unchanged) <= MOST_UNCHANGED_KEYS:
        yield from map(first_line, unchanged)
    unmeasured = [result for result in results if result.verdict is Verdict.UNMEASURED]
    # A suite has as many reasons for skipping as it has tests. Then only --json gives each.
    if len({result.detail for result in unmeasured}) > MOST_GROUPS:
        unmeasured = [result.in_public() for result in unmeasured]
    keys_by_why = defaultdict(list)
    for result in unmeasured:
        keys_by_why[result.detail].append(result.key)
    for why, keys in keys_by_why.items():
        yield f"unmeasured {text.some_keys(keys)}  {why}"


def problems_and_advice(outcome: Outcome) -> list[str]:
    """For standard error."""
    return [
        *(f"warning: {warning}" for warning in outcome.warnings),
        *(f"error: {problem.text}" for problem in outcome.problems),
        *outcome.advice,
    ]
