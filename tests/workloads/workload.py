"""A repository of eight models, with baselines for us and regression tests for the peer."""

import shutil
from pathlib import Path

import numpy as np

MODELS = ("mlp", "transformer", "convnet", "recurrent", "scripted", "loader", "ensemble", "external")
WIDTHS = {"narrow": 6, "wide": 12}

FIXTURE = """\
import baselinekit
import zoo


@baselinekit.fixture("{name}", variants={{"narrow": {{"width": 6}}, "wide": {{"width": 12}}}})
def model(case):
    return zoo.run("{name}", case.params["width"])
"""

PEER_TEST = """\
import pytest
import zoo


@pytest.mark.parametrize("width", [6, 12])
def test_{name}(ndarrays_regression, width):
    outputs = {{name: value.numpy() for name, value in zoo.run("{name}", width).items()}}
    ndarrays_regression.check(outputs, default_tolerance={{"atol": 1e-6, "rtol": 1e-5}})
"""

FILES = {
    ".gitignore": "__pycache__/\n.pytest_cache/\n.testmondata*\n*.local\n",
    "README.md": "Eight models.\n",
    "data/transformer.json": '{"scale": 0.35}\n',
    "data/samples/a.txt": "1.5\n",
    "data/samples/b.txt": "2.5\n",
    "data/samples/c.txt": "4.5\n",
    "data/v1.txt": "1.25\n",
    "data/v2.txt": "1.75\n",
    "data/level.txt": "2.0\n",
    "data/table.bin": "A",
    "data/rows.bin": "AB",
    "data/parts/0": "",
    "data/shards/0": "",
    "data/logs/train/0": "",
    "data/runs/gain.txt": "2\n",
    "data/runs/second/notes.txt": "",
    "tools/notes.py": "# TODO\n",
    "tools/job.py": "print(2)\n",
    "tools/level.py": "from pathlib import Path\n\nimport units\n\nprint(units.convert(float(Path('data/level.txt').read_text())) + 1)\n",
    "tools/units.py": "def convert(level):\n    return level * 3\n",
    "tools/rules.py": "def offset():\n    return 7\n",
}


def write_weights(root, level):
    from safetensors.numpy import save_file

    weight = np.linspace(-1, level, 54, dtype=np.float32).reshape(3, 2, 3, 3)
    save_file({"weight": weight, "bias": np.ones(3, np.float32)}, root / "data/convnet.safetensors")


def write_shift(root, level):
    import torch

    torch.save(torch.tensor(level), root / "data/shift.pt")


def write_levels(root, level):
    np.save(root / "data/levels.npy", np.array([1.0, level, 3.0]))


def build(repo, *, peer=False):
    """Fill and commit a new repository."""
    shutil.copytree(
        Path(__file__).with_name("zoo"), repo.path / "zoo", ignore=shutil.ignore_patterns("__pycache__")
    )
    repo.write(
        FILES | {f"baselines/fixtures/{name}_fixture.py": FIXTURE.format(name=name) for name in MODELS}
    )
    if peer:
        repo.write(
            {f"tests/test_{name}.py": PEER_TEST.format(name=name) for name in MODELS} | {"conftest.py": ""}
        )
    (repo.path / "data/current.txt").symlink_to("v1.txt")
    (repo.path / "data/latest").symlink_to("runs/second")
    write_weights(repo.path, 1.0)
    write_shift(repo.path, 0.5)
    write_levels(repo.path, 2.0)
    repo.adopt()
    return repo
