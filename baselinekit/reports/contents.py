"""What an object holds, for `show` and `git diff`."""

import json
from typing import Any

from baselinekit.errors import Damage
from baselinekit.files import sha256
from baselinekit.model import tolerance
from baselinekit.model.comparison import number
from baselinekit.model.refs import Ref
from baselinekit.model.tolerance import Terms
from baselinekit.reports import text
from baselinekit.store import objects, provenance, refs
from baselinekit.verdict import sketches
from baselinekit.verdict.limits import limits
from baselinekit.verdict.tensors import Outputs, Tensor

FIRST_VALUES = 4


def baseline_as_json(key: str, ref: Ref, outputs: Outputs, size: int) -> dict[str, Any]:
    return {
        "key": key,
        "shadow": None,
        refs.NO_SHADOW: ref.no_shadow and str(ref.no_shadow),
        **json.loads(refs.encode(ref)),
        "bytes": size,
        "tensors": _rows(outputs, ref.terms()),
    }


def baseline_lines(key: str, ref: Ref, outputs: Outputs, size: int) -> list[str]:
    facts = {
        "sha256": f"{ref.sha256} ({size:,} bytes)",
        "shadow": ref.shadow.sha256 if ref.shadow else f"none: {ref.no_shadow}",
        "previous": ref.previous,
        "verdict": ref.verdict.value,
        "reason": ref.reason,
        "drift": ref.drift,
        "measured": ref.measured,
        "tolerance": f"{tolerance.describe(ref.tolerance)}, for {outputs.precision}",
        "environment": ", ".join(f"{name} {value}" for name, value in ref.environment.items()),
        **provenance.to_json(ref.provenance),
    }
    rows = [[name, str(value)] for name, value in facts.items() if value]
    return [key, *text.table(rows, indent="  "), "", *_tensor_lines(outputs, ref.terms())]


def object_lines(data: bytes) -> list[str]:
    try:
        return _tensor_lines(objects.decode(data), Terms())
    except Damage as damage:  # Failing would end the whole `git diff`.
        return [str(damage)]


def _rows(outputs: Outputs, terms: Terms) -> list[dict[str, Any]]:
    allowed, rows = limits(outputs, terms), []
    for name, tensor in outputs.tensors.items():
        sketch, bound = tensor.sketch, allowed[name].widest
        rows.append(
            {
                "name": name,
                "dtype": tensor.dtype,
                "shape": tensor.shape,
                "scale": allowed[name].scale,
                "allowed": bound,
                "first_values": _first_values(tensor),
                "sha256": sketch.sha256 if sketch else sha256(tensor.raw.tobytes()),
                "sketch": bool(sketch),
                "smallest_visible": sketches.smallest_visible(bound, tensor) if sketch else None,
            }
        )
    return rows


def _first_values(tensor: Tensor) -> str | list[float] | None:
    if tensor.dtype == "string":
        return tensor.text
    if tensor.sketch:
        return None
    for _, values in tensor.chunks(FIRST_VALUES):
        return list(map(float, values))
    return []


def _tensor_lines(outputs: Outputs, terms: Terms) -> list[str]:
    cells = [["tensor", "type", "scale", "allowed", "sha256", "values"]]
    for row in _rows(outputs, terms):
        tensor, values = outputs.tensors[row["name"]], row["first_values"]
        scale, allowed = f"{row['scale']:.4g}", number(row["allowed"])
        if tensor.sketch:
            shown = text.what_sketch_sees(row["smallest_visible"])
        elif tensor.dtype == "string":
            shown, scale, allowed = repr(values), "", ""
        else:
            shown = " ".join(f"{value:.7g}" for value in values)
            if tensor.size > FIRST_VALUES:
                shown += " ..."
        cells.append([row["name"], tensor.describe(), scale, allowed, row["sha256"][:8], shown])
    return text.table(cells)
