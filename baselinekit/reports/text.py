"""Pieces that every report shares."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from baselinekit.model.comparison import Drift, number, transition
from baselinekit.model.results import MOST_GROUPS, ONLY_RENAMED, FirstDifference, Group, Outcome, Result
from baselinekit.model.shadows import Cause
from baselinekit.model.verdict import Verdict
from baselinekit.wording import counted, first_few

LETTERS_PER_KEY = 40
"""Longer keys make a report lay itself out otherwise."""
MOST_EDITS = 3
RENAMED = "renamed"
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
    if result.recorded_as or result.has_bits_of_head:
        return False
    return result.differs or bool(result.comparison and (result.comparison.moved or result.comparison.notes))


def in_report_order(results: Iterable[Result]) -> list[Result]:
    """Less the old keys of renames, which the new keys' lines name."""
    return sorted(
        (result for result in results if not result.renamed_to),
        key=lambda result: (
            not is_notable(result),
            result.is_only_renamed,
            list(Verdict).index(result.verdict),
        ),
    )


def label(result: Result) -> str:
    """Its verdict, as a reader would put it."""
    return RENAMED if result.is_only_renamed else (result.recorded_as or result.verdict).value


def some_keys(keys: Sequence[str], limit: int = 3) -> str:
    """Such as `a, b and 4 more`. Long keys share their folder, and fewer are named: `cpu/tests/{a, b} and 4 more`."""
    if len(first_few(keys, limit)) <= LETTERS_PER_KEY * limit or len(keys) == 1:
        return first_few(keys, limit)
    for count in range(min(limit, len(keys)), 1, -1):
        folder = posixpath.commonpath([posixpath.dirname(key) for key in keys[:count]])
        names = ", ".join(key.removeprefix(f"{folder}/") for key in keys[:count])
        if folder and len(folder) + len(names) <= LETTERS_PER_KEY * limit:
            return f"{folder}/{{{names}}}" + (f" and {len(keys) - count} more" if len(keys) > count else "")
    return first_few(keys, 1)


def result_row(result: Result) -> list[str]:
    reason = result.reason if result.verdict.moves_ref and result.reason != result.own_reason else None
    return [
        label(result),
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
        remarks.append(what_sketch_sees(drift.smallest_visible))
    if drift.passed:
        remarks.append("report only" if drift.report_only else "within tolerance")
    return ", ".join(remarks)


def what_sketch_sees(smallest_visible: float | None) -> str:
    """Where no error is allowed, the sketch's hash decides."""
    if not smallest_visible:
        return "sketch: sees any change"
    return f"sketch: would see one element off by {number(smallest_visible)}"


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
    return [f"For {some_keys(keys, 2)}, t{line[1:]}" for line, keys in keys_by_line.items()][:MOST_GROUPS]


def heading(group: Group) -> str:
    """Such as `40 keys: the logic changed, after edits to rms_norm in model.py`."""
    words = ", ".join(filter(None, [_CAUSES.get(group.cause, ""), group.origin]))
    return f"{counted(len(group.keys), 'key')}: {words}" if words else counted(len(group.keys), "key")


def title(group: Group) -> str:
    """Such as `Changed, 40 keys: the logic changed`."""
    if group.origin == ONLY_RENAMED:
        return f"Renamed, {heading(group)}"
    return f"{group.verdict.capitalize()}, {heading(group)}"


def edits_line(group: Group) -> str:
    """What the heading had no room for. It may be empty."""
    rest = group.edits[MOST_EDITS:]
    files = [*group.edits[:MOST_EDITS], *([f"and {counted(len(rest), 'more file')}"] if rest else [])]
    return f"Edited: {'; '.join(files)}" if files else ""


def operation_lines(operation: FirstDifference | None) -> list[str]:
    if operation is None:
        return []
    op = operation.op.removeprefix("aten.")
    doer = f"{operation.library}'s {op}" if operation.library else op
    if op.startswith("triton."):
        doer = f"the Triton kernel {op.removeprefix('triton.')}"
        doer += f", launched at {operation.launch}" if operation.launch else ""
    what = f"{doer}, in the backward pass" if operation.is_backward else doer
    where = "" if operation.rank is None else f" on rank {operation.rank}"
    lines = [f"It first differs{where} at {operation.file}:{operation.line} ({what}):"]
    return lines + [f"  {line}" for line in operation.diff or [f"  {operation.text}"]]


def counts(outcome: Outcome) -> str:
    """Such as `1 changed, 2 unchanged, 1 problem`."""
    results = [result for result in outcome.results if not (result.held or result.renamed_to)]
    labels = Counter(label(result) for result in results if not result.recorded_as)
    recorded = Counter(result.recorded_as for result in outcome.results if result.recorded_as)
    parts = [f"{count} {verdict} as recorded" for verdict, count in recorded.items()]
    for word in filter(labels.__contains__, (RENAMED, *map(str, Verdict))):
        parts.append(counted(labels[word], word) if word == Verdict.ERROR.value else f"{labels[word]} {word}")
    if held := sum(bool(result.held) for result in outcome.results):
        parts.append(f"{held} held")
    if outcome.witnesses:
        parts.insert(
            0, f"{len(outcome.witnesses)} {'witness' if len(outcome.witnesses) == 1 else 'witnesses'}"
        )
    if outcome.problems:
        parts.append(counted(len(outcome.problems), "problem"))
    return ", ".join(parts)
