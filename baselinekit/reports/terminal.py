"""An outcome as lines for a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from baselinekit.model.results import Outcome, Result
from baselinekit.model.shadows import Cause
from baselinekit.model.verdict import Verdict
from baselinekit.reports import text
from baselinekit.wording import counted, first_few

WORST_TENSORS = 4
MOST_DETAILED_KEYS = 8
MOST_UNCHANGED_KEYS = 12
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
    if result.verdict is Verdict.UNCHANGED and first and result.cause is not Cause.ROUNDING:
        first = f"within tolerance: {first}"
    if detail is Detail.ALL_TENSORS and result.reason and result.verdict.moves_ref:
        below += f"reason: {result.reason}".split("\n")
    if detail is not Detail.NO_TENSORS:
        below += [*_tensor_lines(result, detail), *text.findings(result)]
    return [f"{result.verdict:<10} {result.key}  {first}".rstrip(), *(_INDENT + line for line in below)]


def _tensor_lines(result: Result, detail: Detail) -> list[str]:
    moved = result.comparison.worst() if result.comparison and result.failed else []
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
    errors_shown = set()
    for position, result in enumerate(filter(text.is_notable, text.in_report_order(outcome.results))):
        if result.verdict is Verdict.ERROR and result.detail in errors_shown:
            lines.append(first_line(result))
        elif detailed:
            lines += result_lines(result, Detail.ALL_TENSORS)
        elif position >= MOST_DETAILED_KEYS or (outcome.accepts_changes and not outcome.failed):
            lines += result_lines(result, Detail.NO_TENSORS)
        else:
            lines += result_lines(result, Detail.WORST_TENSORS)
        if result.verdict is Verdict.ERROR:
            errors_shown.add(result.detail)
    lines += _quiet_lines([result for result in outcome.results if not text.is_notable(result)])
    changed = [
        each
        for each in outcome.having(Verdict.CHANGED)
        if each.environment_changes or not outcome.accepts_changes
    ]
    lines += dict.fromkeys(filter(None, map(text.environment_line, changed)))
    if counts := text.counts(outcome):
        lines.append(f"{counts}.")
    return lines


def _quiet_lines(results: Sequence[Result]) -> Iterator[str]:
    unchanged = [result for result in results if result.verdict is Verdict.UNCHANGED]
    if len(unchanged) <= MOST_UNCHANGED_KEYS:
        yield from map(first_line, unchanged)
    keys_by_why = defaultdict(list)
    for result in results:
        if result.verdict is Verdict.UNMEASURED:
            keys_by_why[result.detail].append(result.key)
    for why, keys in keys_by_why.items():
        yield f"unmeasured {first_few(keys)}  {why}"


def problems_and_advice(outcome: Outcome) -> list[str]:
    """For standard error."""
    return [
        *(f"warning: {warning}" for warning in outcome.warnings),
        *(f"error: {problem.text}" for problem in outcome.problems),
        *outcome.advice,
    ]
