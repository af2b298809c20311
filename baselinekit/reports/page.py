"""An outcome as one self-contained HTML page, with no script."""

import html
from collections.abc import Iterator, Sequence

from baselinekit.compare.pictures import picture
from baselinekit.keys import Verdict
from baselinekit.reports import charts, text
from baselinekit.results import Outcome, Result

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
    return html.escape(text.plain(words))


def _table(headings: Sequence[str], rows: Sequence[tuple[str, Sequence[str]]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = (
        f'<tr class="{kind}">{"".join(f"<td>{_escape(cell)}</td>" for cell in row)}</tr>'
        for kind, row in rows
    )
    return f"<table><tr>{head}</tr>{''.join(body)}</table>"


def report(outcome: Outcome) -> str:
    results = sorted(outcome.results, key=lambda r: (not text.is_notable(r), list(Verdict).index(r.verdict)))
    rows = [
        (r.verdict.value, [r.verdict.value, r.key, r.drift, r.reason or "" if r.verdict.moves_ref else ""])
        for r in results
    ]
    parts = [_HEAD, f"<h1>Baselines: {text.closing(outcome) or 'nothing to report'}</h1>"]
    parts += [f'<p class="problem">{_escape(problem)}</p>' for problem in outcome.problems]
    parts += [
        _table(["verdict", "key", "drift", "reason"], rows),
        *(f"<p>{_escape(line)}</p>" for line in outcome.advice),
    ]
    for result in [result for result in results if result.comparison and result.comparison.worst()][
        :MOST_DETAILS
    ]:
        parts += ["<section>", *_details(result), "</section>"]
    return "\n".join([*parts, "</html>\n"])


def _details(result: Result) -> Iterator[str]:
    assert result.comparison
    worst = result.comparison.worst()
    yield f"<h2>{_escape(result.key)} <small>{result.verdict}</small></h2>"
    yield from (
        f"<p>{_escape(line)}</p>" for line in (*text.findings(result), text.environment_line(result)) if line
    )
    rows = [
        ("" if drift.passed else "changed", text.tensor_row(drift, detailed=True))
        for drift in worst[:WORST_TENSORS]
    ]
    yield _table(text.DETAILED_HEADINGS, rows)
    if len(worst) > WORST_TENSORS:
        yield f"<small>{len(worst) - WORST_TENSORS} more tensors moved.</small>"
    if result.sides is None:
        return
    old, new = result.sides()
    drifts = {drift.name: drift for drift in result.comparison.tensors}
    if new.layers:
        yield "<h3>Error by layer <small>over what is allowed</small></h3>"
        yield charts.by_layer([drifts[name] for name in new.layers])
    both = (drift for drift in worst if drift.name in old.tensors and drift.name in new.tensors)
    drawn = ((d.name, p) for d in both if (p := picture(old.tensors[d.name], new.tensors[d.name], d.bound)))
    for _, (name, found) in zip(range(PICTURED_TENSORS), drawn, strict=False):
        unit, axes = (
            ("blocks of the sketch", "in order") if found.of_blocks else ("elements", "last axis across")
        )
        about = f"{new.tensors[name].describe()}: {unit} by error, and where they are ({axes})"
        yield f"<h3>{_escape(name)} <small>{about}</small></h3>"
        yield f'<div class="pair">{charts.histogram(found)}{charts.heat_map(found)}</div>'
