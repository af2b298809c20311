"""The HTML report's charts, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape

from baselinekit.model.comparison import Drift
from baselinekit.reports.text import printable
from baselinekit.verdict.pictures import DECADES, Curve, Picture

WITHIN, OUTSIDE, EQUAL = "#2f6fb3", "#c8372d", "#9aa3ad"
LOWEST, HIGHEST = DECADES[0], DECADES[-1] + 1


def _level(ratio: float) -> float:
    """Where an error over its bound lies between the lowest and the highest decade, from 0 to 1."""
    return (min(max(math.log10(ratio), LOWEST), HIGHEST) - LOWEST) / (HIGHEST - LOWEST) if ratio else 0.0


def _colour(*, has_moved: bool, is_outside: bool) -> str:
    if is_outside:
        return OUTSIDE
    return WITHIN if has_moved else EQUAL


def _svg(width: float, height: float, label: str, parts: Sequence[str]) -> str:
    size = f'viewBox="0 0 {width} {height}" width="{width}"'
    return f'<svg {size} role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _rect(
    x: float, y: float, width: float, height: float, colour: str, title: str = "", opacity: float = 1
) -> str:
    box = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}" opacity="{opacity:.2f}"'
    return f"<rect {box}><title>{escape(printable(title))}</title></rect>" if title else f"<rect {box}/>"


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(printable(words))}</text>'


def by_layer(layers: Sequence[Drift], *, key_fails: bool) -> str:
    left, top, width, height = 62, 20, 880, 130
    step, parts = min(width / len(layers), 70), []
    # A layer only tells where a change begins, so it passes however far it has moved.
    outside = [not drift.passed or (key_fails and drift.severity > 1) for drift in layers]
    first = outside.index(True) if any(outside) else None
    for at, drift in enumerate(layers):
        bar, name = max(_level(drift.severity) * height, 2), drift.name.removeprefix("layers.")
        colour = _colour(has_moved=drift.moved, is_outside=outside[at])
        parts.append(
            _rect(
                left + at * step,
                top + height - bar,
                step * 0.85,
                bar,
                colour,
                f"{name}: {drift.severity:.3g} x allowed",
            )
        )
        if at == first:
            if at * step > width * 0.6:  # The label would run off the right edge.
                parts.append(_text(left + (at + 0.85) * step, 12, f"{name} ▼", "end"))
            else:
                parts.append(_text(left + at * step, 12, f"▼ {name}", "start"))
    for ratio, label in ((1e-3, "0.001 x"), (1, "allowed"), (1e3, "1000 x")):
        y = top + height * (1 - _level(ratio))
        parts += [
            _rect(left, y, width, 1, "currentColor", opacity=0.7 if ratio == 1 else 0.15),
            _text(left - 6, y + 4, label, "end"),
        ]
    parts.append(
        _text(left, top + height + 16, f"{len(layers)} layers, in the order of execution →", "start")
    )
    return _svg(left + width, top + height + 22, "Error by layer", parts)


def curve(series: Curve) -> str:
    left, top, width, height = 62, 22, 880, 150
    finite = list(filter(math.isfinite, [*series.old, *series.new])) or [0.0]
    low, high, steps = min(finite), max(finite), max(len(series.old), len(series.new))
    parts = [
        _rect(left, top + height, width, 1, "currentColor", opacity=0.4),
        _text(left - 6, top + 4, f"{high:.4g}", "end"),
        _text(left - 6, top + height, f"{low:.4g}", "end"),
        _text(left, top + height + 16, "step 0", "start"),
        _text(left + width, top + height + 16, f"step {steps - 1}", "end"),
    ]
    lines = (("baseline", series.old, WITHIN, 3), ("now", series.new, OUTSIDE, 1.5))
    for number, (label, values, colour, thickness) in enumerate(lines):
        points = " ".join(
            f"{left + width * step / (steps - 1):.1f},{top + height * (high - value) / (high - low or 1):.1f}"
            for step, value in list(enumerate(values))[:: steps // (2 * width) + 1]
            if math.isfinite(value)
        )
        legend = left + width - 170 + 100 * number
        parts += [
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{thickness}"/>',
            _rect(legend, 7, 16, thickness, colour),
            _text(legend + 22, 12, label, "start"),
        ]
    return _svg(left + width, top + height + 22, "Curve", parts)


def histogram(picture: Picture) -> str:
    step, height = 40, 110
    parts = [_text(step / 2, height + 30, "equal")]
    for column, (decade, count) in enumerate(zip([None, *DECADES], picture.histogram, strict=True)):
        bar = height * math.log1p(count) / math.log1p(max(picture.histogram))
        colour = _colour(has_moved=decade is not None, is_outside=decade is not None and decade >= 0)
        parts.append(_rect(column * step + 2, 14 + height - bar, step - 4, bar, colour))
        if count:
            parts.append(_text((column + 0.5) * step, 10 + height - bar, f"{count:,}"))
        if decade is not None and decade % 2 == 0 and decade > LOWEST:
            parts.append(_text(column * step, height + 30, f"{10.0**decade:g} x" if decade else "allowed"))
    return _svg(step * len(picture.histogram), height + 36, "Histogram of errors", parts)


def heat_map(picture: Picture) -> str:
    width, height = 480, 132
    across, down = width / len(picture.cells[0]), height / len(picture.cells)
    parts = [_rect(0, 0, width, height, EQUAL, opacity=0.12)]
    for y, row in enumerate(picture.cells):
        for x, ratio in enumerate(row):
            if ratio:
                colour = _colour(has_moved=True, is_outside=ratio > 1)
                parts.append(_rect(x * across, y * down, across, down, colour, opacity=_opacity(ratio)))
    return _svg(width, height, "Heat map of errors", parts)


def _opacity(ratio: float) -> float:
    """From 0.1 to 0.55 within tolerance, and from 0.3 to 1 outside it."""
    allowed = _level(1)
    if ratio > 1:
        return 0.3 + 0.7 * (_level(ratio) - allowed) / (1 - allowed)
    return 0.1 + 0.45 * _level(ratio) / allowed
