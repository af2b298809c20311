"""The README's loop. `.ci/versions` runs it on the oldest and the newest versions, without the tests' conftest.py."""

import pytest

from tests.support import Repo, fixture_file

MODEL = """\
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        return self.layer(x) / 3

    def encode(self, x):
        return self(x).mean(1)
"""
TESTS = """\
import torch

from model import Model


def test_backward(x):
    Model()(x).square().sum().backward()


def test_method(x):
    assert Model().encode(x).shape == (2, 8)


def test_named(x, baseline):
    baseline(y=Model()(x))
"""
FIXTURE = "return baselinekit.capture(case.init_weights(Model()), case.randn(2, 3, 8), layers=True)"
FILES = {
    ".gitignore": "__pycache__\n.pytest_cache\n",
    "model.py": MODEL,
    "conftest.py": "collect_ignore = ['tests/live']\n",
    "tests/unit/conftest.py": "import pytest, torch\n\n\n@pytest.fixture\ndef x():\n    return torch.randn(2, 3, 8)\n",
    "tests/unit/test_model.py": TESTS,
    "tests/package/__init__.py": "",
    "tests/package/test_inside.py": "import torch\n\n\ndef test_tanh():\n    torch.nn.Tanh()(torch.ones(2) / 3)\n",
    "tests/live/test_live.py": "import torch\n\n\ndef test_tanh():\n    torch.nn.Tanh()(torch.ones(2))\n",
    "baselines/fixtures/encoder.py": fixture_file("encoder", FIXTURE, imports="from model import Model"),
}
OF_MODEL = ["cpu/encoder/default"] + [
    f"cpu/tests/unit/test_model/test_{name}/default" for name in ("backward", "method", "named")
]
KEYS = [*OF_MODEL, "cpu/tests/package/test_inside/test_tanh/default"]


@pytest.mark.slow
def test_record_commit_be_stopped_record_again_and_verify(tmp_path):
    repo = Repo.new(tmp_path / "repo", FILES)
    repo.git("add", "-A")
    repo.kit("init", "--tests", "tests")
    assert repo.verdicts("record") == dict.fromkeys(KEYS, "new")
    assert [key for key in KEYS if not repo.ref(key).get("shadow")] == []
    repo.commit("Add baselines")

    repo.replace("model.py", "/ 3", "/ 3.0001")
    stopped = repo.commit("Tidy", "-a", code=1).text
    assert "the logic changed" in stopped
    repo.kit("record", "--reason", "A little smaller")
    repo.commit("Shrink", "-a")
    assert repo.block() == dict.fromkeys(OF_MODEL, ("changed", "A little smaller"))

    repo.replace("model.py", "self.layer(x)", "(self.layer(x) + 2 - 2)")
    results = repo.results("verify")
    assert {results[key]["cause"] for key in OF_MODEL} == {"rounding"}
    repo.run("python", "-m", "pytest", "tests", "-k", "test_named")
    assert repo.json("coverage")["keys"] == len(KEYS)
