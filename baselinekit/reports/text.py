"""Pieces that every report shares."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from baselinekit.model.comparison import Drift, number, transition
from baselinekit.model.results import MOST_GROUPS, FirstDifference, Group, Outcome, Result
from baselinekit.model.shadows import Cause
from baselinekit.model.verdict import Verdict
from baselinekit.wording import counted, first_few

RESULT_HEADINGS = ("verdict", "key", "drift", "reason")
TENSOR_HEADINGS = ("tensor", "error", "allowed", "at", "")
DETAILED_HEADINGS = ("tensor", "error", "allowed", "relative", "ulps", "outside", "at", "finite", "")
_CAUSES: dict[Cause | None, str] = {
    Cause.LOGIC: "the logic changed",
    Cause.PRECISION: "same logic, other precision",
    Cause.ROUNDING: "same logic, but rounding beyond their stated tolerance",
}


def printable(text: str) -> str:
    """Spell out control characters, so that a key or reason cannot steer a terminal or break a document."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def is_notable(result: Result) -> bool:
    if result.recorded_as:
        return False
    return result.differs or bool(result.comparison and (result.comparison.moved or result.comparison.notes))


def in_report_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: (not is_notable(result), list(Verdict).index(result.verdict)))


def result_row(result: Result) -> list[str]:
    reason = result.reason if result.verdict.moves_ref else None
    return [
        result.verdict.value,
        result.key,
        result.drift,
        f"held: {result.held}" if result.held else reason or "",
    ]


def tensor_row(drift: Drift, *, detailed: bool = False) -> list[str]:
    error = bound = place = relative = ulps = outside = ""
    if drift.index is not None:
        error, bound, relative = number(drift.error), number(drift.bound), number(drift.relative_error)
        place = f"near {list(drift.index)}" if drift.sketch else str(list(drift.index))
        outside = f"{drift.share:.1%}"
        if drift.ulps:
            ulps = f"{drift.ulps:,.0f}" if drift.ulps >= 10 else f"{drift.ulps:.1f}"
    if not detailed:
        return [drift.name, error, bound, place, _remarks(drift)]
    return [
        drift.name,
        error,
        bound,
        relative,
        ulps,
        outside,
        place,
        "yes" if drift.finite else "no",
        _remarks(drift),
    ]


def _remarks(drift: Drift) -> str:
    remarks = []
    if drift.note:
        remarks.append(drift.note)
    elif drift.before is not None and drift.after is not None:
        remarks.append(transition(drift.before, drift.after))
    if drift.sketch:
        remarks.append(f"sketch: sees one element off by {number(drift.smallest_visible or 0)}")
    if drift.passed:
        remarks.append("report only" if drift.report_only else "within tolerance")
    return ", ".join(remarks)


def findings(result: Result) -> list[str]:
    """What a reviewer should know of a result besides its tensors."""
    comparison = result.comparison
    if comparison is None:
        return []
    lines = []
    if comparison.first_divergence:
        lines.append(f"First diverging layer: {comparison.first_divergence}")
    if comparison.hint:
        lines.append(comparison.hint)
    return [*lines, *comparison.notes]


def environment_line(result: Result) -> str:
    if result.environment_changes is None:
        return ""
    if not result.environment_changes:
        return "The environment is the recorded one."
    return f"The environment differs from the recorded one: {'; '.join(result.environment_changes)}"


def environment_lines(results: Sequence[Result]) -> list[str]:
    """Keys that were recorded in different places each get a line that names them."""
    keys_by_line = defaultdict(list)
    for result in results:
        if line := environment_line(result):
            keys_by_line[line].append(result.key)
    if len(keys_by_line) == 1:
        return list(keys_by_line)
    return [f"For {first_few(keys, 2)}, t{line[1:]}" for line, keys in keys_by_line.items()][:MOST_GROUPS]


def heading(group: Group) -> str:
    """Such as `40 keys: the logic changed, after edits to rms_norm in model.py`."""
    words = ", ".join(filter(None, [_CAUSES.get(group.cause, ""), group.origin]))
    return f"{counted(len(group.keys), 'key')}: {words}" if words else counted(len(group.keys), "key")


def operation_lines(operation: FirstDifference | None) -> list[str]:
    if operation is None:
        return []
    op = operation.op.removeprefix("aten.")
    doer = f"{operation.library}'s {op}" if operation.library else op
    what = f"{doer}, in the backward pass" if operation.is_backward else doer
    lines = [f"It first differs at {operation.file}:{operation.line} ({what}):"]
    return lines + [f"  {line}" for line in operation.diff or [f"  {operation.text}"]]


def counts(outcome: Outcome) -> str:
    """Such as `1 changed, 2 unchanged, 1 problem`."""
    verdicts = Counter(
        result.verdict for result in outcome.results if not (result.held or result.recorded_as)
    )
    recorded = Counter(result.recorded_as for result in outcome.results if result.recorded_as)
    parts = [f"{count} {verdict} as recorded" for verdict, count in recorded.items()]
    parts += [f"{verdicts[verdict]} {verdict}" for verdict in Verdict if verdict in verdicts]
    if held := sum(bool(result.held) for result in outcome.results):
        parts.append(f"{held} held")
    if outcome.problems:
        parts.append(counted(len(outcome.problems), "problem"))
    return ", ".join(parts)
