"""An existing pytest suite as baselines."""

import json
import re

import pytest

from tests.support import Repo

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("suites")]

LIBRARY = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.inner, self.drop, self.outer = nn.Linear(4, width), nn.Dropout(0.2), nn.Linear(width, 2)

    def forward(self, x):
        return self.outer(self.drop(self.inner(x).tanh())) * 2.0

    def encode(self, x):
        return self.inner(x) * 3.0

    def never_called(self, x):
        return x + 1


class Halving(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * 0.5
"""
OTHER = (
    "from torch import nn\n\n\nclass Other(nn.Module):\n    def forward(self, x):\n        return x.sin()\n"
)
CONFTEST = """\
import os

import pytest
import torch

with open(os.environ["COUNTER"], "a") as file:
    file.write("conftest\\n")


def pytest_configure():
    os.makedirs(os.environ["COUNTER"] + "-weights", exist_ok=True)  # Nothing cleans it up, so keys may share it.


@pytest.fixture
def x():
    return torch.randn(30, 4)
"""
TESTS = """\
import os
import random
import time
import unittest

import pytest
import torch

from library import Halving, Net

with open(os.environ["COUNTER"], "a") as file:
    file.write("tests\\n"), time.sleep(0.1)  # A quicker import is not worth sharing.
GENERATOR = random.Random()


def test_shape(x, tmp_path):
    (tmp_path / "note").write_text("")
    assert Net()(x).shape == (30, 2)


def test_gradients(x):
    Halving.apply(Net()(x)).sum().backward()


def test_method(x):
    Net().encode(x)


def test_long_loop(x):
    model = Net()
    for _ in range(200):
        model(x).sum().backward()


@pytest.mark.parametrize("name", ["a b/c", "A", "a", "", "é" * 200, "CON", object()], ids=str)
def test_ids(name):
    Net()(torch.ones(1, 4) * GENERATOR.random())


def test_nothing():
    assert 1 + 1 == 2


@pytest.mark.parametrize("calls", [True, False])
def test_sometimes(calls, x):
    if calls:
        Net()(x)


class Mixin:
    def test_output(self):
        self.assertEqual(self.model(torch.rand(3, 4)).shape, (3, 2))


class WideTests(Mixin, unittest.TestCase):
    def setUp(self):
        self.model = Net(16)


def test_broken(x):
    assert Net()(x).shape == (1, 1)


def test_nan():
    Net()(torch.full((1, 4), float("nan")))


def test_chance():
    Net()(torch.tensor([list(os.urandom(4))]) / 255)


def test_slow(x):
    time.sleep(4.5)
    Net()(x)


@pytest.mark.skip(reason="needs a GPU")
def test_skipped():
    pass
"""
OTHER_TESTS = """\
import torch

from other import Other


def test_other():
    Other()(torch.randn(20))


def test_named(baseline):
    y = Other()(torch.randn(20))
    baseline(y=y)
    y.zero_()
    baseline({"count": 3})
"""
FILES = {
    ".gitignore": "__pycache__\n.pytest_cache\n",
    "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["."]\naddopts = "-x --dist loadfile"\n\n[tool.baselinekit]\nhook_seconds = 4  # Mine.\n',
    "library.py": LIBRARY,
    "other.py": OTHER,
    "tests/conftest.py": CONFTEST,
    "tests/test_net.py": TESTS,
    "tests/test_other.py": OTHER_TESTS,
    "tests/test_unimportable.py": "import no_such_package\n",
}
NET, NAMED = "cpu/tests/test_net", "cpu/tests/test_other/test_named/default"
SHAPE = f"{NET}/test_shape/default"


@pytest.fixture(scope="module")
def adopted(tmp_path_factory):
    repo = Repo.new(tmp_path_factory.mktemp("suite") / "repo", FILES)
    repo.env["COUNTER"] = str(repo.path.parent / "counter")
    repo.commit_unhooked("A library")
    repo.kit("init", "--tests", "tests")
    repo.first_record = repo.kit("record").text
    repo.commit("Guard the tests")
    repo.kit("daemon", "start")
    yield repo
    repo.kit("daemon", "stop")


@pytest.fixture
def suite(adopted):
    head = adopted.git("rev-parse", "HEAD")
    yield adopted
    adopted.git("reset", "-q", "--hard", head)
    adopted.git("clean", "-qfd")


def staged(repo, path, old, new):
    repo.replace(path, old, new)
    repo.git("add", "-A")


def failing(results):
    return {key.split("/")[3] for key, each in results.items() if each["verdict"] == "changed"}


def test_three_commands_guard_a_suite_and_edit_none_of_it(suite):
    assert suite.git("status", "--porcelain") == ""
    assert set(suite.git("diff", "--name-only", "HEAD^", "--", ":!baselines").split()) == {
        "pyproject.toml",
        ".pre-commit-config.yaml",
    }
    assert 'hook_seconds = 4  # Mine.\ntests = ["tests"]' in suite.read("pyproject.toml")
    assert re.search(r"The store now weighs \d+ KB", suite.first_record)
    keys = {key for key, (verdict, _) in suite.block().items() if verdict == "new"}
    assert {SHAPE, NAMED, f"{NET}/WideTests/test_output/default", f"{NET}/test_sometimes/True"} <= keys
    assert len([key for key in keys if "/test_ids/" in key]) == 7
    assert len(keys) == 16
    assert all(suite.ref(key)["shadow"] and suite.object(key).stat().st_size < 12_500 for key in keys)
    suite.kit("audit")


def test_what_cannot_be_guarded_gets_one_line_and_stops_nothing(suite):
    said_and_kept = {
        "broken": ("AssertionError", "raised AssertionError"),
        "nan": ("is NaN", "gave NaN or infinity"),
        "chance": ("does not repeat", "does not repeat"),
        "skipped": ("needs a GPU", "pytest skipped it"),
    }
    results = suite.results("verify", env={"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE"})
    for name, (said, kept) in said_and_kept.items():
        assert re.search(rf"test_{name}/default .*{said}", suite.first_record)
        assert results[f"{NET}/test_{name}/default"]["verdict"] == "unmeasured"
        assert results[f"{NET}/test_{name}/default"]["detail"] == f"left out when it was recorded: {kept}"
    assert "tests/test_unimportable.py cannot be imported" in suite.first_record
    assert re.search("too slow for a hook.*test_slow", suite.first_record)
    assert (results[SHAPE]["verdict"], results[f"{NET}/test_slow/default"]["verdict"]) == (
        "unchanged",
        "unchanged",
    )
    assert not any("test_nothing" in key or key.endswith("/False") for key in results)


def test_list_leaves_out_the_tests_that_keep_nothing(suite):
    listed = suite.results("list")
    assert SHAPE in listed
    assert not any("test_nothing" in key for key in listed)


def test_files_are_collected_once_for_all_their_keys(suite):
    counter = suite.path.parent / "counter"
    counter.write_text("")
    suite.kit("verify", "tests/test_net/test_ids", "tests/test_other")
    assert sorted(counter.read_text().split()) == ["conftest", "tests"]


@pytest.mark.parametrize(
    ("old", "new", "tests"),
    [
        ("* 0.5", "* 0.50001", {"test_gradients"}),
        ("* 3.0", "* 3.0001", {"test_method"}),
    ],
)
def test_the_hook_runs_just_the_files_that_an_edit_reaches(suite, old, new, tests):
    staged(suite, "library.py", old, new)
    results = suite.results("check", code=1)
    assert failing(results) == tests
    assert results[f"{NET}/test_slow/default"]["detail"] == "too slow for a hook"
    assert NAMED not in results


def test_a_refactor_is_rounding_and_an_intended_change_is_recorded(suite):
    staged(suite, "other.py", "x.sin()", "2 * (x / 2).sin() * (x / 2).cos()")
    assert suite.results("check")[NAMED]["cause"] == "rounding"
    staged(suite, "other.py", "2 * (", "2.001 * (")
    suite.follow(suite.commit("Scale", code=1))
    suite.commit("Scale")
    assert suite.block()[NAMED] == ("changed", "as advised")


def test_a_test_that_starts_to_fail_is_an_error_and_one_that_keeps_nothing_is_removed(suite):
    staged(suite, "tests/test_other.py", "    Other()(torch.randn(20))\n", "    pass\n")
    staged(suite, "tests/test_other.py", "y.zero_()", "assert not y.any()")
    results = suite.results("check", code=1)
    assert {key.split("/")[3]: each["verdict"] for key, each in results.items()} == {
        "test_other": "removed",
        "test_named": "error",
    }
    assert "tests/test_other.py:13" in results[NAMED]["detail"]
    assert suite.results("record", "--reason", "Less", code=1)[NAMED]["held"] is None


def test_a_file_that_an_edit_makes_skip_is_removed(suite):
    staged(
        suite,
        "tests/test_other.py",
        "import torch\n",
        "import pytest\nimport torch\n\npytest.importorskip('absent')\n",
    )
    assert set(suite.verdicts("check", code=1).values()) == {"removed"}


def test_new_files_and_tests_without_modules_stop_no_commit(suite):
    suite.write({"tests/notes.txt": "", "notes.txt": ""}).git("add", "-A")
    assert suite.results("check") == {}
    suite.write({"tests/test_more.py": "def test_sum():\n    assert 1 + 1\n"}).git("add", "-A")
    staged(
        suite,
        "tests/test_other.py",
        "def test_other",
        "import pytest\n@pytest.mark.skip\ndef test_later(): ...\ndef test_other",
    )
    suite.commit("More tests")


def test_a_mended_test_is_taken_in_when_it_is_named(suite):
    suite.replace("tests/test_net.py", "== (1, 1)", "== (30, 2)")
    assert suite.verdicts("record", "tests/test_net/test_broken") == {f"{NET}/test_broken/default": "new"}
    assert "without" not in suite.footprint("tests/test_net/test_broken")


@pytest.mark.parametrize("words", [(), ("-n", "2")])
def test_plain_pytest_fails_with_our_report_and_never_writes(suite, words):
    store = suite.store()
    suite.run("pytest", "tests/test_other.py::test_named", *words)
    suite.replace("other.py", "x.sin()", "x.sin() * 1.00001")
    said = suite.run("pytest", "tests/test_other.py", *words, code=None).stdout
    assert f"changed    {NAMED}  the logic changed" in said
    assert "baselinekit record tests/test_other/test_named" in said
    assert suite.store() == store


def test_plain_pytest_passes_other_rounding_and_names_the_command_for_a_new_test(suite):
    suite.replace("other.py", "x.sin()", "2 * (x / 2).sin() * (x / 2).cos()")
    new = "\n\ndef test_new(baseline):\n    baseline(one=1.0)\n"
    suite.write({"tests/test_other.py": OTHER_TESTS + new, "elsewhere/test_far.py": new})
    said = suite.run("pytest", "--maxfail=9", "tests/test_other.py", "elsewhere", code=1).stdout
    assert "2 failed, 2 passed" in said
    assert "no baseline yet. Run: baselinekit record tests/test_other/test_new" in said
    assert "Run: baselinekit init --tests elsewhere/test_far.py && baselinekit record" in said


def test_coverage_names_the_lines_that_no_key_runs(suite, tmp_path):
    suite.write({"unused.py": "def idle():\n    return 1\n"})
    found = json.loads(suite.kit("coverage", "--json", "--lcov", tmp_path / "lcov.info").stdout)
    assert found["unguarded"] == [
        {"file": "library.py", "function": "Net.never_called", "lines": [17]},
        {"file": "unused.py", "function": "idle", "lines": [1, 2]},
    ]
    library = (
        (tmp_path / "lcov.info").read_text().partition("SF:library.py\n")[2].partition("end_of_record")[0]
    )
    assert re.findall(r"DA:(\d+),0", library) == ["17"]
    assert "DA:11,1" in library


def test_coverage_since_a_revision_is_of_the_changed_lines(suite):
    suite.replace(
        "other.py", "return x.sin()", "if x.numel() > 99:\n            return x\n        return x.sin()"
    )
    assert suite.json("coverage", "--since", "HEAD")["unguarded"] == [
        {"file": "other.py", "function": "Other.forward", "lines": [7]}
    ]
    assert "2 keys ran 1 of 2 lines (50%)." in suite.kit("coverage", "--since", "HEAD").stdout


def test_the_hook_and_the_markdown_name_an_edited_function_that_no_key_runs(suite, tmp_path):
    staged(suite, "library.py", "x + 1", "x + 2")
    staged(
        suite,
        "library.py",
        "        return self.inner(x) * 3.0",
        "        y = self.inner(x)\n" + "\n" * 3 + "        return y * 3.0",
    )
    suite.run("sed", "-i", "/^slow /d", "baselines/footprints/tests/test_net/test_slow.txt")
    suite.git("add", "-A")
    assert [each["function"] for each in suite.json("check")["unguarded"]] == ["Net.never_called"]
    suite.kit("verify", "--since", "HEAD", "tests/test_net/test_method", "--markdown", tmp_path / "report.md")
    assert "No key runs Net.never_called in library.py" in (tmp_path / "report.md").read_text()


def test_an_idle_hook_names_one_too(suite):
    suite.write({"unused.py": "def idle():\n    return 1\n"}).git("add", "-A")
    assert "No key runs idle in unused.py" in suite.commit("Add idle").text


def test_a_bundle_of_one_shard_carries_tests(suite, tmp_path):
    suite.replace("other.py", "x.sin()", "x.cos()")
    suite.kit("verify", "tests/test_other", "--shard", "1/1", "--bundle", tmp_path / "b.zip", code=1)
    suite.git("add", "-A")
    assert suite.verdicts("record", "--from", tmp_path / "b.zip", "--reason", "Cosine")[NAMED] == "changed"
    assert suite.ref(NAMED)["shadow"]
    suite.commit("Cosine")


def test_explain_finds_the_line_and_sees_through_a_new_parameter(suite):
    suite.replace(
        "library.py",
        "        self.inner, self.drop,",
        "        self.gate = nn.Parameter(torch.randn(2) * 0)\n        self.inner, self.drop,",
    )
    suite.replace("library.py", "* 2.0", "* 2.0 + self.gate")
    assert suite.json("explain", f"{NET}/test_gradients/default")["same_function"] is True
    suite.replace("library.py", "gradient * 0.5", "gradient * 0.25")
    found = suite.json("explain", f"{NET}/test_gradients/default")
    assert (found["same_function"], found["first_operation"]) == (
        False,
        {"file": "library.py", "line": 28, "op": "aten.mul"},
    )


@pytest.mark.parametrize(
    ("path", "words"), [("nowhere", "is no Python file or folder"), ("baselines", "holds no test_*.py")]
)
def test_init_refuses_a_path_without_tests(empty, path, words):
    assert words in empty.kit("init", "--tests", path, code=2).stderr
    assert empty.git("status", "--porcelain") == ""
