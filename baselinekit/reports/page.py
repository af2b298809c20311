"""An outcome as one self-contained HTML page, with no script."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from baselinekit.model import unguarded
from baselinekit.model.comparison import Comparison
from baselinekit.model.keys import Key
from baselinekit.model.results import Group, Outcome, Result
from baselinekit.reports import charts, text, witnesses
from baselinekit.store import objects
from baselinekit.verdict.pictures import curves, picture
from baselinekit.verdict.tensors import Outputs

MOST_DETAILS = 40
WORST_TENSORS = 8
PICTURED_TENSORS = 3

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Baselines</title><style>
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif }
body { max-width: 980px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 22px } h2 { font-size: 17px; margin: 30px 0 6px } h3 { font-size: 14px; margin: 16px 0 4px }
p { margin: 4px 0 } p, td { white-space: pre-wrap } h2, h3, p, td { overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100%; margin: 8px 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 3px 12px 3px 0; border-bottom: 1px solid #8884 }
th, small { color: light-dark(#59636e, #a5aeb8); font-weight: 500 }
.changed td:first-child, .error td:first-child, .removed td:first-child, .problem { color: #c8372d; font-weight: 600 }
.new td:first-child, .renamed td:first-child { color: #2f6fb3; font-weight: 600 }
.keys td:first-child { width: 1%; white-space: nowrap } .keys td:nth-child(2) { min-width: 12em }
.long td:nth-child(2) { width: 40% } .keys td:nth-child(3) { min-width: 14em }
.wide { overflow-x: auto } .tensors td { white-space: nowrap }
.tensors td:first-child, .tensors td:last-child { white-space: pre-wrap; overflow-wrap: normal; min-width: 12em }
small.folder { display: block; font-size: 13px } .folder th { padding-top: 10px; overflow-wrap: anywhere }
@media (max-width: 720px) {
  .keys tr:first-child, .keys td:empty { display: none }
  .keys tr { display: block; padding: 4px 0; border-bottom: 1px solid #8884 }
  .keys td:nth-child(n), .keys th { display: block; width: auto; min-width: 0; padding: 0; border: 0 }
  .keys td:nth-child(2) { font-weight: 600 }
  .wide svg { max-width: none; width: 700px }
}
pre { margin: 6px 0; overflow-x: auto; background: #8881 }
pre span { display: block; width: max-content; min-width: calc(100% - 16px); padding: 1px 8px }
.added { background: #2da44e30 } .dropped { background: #c8372d30 }
svg { max-width: 100%; font-size: 11px } svg text { fill: currentColor }
.pair { display: flex; flex-wrap: wrap; gap: 8px 48px; align-items: flex-end }
</style>
"""


def _escape(words: str) -> str:
    return html.escape(text.printable(words))


def _breakable(words: str) -> str:
    """A long name gets its line breaks after its slashes and dots, and not in the middle of a word."""
    long_name = rf"\S{{{text.LETTERS_PER_KEY},}}"
    return re.sub(long_name, lambda name: re.sub(r"[/.](?=\D)", r"\g<0><wbr>", name[0]), _escape(words))


def _table(style: str, headings: Sequence[str], rows: Sequence[str]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f'<div class="wide {style}"><table><tr>{head}</tr>{"".join(rows)}</table></div>'


def _row(style: str, cells: Sequence[str], *, title: str) -> str:
    content = "".join(f"<td>{_breakable(cell)}</td>" for cell in cells)
    return f'<tr class="{style}" title="{_escape(title)}">{content}</tr>'


def _folder_and_name(key: Key) -> tuple[str, str]:
    """Of a long key. A short one is all name."""
    if len(key) <= text.LETTERS_PER_KEY:
        return "", key
    *folders, function, variant = key.split("/")
    return "/".join(folders) + "/", f"{function}/{variant}"


def _keys(results: Sequence[Result]) -> str:
    """Long keys stand below a row for their folder."""
    has_reasons = any(text.result_row(result)[-1] for result in results)
    headings = text.RESULT_HEADINGS if has_reasons else text.RESULT_HEADINGS[:-1]
    has_long_keys = any(len(result.key) > text.LETTERS_PER_KEY for result in results)
    rows: list[str] = []
    for folder, members in groupby(results, key=lambda result: _folder_and_name(result.key)[0]):
        if folder or rows:
            rows.append(f'<tr class="folder"><th colspan="{len(headings)}">{_breakable(folder)}</th></tr>')
        for result in members:
            label, key, *rest = text.result_row(result)[: len(headings)]
            rows.append(_row(label, [label, key.removeprefix(folder), *rest], title=key))
    return _table("keys long" if has_long_keys else "keys", headings, rows)


def report(outcome: Outcome, read_old: Callable[[str], bytes], read_new: Callable[[str], bytes]) -> str:
    results = text.in_report_order(outcome.results)
    parts = [_HEAD, f"<h1>Baselines: {text.counts(outcome) or 'nothing to report'}</h1>"]
    parts += [f'<p class="problem">{_escape(problem.text)}</p>' for problem in outcome.problems]
    for witness in outcome.witnesses:
        parts += [
            f"<h2>{witnesses.title(witness)}</h2>",
            *(f"<p>{_escape(line)}</p>" for line in witnesses.facts(witness)),
        ]
        parts += [f"<pre>{_escape(witness.script)}</pre>"] if witness.script else []
    parts += [f"<p>{_escape(line)}</p>" for line in witnesses.closing_lines(outcome)]
    for group in outcome.groups:
        parts += _group(group)
    if outcome.unguarded:
        parts.append(f"<p>{_escape(unguarded.describe(outcome.unguarded))}</p>")
    if outcome.groups:
        parts.append("<h2>All keys</h2>")
    parts.append(_keys(results))
    parts += [f"<p>{_escape(line)}</p>" for line in outcome.advice]
    for result in [result for result in results if result.comparison and result.comparison.moved][
        :MOST_DETAILS
    ]:
        assert result.comparison
        parts += ["<section>", *_findings(result, result.comparison)]
        if result.compared:
            old, new = result.compared
            parts += _charts(result.comparison, objects.decode(read_old(old)), objects.decode(read_new(new)))
        parts.append("</section>")
    return "\n".join([*parts, "</html>\n"])


def _group(group: Group) -> Iterator[str]:
    yield f"<h2>{_escape(text.title(group))}</h2>"
    for line in filter(None, [text.edits_line(group), text.some_keys(group.keys, 6)]):
        yield f"<p><small>{_breakable(line)}</small></p>"
    if group.first_operation:
        where, *code = text.operation_lines(group.first_operation)
        styles = {"+": "added", "-": "dropped"}
        rows = [f'<span class="{styles.get(line[2], "")}">{_escape(line[2:])}</span>' for line in code]
        yield f"<p>{_escape(where)}</p><pre>{''.join(rows)}</pre>"


def _findings(result: Result, comparison: Comparison) -> Iterator[str]:
    folder, name = map(_breakable, _folder_and_name(result.key))
    yield f'<h2><small class="folder">{folder}</small>{name} <small>{text.label(result)}</small></h2>'
    for line in filter(None, [*text.findings(result), text.environment_line(result)]):
        yield f"<p>{_escape(line)}</p>"
    worst = comparison.worst()
    rows = [
        _row("" if drift.passed else "changed", text.tensor_row(drift, detailed=True), title=drift.name)
        for drift in worst[:WORST_TENSORS]
    ]
    yield _table("tensors", text.DETAILED_HEADINGS, rows)
    if len(worst) > WORST_TENSORS:
        yield f"<small>{len(worst) - WORST_TENSORS} more tensors moved.</small>"


def _charts(comparison: Comparison, old: Outputs, new: Outputs) -> Iterator[str]:
    if new.layers:
        drifts = {drift.name: drift for drift in comparison.tensors}
        yield "<h3>Error by layer <small>over what is allowed</small></h3>"
        chart = charts.by_layer([drifts[name] for name in new.layers], key_fails=not comparison.passed)
        yield f'<div class="wide">{chart}</div>'
    moved = {drift.name for drift in comparison.tensors if drift.moved}
    drawn_as_curves = set()
    for curve in curves(old, new, moved)[:PICTURED_TENSORS]:
        drawn_as_curves.add(curve.name)
        yield f"<h3>{_escape(curve.name)} <small>by step</small></h3>"
        yield f'<div class="wide">{charts.curve(curve)}</div>'
    pictured = 0
    for drift in comparison.worst():
        if pictured == PICTURED_TENSORS or drift.name not in old.tensors or drift.name not in new.tensors:
            continue
        if drift.name in drawn_as_curves:
            continue
        if drawn := picture(old.tensors[drift.name], new.tensors[drift.name], drift.bound):
            pictured += 1
            if drawn.of_blocks:
                legend = "blocks of the sketch by error, and where they are (in order)"
            else:
                legend = "elements by error, and where they are (last axis across)"
            yield f"<h3>{_escape(drift.name)} <small>{new.tensors[drift.name].describe()}: {legend}</small></h3>"
            yield f'<div class="pair">{charts.histogram(drawn)}{charts.heat_map(drawn)}</div>'
