"""An edit that keeps a test from running, or takes a shadow away, needs a reason. What only this machine does is none."""

import pytest

from tests.support import Repo

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("lost")]

LIBRARY = """\
import os

import torch

READY = True


def scale(x):
    return x * 1.1


def norm(x):
    size = x.square().mean(-1, keepdim=True)
    if "NO_KERNEL" in os.environ:
        size = torch.from_numpy(size.numpy() * 3 / 3)
    return x / size.sqrt()


def summary(x):
    return x * 1.1, x.sum(-1) / 3
"""
HEAD = "import os\n\nimport pytest\nimport torch\n\nimport library\n\nON = library.READY and 'OFF' not in os.environ\n"
FILES = {
    ".gitignore": "__pycache__\n",
    "baselinekit.toml": "tests = ['tests']\n",
    "library.py": LIBRARY,
    "tests/test_a.py": HEAD
    + """
@pytest.mark.skipif(not ON, reason="not ready")
def test_marked():
    library.scale(torch.ones(2))

def test_within():
    ON or pytest.skip("not ready")
    library.scale(torch.ones(3))

def test_expected_to_fail():
    ON or pytest.xfail("not ready")
    library.scale(torch.ones(4))

def test_norm():
    library.norm(torch.randn(4, 16))

def test_summary():
    library.summary(torch.randn(4, 16))
""",
    "tests/test_b.py": HEAD
    + """
ON or pytest.skip("not ready", allow_module_level=True)

def test_in_file():
    library.scale(torch.ones(5))
""",
}
NAMES = ("test_a/test_marked", "test_a/test_within", "test_a/test_expected_to_fail", "test_b/test_in_file")
SKIPPABLE = [f"cpu/tests/{name}/default" for name in NAMES]
NORM, SUMMARY = (f"cpu/tests/test_a/test_{name}/default" for name in ("norm", "summary"))


@pytest.fixture(scope="module")
def adopted(tmp_path_factory):
    return Repo.new(tmp_path_factory.mktemp("lost") / "repo", FILES).adopt()


@pytest.fixture
def suite(adopted, tmp_path):
    return adopted.copy(tmp_path / "repo")


def having(verdict, verdicts):
    return {key for key in verdicts if verdicts[key] == verdict}


def test_an_edit_that_makes_tests_skip_is_stopped_until_it_has_a_reason(suite):
    suite.replace("library.py", "READY = True", "READY = False")
    stopped = suite.commit("Switch off", "-a", code=1)
    assert "the change keeps it from running" in stopped.text
    suite.kit("record", code=1)
    suite.follow(stopped, "Not ready")
    suite.commit("Switch off", "-a")
    assert {key: suite.block()[key] for key in SKIPPABLE} == dict.fromkeys(
        SKIPPABLE, ("removed", "Not ready")
    )
    suite.assert_true()


def test_verify_finds_such_an_edit_that_went_past_the_hook(suite):
    suite.replace("library.py", "READY = True", "READY = False")
    suite.commit_unhooked("Switch off")
    suite.write({"README.md": "Later.\n"}).commit_unhooked("Go on")
    assert having("removed", suite.verdicts("verify", code=1)) == set(SKIPPABLE)


def test_a_skip_that_is_only_this_machines_stays_unmeasured(suite):
    assert having("unmeasured", suite.verdicts("verify", env={"OFF": "1"})) == set(SKIPPABLE)
    suite.replace("library.py", "READY = True", "READY = bool(1)")
    suite.git("add", "-A")
    assert having("unmeasured", suite.verdicts("check", env={"OFF": "1"})) == set(SKIPPABLE)


@pytest.mark.parametrize(
    ("file", "old", "new", "key"),
    [
        ("library.py", '"NO_KERNEL" in os.environ', "True", NORM),
        ("library.py", "x.sum(-1) / 3", "(x.numpy() / 3).sum(-1)", SUMMARY),
        ("baselinekit.toml", "tests =", "shadow = false\ntests =", NORM),
    ],
    ids=["NumPy in the middle", "of one output", "switched off"],
)
def test_an_edit_that_takes_a_shadow_away_needs_a_reason(suite, file, old, new, key):
    suite.replace(file, old, new)
    result = suite.results("verify", key, code=1)[key]
    assert (result["verdict"], "had a shadow, and now has none" in result["detail"]) == ("changed", True)
    suite.kit("record", key, code=1)
    suite.kit("record", "--all", "--reason", "Simpler")
    suite.commit("Simplify", "-a")
    assert suite.block()[key] == ("changed", "Simpler")
    suite.kit("verify")


def test_a_shadow_that_only_this_machine_lacks_leaves_the_verdict_to_the_rule(suite):
    for edit in ("x * 1.1", "1.1 * x"):
        suite.replace("library.py", "x * 1.1", edit)
        result = suite.results("verify", NORM, env={"NO_KERNEL": "1"})[NORM]
        assert (result["verdict"], result["judged_by"]) == ("unchanged", "rule")


def test_an_output_that_stops_repeating_is_a_change_also_where_a_bundle_would_drop_it(suite, tmp_path):
    suite.replace("library.py", "x.sum(-1) / 3\n", "x.sum(-1) / 3, 1.5\n")
    suite.kit("record", "--reason", "A third result")
    suite.commit("A third result", "-a")
    suite.replace("library.py", "/ 3, 1.5", "/ 3, float(os.getpid())")
    assert suite.verdicts("verify", SUMMARY, "--bundle", str(tmp_path / "b.zip"), code=1) == {
        SUMMARY: "changed"
    }
