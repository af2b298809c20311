"""What a test keeps is the same under any tool, and what it cannot keep is said."""

import re

import pytest

from tests.support import Repo

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kept")]

LIBRARY = """\
import os

import torch


class Wrapped(torch.Tensor):
    def __new__(cls, like):
        return torch.Tensor._make_wrapper_subclass(cls, like.shape)

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


def timed(x):
    return {"y": x.sin(), "id": os.urandom(8).hex()}


class Giving(torch.nn.Module):
    def forward(self, result):
        return result


class Stepping(torch.nn.Linear):
    def steps(self, x):
        for _ in range(2):
            x = self(x)
        return x.sin()
"""
TESTS = """\
import bdb
import ipaddress
import os
import sys

import pytest
import torch

from library import Giving, Stepping, Wrapped, timed


def test_partly():
    x = torch.ones(2)
    state = type("State", (), {})()
    state.weights, state.loss = x, 0.5
    for _ in range(3):
        Giving()({"kept": x, "wrapped": Wrapped(x), "meta": x.to("meta"), "address": ipaddress.ip_address(1), "state": state})
    Giving()({"number": 0.5})


def test_not_at_all():
    Giving()(Wrapped(torch.ones(2)))


def test_method():
    model, lines = Stepping(3, 3), []

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code.co_name == "steps":
                lines.append(frame.f_lineno)

    def run():
        model.steps(torch.ones(3))

    if "DEBUGGER" in os.environ:
        Debugger().runcall(run)
        assert len(lines) == 6
    else:
        run()


def test_timed():
    timed(torch.ones(3))


def test_sees_no_accelerator():
    assert not (torch.backends.mps.is_available() or torch.xpu.is_available() or torch.xpu.device_count())
    Giving()(torch.ones(1))


@pytest.fixture
def drawn():
    return torch.randn(8)


def test_named(drawn, baseline, request):
    baseline(y=(drawn * 1.1).sin() * request.config.getoption("gain"))


def test_amplified(baseline):
    x = torch.linspace(1, 2, 64) / 3
    large = x + 4000 if torch.get_num_threads() == 1 else x + 3000 + 1000 + x / 2 - x / 2
    baseline(y=large - 4000)
"""
FILES = {
    ".gitignore": "__pycache__\n.pytest_cache\n.coverage*\n",
    "baselinekit.toml": "tests = ['tests']\npreload = ['drivers']\n",
    "conftest.py": "def pytest_addoption(parser):\n    parser.addoption('--gain', type=float, default=1)\n",
    "coverage.ini": "[run]\npatch = subprocess\n",
    "library.py": LIBRARY,
    "tests/test_a.py": TESTS,
    # An installed package that makes this machine look like one with other accelerators.
    "../packages/drivers.py": "import torch\ntorch.backends.mps.is_available = torch.xpu.is_available = lambda: True\n",
    "../packages/drivers-1.dist-info/RECORD": "drivers.py,,\n",
    "../packages/drivers-1.dist-info/METADATA": "Name: drivers\nVersion: 1\n",
}
METHOD = "cpu/tests/test_a/test_method/default"


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    repo = Repo.new(tmp_path_factory.mktemp("kept") / "repo", FILES)
    repo.git("add", "-A")
    repo.first_record = repo.json("record", env={"PYTHONPATH": str(repo.path.parent / "packages")})
    return repo


def test_record_names_once_each_output_that_is_not_kept(suite):
    named = {
        each.split("/")[3]: re.search(r"would pass: (.*)\. To keep them", each)[1]
        for each in suite.first_record["warnings"]
        if "not kept" in each
    }
    assert named == {
        "test_partly": "Wrapped() (Wrapped), Giving()().wrapped (Wrapped), Giving()().meta (on the meta device)",
        "test_not_at_all": "Wrapped() (Wrapped), Giving()() (Wrapped)",
    }


def test_text_that_does_not_repeat_is_dropped_and_the_rest_is_kept(suite):
    key = "cpu/tests/test_a/test_timed/default"
    assert (
        f"{key}: dropped timed().id, which differs from one run to the next."
        in suite.first_record["warnings"]
    )
    assert suite.ref(key)["shadow"]
    assert suite.results("verify", key)[key]["judged_by"] == "bits"


def test_a_test_sees_no_accelerator(suite):
    assert suite.ref("cpu/tests/test_a/test_sees_no_accelerator/default")["sha256"]


def test_a_method_keeps_the_same_under_a_debugger_and_under_coverage(suite):
    assert suite.results("verify", METHOD, env={"DEBUGGER": "1"})[METHOD]["judged_by"] == "bits"
    suite.run("coverage", "run", "--rcfile=coverage.ini", "-m", "baselinekit", "verify", METHOD)


def test_our_own_coverage_sees_the_lines_of_a_method(suite):
    assert [each["function"] for each in suite.json("coverage")["unguarded"]] == [
        "Wrapped.__torch_dispatch__"
    ]


def test_plain_pytest_judges_the_values_that_the_test_passed(suite):
    said = suite.run("pytest", "-k", "test_named", "--gain=1.01", code=1).stdout
    assert re.search(r"changed +cpu/tests/test_a/test_named/default .*y off by", said)
    assert "only in this pytest run" in said


def test_plain_pytest_passes_other_rounding_even_if_it_is_amplified(suite):
    threads = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "MKL_DYNAMIC": "0"}
    said = suite.run("pytest", "-k", "test_named or test_amplified", "--gain=1.0000002", env=threads).stdout
    assert "2 passed" in said
