"""An outcome as Markdown, for a pull request."""

import re
from collections.abc import Sequence

from baselinekit.keys import Verdict
from baselinekit.reports import text
from baselinekit.results import Outcome

MOST_ROWS = 200
MOST_DETAILS = 20
WORST_TENSORS = 10


def escape(words: str) -> str:
    """Entities, which no Markdown construct, HTML tag, mention or table can be made of."""
    unsafe = r"[&<>\\`*\[\]|~!$@#]|(?<!\w)_|_(?!\w)|__|:(?=//)|(?<=www)\."
    escaped = re.sub(unsafe, lambda found: "".join(f"&#{ord(c)};" for c in found[0]), text.plain(words))
    return escaped.replace("\n", "<br>")


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    lines = ["| " + " | ".join(map(escape, row)) + " |" for row in (headings, *rows)]
    return [lines[0], "|" + "---|" * len(headings), *lines[1:], ""]


def report(outcome: Outcome) -> str:
    lines = [f"### Baselines: {text.closing(outcome) or 'nothing to report'}", ""]
    lines += [f"- **Problem:** {escape(problem)}" for problem in outcome.problems] + [""] * bool(
        outcome.problems
    )
    results = sorted(outcome.results, key=lambda r: (not text.is_notable(r), list(Verdict).index(r.verdict)))
    rows = [[r.verdict.value, r.key, r.drift, r.reason or "" if r.verdict.moves_ref else ""] for r in results]
    if rows:
        lines += table(["verdict", "key", "drift", "reason"], rows[:MOST_ROWS])
        lines += [f"And {len(rows) - MOST_ROWS} more keys.", ""] * (len(rows) > MOST_ROWS)
    for result in [result for result in results if result.failed and result.comparison][:MOST_DETAILS]:
        assert result.comparison
        tensors = [
            text.tensor_row(drift, detailed=True) for drift in result.comparison.worst()[:WORST_TENSORS]
        ]
        lines += [f"<details><summary>{escape(result.key)}</summary>", ""]
        lines += table(text.DETAILED_HEADINGS, tensors) if tensors else []
        lines += [
            f"- {escape(line)}" for line in (*text.findings(result), text.environment_line(result)) if line
        ]
        lines += ["", "</details>", ""]
    return "\n".join([*lines, *(f"{escape(advice)}\n" for advice in outcome.advice)])
