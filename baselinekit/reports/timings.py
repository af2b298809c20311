"""What `bench` prints."""

from collections.abc import Sequence
from statistics import median, quantiles
from typing import Any

from baselinekit import environment
from baselinekit.model.results import Outcome
from baselinekit.model.speeds import Speed
from baselinekit.reports import json_forms, markdown, text

_HEADINGS = ("key", "latency", "throughput", "metrics", "tuning", "before", "ratio (95% interval)", "verdict")


def as_json(speeds: Sequence[Speed], untimed: Outcome) -> dict[str, Any]:
    return {
        "results": list(map(_flat_row, speeds)),
        "untimed": list(map(json_forms.of_result, untimed.results)),
        "problems": [problem.text for problem in untimed.problems],
    }


def lines(speeds: Sequence[Speed]) -> list[str]:
    return text.table(_table(speeds)) if speeds else []


def as_markdown(speeds: Sequence[Speed]) -> str:
    headings, *rows = _table(speeds)
    return "\n".join(["### Timings", "", *markdown.table(headings, rows)])


def _flat_row(speed: Speed) -> dict[str, Any]:
    """With the same columns for every key, for a results database."""
    fastest, ratio = speed.points[0], speed.ratio
    rates = {}
    headline = {"metric": "throughput", "value": 1 / speed.seconds, "unit": "steps/s"}
    for metric in reversed(fastest.metrics):  # The case file's first metric is the headline.
        rate = metric.amount / speed.seconds
        if metric.name == "items":
            rates["items_per_second"] = rate
        else:
            rates[metric.name] = rate
            headline = {"metric": metric.name, "value": rate, "unit": metric.unit}
    first_quartile, _, third_quartile = quantiles(fastest.seconds, n=4)
    return {
        "key": speed.key,
        "platform": speed.key.platform,
        "model": speed.key.fixture,
        "variant": speed.key.variant,
        "parameters": ",".join(f"{name}={value}" for name, value in fastest.params.items()),
        **headline,
        "latency_ms": speed.seconds * 1e3,
        "latency_q1_ms": first_quartile * 1e3,
        "latency_q3_ms": third_quartile * 1e3,
        "steps_per_second": 1 / speed.seconds,
        "samples": len(fastest.seconds),
        **rates,
        "fastest": fastest.point or None,
        "machine": speed.environment.get("gpu") or speed.environment["processor"],
        "environment": environment.summary(speed.environment),
        "image": speed.environment.get("image"),
        "against_latency_ms": speed.against_seconds and speed.against_seconds * 1e3,
        "ratio": ratio and ratio.value,
        "ratio_low": ratio and ratio.low,
        "ratio_high": ratio and ratio.high,
        "verdict": ratio and ratio.verdict,
    }


def _table(speeds: Sequence[Speed]) -> list[list[str]]:
    """Headings and rows, without the columns that no key fills."""
    rows = list(map(_cells, speeds))
    filled = [column for column in range(len(_HEADINGS)) if any(row[column] for row in rows)]
    return [[row[column] for column in filled] for row in (_HEADINGS, *rows)]


def _cells(speed: Speed) -> tuple[str, ...]:
    fastest, ratio = speed.points[0], speed.ratio
    slowest = median(speed.points[-1].seconds) / speed.seconds
    return (
        speed.key,
        f"{speed.seconds * 1e3:.4g} ms",
        f"{1 / speed.seconds:,.1f} steps/s",
        ", ".join(f"{metric.amount / speed.seconds:,.1f} {metric.unit}" for metric in fastest.metrics),
        f"fastest {fastest.point} (slowest {slowest:.2f} x)" if fastest.point else "",
        f"{speed.against_seconds * 1e3:.4g} ms" if speed.against_seconds else "",
        f"{ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})" if ratio else "",
        ratio.verdict if ratio else "",
    )
