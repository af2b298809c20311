"""What an object holds, for `show` and `git diff`."""

from typing import Any

from baselinekit.compare import sketches
from baselinekit.compare.drift import number
from baselinekit.compare.rule import limits
from baselinekit.compare.tensors import Outputs
from baselinekit.files import sha256
from baselinekit.reports import text
from baselinekit.tolerance import Tolerances

FIRST_VALUES = 4


def rows(outputs: Outputs, table: Tolerances) -> list[dict[str, Any]]:
    allowed, found = limits(outputs, table, same_environment=True), []
    for name, tensor in outputs.tensors.items():
        sketch, bound = tensor.sketch, allowed[name].widest
        values: Any = tensor.text if tensor.dtype == "string" else None
        if values is None and not sketch:
            values = [
                value
                for _, part in [next(tensor.chunks(FIRST_VALUES), (0, ()))]
                for value in map(float, part)
            ]
        found.append(
            {
                "name": name,
                "dtype": tensor.dtype,
                "shape": tensor.shape,
                "scale": allowed[name].scale,
                "allowed": bound,
                "first_values": values,
                "sha256": sketch.sha256 if sketch else sha256(tensor.raw.tobytes()),
                "sketch": bool(sketch),
                "smallest_visible": sketch and sketches.smallest_visible(bound, sketch.block),
            }
        )
    return found


def lines(outputs: Outputs, table: Tolerances) -> list[str]:
    cells = [["tensor", "type", "scale", "allowed", "sha256", "values"]]
    for row in rows(outputs, table):
        tensor, values = outputs.tensors[row["name"]], row["first_values"]
        if row["sketch"]:
            shown = f"sketch: sees one element off by {number(row['smallest_visible'])}"
        elif isinstance(values, str):
            shown = repr(values)
        else:
            shown = " ".join(f"{value:.7g}" for value in values) + " ..." * (tensor.size > FIRST_VALUES)
        sizes = [""] * 2 if tensor.dtype == "string" else [f"{row['scale']:.4g}", number(row["allowed"])]
        cells.append([row["name"], tensor.describe(), *sizes, row["sha256"][:8], shown])
    return text.table(cells)
