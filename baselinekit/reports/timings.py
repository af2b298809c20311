"""Timings as rows and tables."""

from collections.abc import Sequence
from statistics import median, quantiles
from typing import Any

from baselinekit import environment
from baselinekit.keys import fixture_of, platform_of, variant_of
from baselinekit.pipeline.bench import Speed


def row(speed: Speed) -> dict[str, Any]:
    """Flat, with the same columns for every key, for a results database."""
    best, ratio = speed.points[0], speed.ratio
    metrics = [(name, unit, amount / speed.seconds) for name, unit, amount in best.metrics]
    own = [metric for metric in metrics if metric[0] != "items"]
    metric, unit, value = own[0] if own else ("throughput", "steps/s", 1 / speed.seconds)
    low, _, high = quantiles(best.seconds, n=4)
    return {
        "key": speed.key,
        "platform": platform_of(speed.key),
        "model": fixture_of(speed.key),
        "variant": variant_of(speed.key),
        "parameters": ",".join(f"{name}={given}" for name, given in best.params.items()),
        "metric": metric,
        "value": value,
        "unit": unit,
        "latency_ms": speed.seconds * 1e3,
        "latency_q1_ms": low * 1e3,
        "latency_q3_ms": high * 1e3,
        "steps_per_second": 1 / speed.seconds,
        "samples": len(best.seconds),
        **{f"{name}_per_second" if name == "items" else name: rate for name, _, rate in metrics},
        "fastest": best.point or None,
        "machine": speed.environment.get("gpu") or speed.environment["processor"],
        "environment": environment.summary(speed.environment),
        "image": speed.environment.get("image"),
        "against_latency_ms": speed.against_seconds and speed.against_seconds * 1e3,
        "ratio": ratio and ratio.value,
        "ratio_low": ratio and ratio.low,
        "ratio_high": ratio and ratio.high,
        "verdict": ratio and ratio.verdict,
    }


def table(speeds: Sequence[Speed]) -> list[list[str]]:
    """Headings and rows, without the columns that no key fills."""
    rows = [
        ["key", "latency", "throughput", "metrics", "tuning", "before", "ratio (95% interval)", "verdict"]
    ]
    for speed in speeds:
        best, ratio = speed.points[0], speed.ratio
        slowest = median(speed.points[-1].seconds) / speed.seconds
        rows.append(
            [
                speed.key,
                f"{speed.seconds * 1e3:.4g} ms",
                f"{1 / speed.seconds:,.1f} steps/s",
                ", ".join(f"{amount / speed.seconds:,.1f} {unit}" for _, unit, amount in best.metrics),
                f"fastest {best.point} (slowest {slowest:.2f} x)" if best.point else "",
                f"{speed.against_seconds * 1e3:.4g} ms" if speed.against_seconds else "",
                f"{ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})" if ratio else "",
                ratio.verdict if ratio else "",
            ]
        )
    filled = [at for at in range(len(rows[0])) if any(cells[at] for cells in rows[1:])]
    return [[cells[at] for at in filled] for cells in rows]
