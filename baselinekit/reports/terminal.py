"""An outcome as lines for a terminal."""

from collections.abc import Iterator, Sequence

from baselinekit.errors import count, some
from baselinekit.keys import Verdict
from baselinekit.reports import text
from baselinekit.results import Outcome, Result

WORST_TENSORS = 4
DETAILED_KEYS = 8
LISTED_QUIET_KEYS = 12


def result_lines(result: Result, *, tensors: int | None = WORST_TENSORS) -> list[str]:
    """`tensors` is how many to show. None shows all that moved, with every column."""
    first, *rest = (result.drift if result.verdict is not Verdict.ERROR else result.detail).split("\n")
    if result.verdict is Verdict.UNCHANGED and first:
        first = f"within tolerance: {first}"
    lines = [f"{result.verdict:<10} {result.key}  {first}".rstrip(), *(f"    {line}" for line in rest)]
    if result.reason and result.verdict.moves_ref and tensors is None:
        lines += [f"    {line}" for line in f"reason: {result.reason}".split("\n")]
    worst = result.comparison.worst() if result.comparison else []
    if worst and result.failed and tensors != 0:
        headings = text.DETAILED_HEADINGS if tensors is None else text.TENSOR_HEADINGS
        lines += text.table(
            [headings, *(text.tensor_row(d, detailed=tensors is None) for d in worst[:tensors])], "    "
        )
        if tensors and (hidden := worst[tensors:]):
            lines.append(
                f"    and {count(len(hidden), 'more tensor')}, {sum(not d.passed for d in hidden)} out of tolerance"
            )
    return lines + [f"    {line}" for line in (text.findings(result) if tensors != 0 else [])]


def report(outcome: Outcome, *, detailed: bool = False) -> list[str]:
    lines = [outcome.headline] if outcome.headline else []
    notable = sorted(
        filter(text.is_notable, outcome.results), key=lambda result: list(Verdict).index(result.verdict)
    )
    seen_errors: set[str] = set()
    for at, result in enumerate(notable):
        brief = (outcome.accepted and not outcome.failed) or at >= DETAILED_KEYS
        these = result_lines(result, tensors=None if detailed else 0 if brief else WORST_TENSORS)
        lines += these[:1] if result.detail in seen_errors else these
        seen_errors.update([result.detail] * (result.verdict is Verdict.ERROR))
    lines += _quiet([result for result in outcome.results if not text.is_notable(result)])
    changed = [r for r in outcome.having(Verdict.CHANGED) if r.environment_changes or not outcome.accepted]
    lines += dict.fromkeys(filter(None, map(text.environment_line, changed)))
    return [*lines, *([f"{summary}."] if (summary := text.closing(outcome)) else [])]


def _quiet(results: Sequence[Result]) -> Iterator[str]:
    unchanged = [result for result in results if result.verdict is Verdict.UNCHANGED]
    if len(unchanged) <= LISTED_QUIET_KEYS:
        yield from (result_lines(result)[0] for result in unchanged)
    reasons: dict[str, list[str]] = {}
    for result in results:
        if result.verdict is Verdict.UNMEASURED:
            reasons.setdefault(result.detail, []).append(result.key)
    yield from (f"unmeasured {some(keys)}  {reason}" for reason, keys in reasons.items())


def complaints(outcome: Outcome) -> list[str]:
    """For standard error."""
    warnings = (f"warning: {warning}" for warning in outcome.warnings)
    return [*warnings, *(f"error: {problem}" for problem in outcome.problems), *outcome.advice]
