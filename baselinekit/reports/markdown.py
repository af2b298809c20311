"""An outcome as Markdown, for a pull request."""

import re
from collections.abc import Sequence

from baselinekit.model import unguarded
from baselinekit.model.results import Group, Outcome, Result
from baselinekit.model.verdict import Verdict
from baselinekit.reports import comment, text, witnesses

MOST_ROWS = 200
MOST_DETAILS = 20
WORST_TENSORS = 10


def escape(words: str) -> str:
    """Entities, which no Markdown construct, HTML tag or table can be made of. GitHub still finds mentions."""
    unsafe = r"[&<>\\`*\[\]|~!$@#]|(?<!\w)_|_(?!\w)|__|:(?=//)|(?<=www)\."
    escaped = re.sub(unsafe, lambda match: "".join(f"&#{ord(c)};" for c in match[0]), text.printable(words))
    return escaped.replace("\n", "<br>")


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    lines = ["| " + " | ".join(map(escape, row)) + " |" for row in (headings, *rows)]
    return [lines[0], "|" + "---|" * len(headings), *lines[1:], ""]


def report(outcome: Outcome) -> str:
    lines = [f"### Baselines: {text.counts(outcome) or 'nothing to report'}", ""]
    if outcome.problems:
        lines += [*(f"- **Problem:** {escape(problem.text)}" for problem in outcome.problems), ""]
    lines += [
        f"{section}\n"
        for section in (
            *map(comment.witness_section, outcome.witnesses),
            *map(escape, witnesses.closing_lines(outcome)),
        )
    ]
    for group in outcome.groups[:MOST_DETAILS]:
        lines += _group(group)
    if outcome.unguarded:
        lines += [escape(unguarded.describe(outcome.unguarded)), ""]
    results = text.in_report_order(outcome.results)
    listed = results
    if len(results) > MOST_ROWS:
        listed = [each for each in results if text.is_notable(each) or each.verdict is not Verdict.UNCHANGED]
        listed = listed[:MOST_ROWS]
    if listed and outcome.groups:
        lines += ["#### All keys", ""]
    if listed:
        lines += _results([text.result_row(result) for result in listed])
    if listed and len(results) > len(listed):
        lines += [f"And {len(results) - len(listed)} more keys.", ""]
    failing = [each for each in results if each.failed and each.comparison and not each.is_only_renamed]
    for result in failing[:MOST_DETAILS]:
        lines += _details(result)
    return "\n".join([*lines, *(f"{escape(advice)}\n" for advice in outcome.advice)])


def _results(rows: Sequence[Sequence[str]]) -> list[str]:
    """A forge breaks no key, so in a table a long one would leave the drift no room."""
    if all(len(key) <= text.LETTERS_PER_KEY for _, key, _, _ in rows):
        return table(text.RESULT_HEADINGS, rows)
    items = []
    for label, key, drift, reason in rows:
        below = [drift, reason and (reason if reason.startswith("held: ") else f"reason: {reason}")]
        items.append("<br>".join([f"- **{label}** {escape(key)}", *map(escape, filter(None, below))]))
    return [*items, ""]


def _group(group: Group) -> list[str]:
    lines = [f"#### {escape(text.title(group))}", "", escape(text.some_keys(group.keys)), ""]
    if group.edits:
        lines += [escape(text.edits_line(group)), ""]
    if group.first_operation:
        where, *code = map(text.printable, text.operation_lines(group.first_operation))
        fence = "`" * max(3, 1 + max(map(len, re.findall("`*", "".join(code)))))
        lines += [escape(where), "", f"{fence}diff", *(line.removeprefix("  ") for line in code), fence, ""]
    return lines


def _details(result: Result) -> list[str]:
    assert result.comparison
    lines = [f"<details><summary>{escape(result.key)}</summary>", ""]
    if worst := result.comparison.worst()[:WORST_TENSORS]:
        lines += table(text.DETAILED_HEADINGS, [text.tensor_row(drift, detailed=True) for drift in worst])
    lines += [f"- {escape(line)}" for line in (*text.findings(result), text.environment_line(result)) if line]
    return [*lines, "", "</details>", ""]
