"""The HTML report's charts, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape

from baselinekit.compare.drift import Drift
from baselinekit.compare.pictures import DECADES, Picture
from baselinekit.reports.text import plain

WITHIN, OUTSIDE, EQUAL = "#2f6fb3", "#c8372d", "#9aa3ad"
LOWEST, HIGHEST = DECADES[0], DECADES[-1] + 1


def _level(ratio: float) -> float:
    """Where an error over its bound lies between the lowest and the highest decade, from 0 to 1."""
    return (min(max(math.log10(ratio), LOWEST), HIGHEST) - LOWEST) / (HIGHEST - LOWEST) if ratio else 0.0


def _svg(width: float, height: float, label: str, parts: Sequence[str]) -> str:
    size = f'viewBox="0 0 {width} {height}" width="{width}"'
    return f'<svg {size} role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _rect(
    x: float, y: float, width: float, height: float, colour: str, title: str = "", opacity: float = 1
) -> str:
    box = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}" opacity="{opacity:.2f}"'
    return f"<rect {box}><title>{escape(plain(title))}</title></rect>" if title else f"<rect {box}/>"


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(plain(words))}</text>'


def by_layer(layers: Sequence[Drift]) -> str:
    left, top, width, height = 62, 20, 880, 130
    step, parts = min(width / len(layers), 70), []
    first = next((at for at, drift in enumerate(layers) if not drift.passed), None)
    for at, drift in enumerate(layers):
        bar, name = max(_level(drift.severity) * height, 2), drift.name.removeprefix("layers.")
        colour = OUTSIDE if not drift.passed else WITHIN if drift.moved else EQUAL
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
            late = at * step > width * 0.6
            parts.append(
                _text(
                    left + (at + 0.85 * late) * step,
                    12,
                    f"{name} ▼" if late else f"▼ {name}",
                    "end" if late else "start",
                )
            )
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


def histogram(picture: Picture) -> str:
    step, height, parts = 40, 110, []
    for at, number in enumerate(picture.histogram):
        decade = DECADES[at - 1] if at else None
        bar = height * math.log1p(number) / math.log1p(max(picture.histogram))
        colour = EQUAL if decade is None else OUTSIDE if decade >= 0 else WITHIN
        parts.append(_rect(at * step + 2, 14 + height - bar, step - 4, bar, colour))
        parts += [_text((at + 0.5) * step, 10 + height - bar, f"{number:,}")] * bool(number)
        if decade is None or (decade % 2 == 0 and decade > LOWEST):
            label = "equal" if decade is None else "allowed" if decade == 0 else f"{10.0**decade:g} x"
            parts.append(_text((at + (0.5 if decade is None else 0.0)) * step, height + 30, label))
    return _svg(step * len(picture.histogram), height + 36, "Histogram of errors", parts)


def heat_map(picture: Picture) -> str:
    width, height = 480, 132
    across, down = width / len(picture.cells[0]), height / len(picture.cells)
    middle, parts = _level(1), [_rect(0, 0, width, height, EQUAL, opacity=0.12)]
    for y, row in enumerate(picture.cells):
        for x, ratio in enumerate(row):
            if ratio:
                strength = (
                    (_level(ratio) - middle) / (1 - middle) if ratio > 1 else _level(ratio) / middle * 0.5
                )
                colour, least = (OUTSIDE, 0.3) if ratio > 1 else (WITHIN, 0.1)
                parts.append(
                    _rect(x * across, y * down, across, down, colour, opacity=least + (1 - least) * strength)
                )
    return _svg(width, height, "Heat map of errors", parts)
