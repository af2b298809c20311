"""An outcome as one self-contained HTML page, with no script."""

import html
from collections.abc import Callable, Iterator, Sequence

from baselinekit.compare.pictures import picture
from baselinekit.compare.tensors import Outputs
from baselinekit.model.comparison import Comparison
from baselinekit.model.results import Outcome, Result
from baselinekit.reports import charts, text
from baselinekit.store import objects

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
p { margin: 4px 0 } p, td { white-space: pre-wrap; overflow-wrap: break-word }
table { border-collapse: collapse; width: 100%; margin: 8px 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 3px 12px 3px 0; border-bottom: 1px solid #8884 }
th, small { color: light-dark(#59636e, #a5aeb8); font-weight: 500 }
.changed td:first-child, .error td:first-child, .removed td:first-child, .problem { color: #c8372d; font-weight: 600 }
.new td:first-child { color: #2f6fb3; font-weight: 600 }
svg { max-width: 100%; font-size: 11px } svg text { fill: currentColor }
.pair { display: flex; flex-wrap: wrap; gap: 8px 48px; align-items: flex-end }
</style>
"""


def _escape(words: str) -> str:
    return html.escape(text.printable(words))


def _table(headings: Sequence[str], rows: Sequence[str]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f"<table><tr>{head}</tr>{''.join(rows)}</table>"


def _row(style: str, cells: Sequence[str]) -> str:
    return f'<tr class="{style}">' + "".join(f"<td>{_escape(cell)}</td>" for cell in cells) + "</tr>"


def report(outcome: Outcome, read_old: Callable[[str], bytes], read_new: Callable[[str], bytes]) -> str:
    results = text.in_report_order(outcome.results)
    parts = [_HEAD, f"<h1>Baselines: {text.counts(outcome) or 'nothing to report'}</h1>"]
    parts += [f'<p class="problem">{_escape(problem.text)}</p>' for problem in outcome.problems]
    parts.append(
        _table(text.RESULT_HEADINGS, [_row(result.verdict, text.result_row(result)) for result in results])
    )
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


def _findings(result: Result, comparison: Comparison) -> Iterator[str]:
    yield f"<h2>{_escape(result.key)} <small>{result.verdict}</small></h2>"
    for line in filter(None, [*text.findings(result), text.environment_line(result)]):
        yield f"<p>{_escape(line)}</p>"
    worst = comparison.worst()
    rows = [
        _row("" if drift.passed else "changed", text.tensor_row(drift, detailed=True))
        for drift in worst[:WORST_TENSORS]
    ]
    yield _table(text.DETAILED_HEADINGS, rows)
    if len(worst) > WORST_TENSORS:
        yield f"<small>{len(worst) - WORST_TENSORS} more tensors moved.</small>"


def _charts(comparison: Comparison, old: Outputs, new: Outputs) -> Iterator[str]:
    if new.layers:
        drifts = {drift.name: drift for drift in comparison.tensors}
        yield "<h3>Error by layer <small>over what is allowed</small></h3>"
        yield charts.by_layer([drifts[name] for name in new.layers])
    pictured = 0
    for drift in comparison.worst():
        if pictured == PICTURED_TENSORS or drift.name not in old.tensors or drift.name not in new.tensors:
            continue
        if drawn := picture(old.tensors[drift.name], new.tensors[drift.name], drift.bound):
            pictured += 1
            if drawn.of_blocks:
                legend = "blocks of the sketch by error, and where they are (in order)"
            else:
                legend = "elements by error, and where they are (last axis across)"
            yield f"<h3>{_escape(drift.name)} <small>{new.tensors[drift.name].describe()}: {legend}</small></h3>"
            yield f'<div class="pair">{charts.histogram(drawn)}{charts.heat_map(drawn)}</div>'
