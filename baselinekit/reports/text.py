"""Pieces that every report shares."""

from collections import Counter
from collections.abc import Sequence

from baselinekit.compare.drift import Drift, number, transition
from baselinekit.errors import count
from baselinekit.keys import Verdict
from baselinekit.results import Outcome, Result

TENSOR_HEADINGS = ("tensor", "error", "allowed", "at", "")
DETAILED_HEADINGS = ("tensor", "error", "allowed", "relative", "ulps", "outside", "at", "finite", "")


def plain(text: str) -> str:
    """Spell out control characters, so that a key or reason cannot steer a terminal or break a document."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def tensor_row(drift: Drift, *, detailed: bool = False) -> list[str]:
    remarks = [drift.note] if drift.note else []
    if not drift.note and drift.before is not None and drift.after is not None:
        remarks.append(transition(drift.before, drift.after))
    if drift.sketch:
        remarks.append(f"sketch: sees one element off by {number(drift.smallest_visible or 0)}")
    if drift.passed:
        remarks.append("report only" if drift.report_only else "within tolerance")
    place = "" if drift.index is None else ("near " if drift.sketch else "") + str(list(drift.index))
    sized = drift.index is not None
    error, bound = (number(value) if sized else "" for value in (drift.error, drift.bound))
    if not detailed:
        return [drift.name, error, bound, place, ", ".join(remarks)]
    ulps = f"{drift.ulps:,.{0 if drift.ulps >= 10 else 1}f}" if drift.ulps else ""
    more = [number(drift.relative_error), ulps, f"{drift.share:.1%}"] if sized else [""] * 3
    return [drift.name, error, bound, *more, place, "yes" if drift.finite else "no", ", ".join(remarks)]


def findings(result: Result) -> list[str]:
    """What a reviewer should know of a result besides its tensors."""
    comparison, lines = result.comparison, []
    if comparison:
        lines += [f"First diverging layer: {comparison.first_divergence}"] * bool(comparison.first_divergence)
        lines += [*([comparison.hint] if comparison.hint else []), *comparison.notes]
    return lines


def environment_line(result: Result) -> str:
    if result.environment_changes is None:
        return ""
    changes = "; ".join(result.environment_changes)
    return (
        f"The environment differs from the recorded one: {changes}"
        if changes
        else "The environment is the recorded one."
    )


def closing(outcome: Outcome) -> str:
    verdicts = Counter(result.verdict for result in outcome.results)
    parts = [f"{verdicts[verdict]} {verdict}" for verdict in Verdict if verdict in verdicts]
    return ", ".join([*parts, *([count(len(outcome.problems), "problem")] if outcome.problems else [])])


def is_notable(result: Result) -> bool:
    return result.failed or bool(result.comparison and (result.comparison.worst() or result.comparison.notes))
