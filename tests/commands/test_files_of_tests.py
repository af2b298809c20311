"""A test file runs as pytest runs it: in one process and one session, with fixtures in their own scopes."""

from pathlib import Path

import pytest

from tests.support import Repo

pytestmark = pytest.mark.slow

LIBRARY = """\
import functools

import torch

STEPS = []


def scale(x):
    return x * 2.0


def table():
    return torch.arange(3.0) * 0.5


cached_table = functools.cache(table)


def step():
    STEPS.append(1.5)
    return torch.tensor(sum(STEPS))
"""
HEAD = "import os, time, pytest, torch\nimport lib\n\ndef log(word):\n    print(os.getpid(), word, file=open(os.environ['LOG'], 'a'))\n\n"


def project(tmp_path, tests, config="jobs = 1\n", **more):
    files = {
        ".gitignore": "__pycache__\n.pytest_cache\n.hypothesis\n",
        "baselinekit.toml": f"tests = ['tests']\nshadow = false\n{config}",
        "lib.py": LIBRARY,
        "tests/test_it.py": HEAD + tests,
    }
    repo = Repo.new(tmp_path / "repo", files | more)
    repo.env["LOG"] = str(tmp_path / "log")
    repo.git("add", "-A")
    return repo


def recorded(repo):
    repo.first_record = repo.json("record")
    repo.commit_unhooked("Baselines")
    return repo


def logged(repo, *command):
    """The words that each process logged."""
    log, by_process = Path(repo.env["LOG"]), {}
    log.write_text("")
    repo.kit(*command)
    for process, word in map(str.split, log.read_text().splitlines()):
        by_process.setdefault(process, []).append(word)
    return list(by_process.values())


def by_test(results):
    return {key.split("/")[3]: result["verdict"] for key, result in results.items()}


def test_a_file_has_one_session_and_its_repeat_runs_backwards(tmp_path):
    tests = """
@pytest.fixture(scope="module")
def shared():
    log("up")
    yield lib.scale(torch.randn(3))
    log("down")

@pytest.mark.parametrize("name", "zam")
def test_it(shared, name):
    log(name)
    lib.scale(torch.randn(3))
"""
    repo = project(tmp_path, tests)
    assert logged(repo, "record") == [["up", "z", "a", "m", "down"], ["up", "m", "a", "z", "down"]]
    repo.commit_unhooked("Baselines")
    key = "cpu/tests/test_it/test_it/m"
    assert "runs_in_order" not in repo.ref(key)["provenance"]
    assert logged(repo, "verify", key) == [["up", "m", "down"]]
    assert "(fixture) lib.scale()" in repo.kit("show", key).stdout


def test_a_test_that_depends_on_those_before_it_always_runs_after_them(tmp_path):
    tests = """
def test_first():
    lib.step()

def test_other_values():
    log("second")
    lib.step()

def test_fails_alone():
    assert len(lib.STEPS) == 2
    lib.scale(torch.ones(1))
"""
    repo = recorded(project(tmp_path, tests))
    for name in ("test_other_values", "test_fails_alone"):
        key = f"cpu/tests/test_it/{name}/default"
        assert repo.ref(key)["provenance"]["runs_in_order"]
        assert repo.results("verify", key)[key]["judged_by"] == "bits"
    assert set(repo.verdicts("verify", "--isolate").values()) == {"unchanged"}


def test_one_that_any_other_test_prepares_is_no_alarm_by_itself(tmp_path):
    tests = """
@pytest.mark.parametrize("n", range(3))
def test_it(n):
    if not lib.STEPS:
        lib.STEPS.append(torch.randn(1))
    lib.scale(torch.randn(3))
"""
    repo = recorded(project(tmp_path, tests))
    key = "cpu/tests/test_it/test_it/1"
    assert "runs_in_order" not in repo.ref(key)["provenance"]
    assert repo.verdicts("verify", key) == {key: "unchanged"}


def test_what_runs_once_in_a_file_counts_for_all_its_tests(tmp_path):
    tests = "def test_a():\n    lib.cached_table().shape\n\ndef test_b():\n    lib.cached_table()\n"
    repo = recorded(project(tmp_path, tests))
    repo.replace("lib.py", "* 0.5", "* 0.6")
    repo.git("add", "-A")
    assert by_test(repo.results("check", code=1)) == {"test_a": "changed", "test_b": "changed"}


def test_a_crash_or_a_hang_costs_only_its_own_test(tmp_path):
    names = ("before", "crash", "between", "hang", "leave", "after")
    bodies = {"crash": "os.abort()", "hang": "time.sleep(99)", "leave": "pytest.exit('enough')"}
    tests = "".join(f"def test_{name}():\n    {bodies.get(name, 'lib.table()')}\n\n" for name in names)
    results = project(tmp_path, tests, "jobs = 1\ntimeout = 3\n").results("record")
    assert by_test(results) == {f"test_{name}": "error" if name in bodies else "new" for name in names}


def test_idle_cores_share_a_long_file(tmp_path):
    tests = "@pytest.mark.parametrize('n', range(16))\ndef test_it(n):\n    log(n); time.sleep(0.25); lib.table()\n"
    repo = recorded(project(tmp_path, tests, "jobs = 2\n"))
    runs = logged(repo, "verify")
    assert len(runs) == 2
    assert sorted(map(int, runs[0] + runs[1])) == list(range(16))
    assert sorted(len(logged(repo, "verify", "--shard", f"{number}/2")) for number in (1, 2))[0] == 0


def test_helpers_base_classes_doctests_and_hypothesis_are_watched(tmp_path):
    tests = """
import unittest
from hypothesis import given, strategies
from helpers import check
from product.testing import Base

def test_helper():
    check(torch.randn(3))

class TestInherited(Base, unittest.TestCase):
    pass

@given(strategies.floats(-9, 9))
def test_generated(number):
    lib.scale(torch.tensor(number))
"""
    more = {
        "baselinekit.toml": "tests = ['tests', 'product']\nshadow = false\n",
        "pytest.ini": "[pytest]\naddopts = --doctest-modules\n",
        "tests/helpers.py": "import lib\ndef check(x):\n    assert lib.scale(x).shape == (3,)\n",
        "product/__init__.py": "",
        "product/testing.py": "import lib, torch\nclass Base:\n    def test_it(self):\n        lib.scale(torch.ones(2))\n",
        "product/half.py": 'def half(x):\n    """\n    >>> half(3.0) > 0\n    True\n    """\n    return x / 2\n',
    }
    repo = recorded(project(tmp_path, tests, **more))
    repo.write({"lib.py": LIBRARY + "\nCONSTANTS = 0.125, 7.75, -3.5\n"})
    assert list(repo.verdicts("verify").values()) == ["unchanged"] * 4
    repo.replace("lib.py", "* 2.0", "* 2.1")
    repo.replace("product/half.py", "/ 2", "/ 4")
    assert list(repo.verdicts("verify", code=1).values()) == ["changed"] * 4
    assert "--reason" in repo.kit("record", "product/half", code=None).text
