"""Many cases in one file."""

import json

from benchmarks.measuring import seconds
from tests.support import Repo

FIXTURE = """\
import baselinekit


@baselinekit.op_cases("double.json", arrays="numpy")
def double(case, inputs):
    return inputs["x"] * 2
"""


def times(folder, count):
    x = {"shape": [4], "dtype": "float32"}
    cases = [
        {"name": f"c{n}", "inputs": {"x": {**x, "dist": "normal", "seed": n}}, "outputs": {"y": x}}
        for n in range(count)
    ]
    files = {"double.json": json.dumps({"op": "Double", "cases": cases}), "double.py": FIXTURE}
    repo = Repo.new(
        folder / f"cases-{count}", {f"baselines/fixtures/{name}": text for name, text in files.items()}
    )
    return [seconds(repo.kit, command) for command in ("record", "verify")]


def rows(folder):
    yield "Command", "40 cases", "400 cases", "Ratio", "Target"
    for command, few, many in zip(
        ("`record`", "`verify`"), times(folder, 40), times(folder, 400), strict=True
    ):
        yield command, f"{few:.2f} s", f"{many:.2f} s", f"{many / few:.1f}", 12
