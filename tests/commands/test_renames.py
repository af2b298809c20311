"""Keys that are renamed, or that only their own test moves."""

import pytest

from tests.support import A, B, Repo, model_fixture

pytestmark = pytest.mark.slow
FILE, C = "baselines/fixtures/a.py", "cpu/c/default"


def history(repo, *patterns):
    return [(row["key"], row["verdict"]) for row in repo.json("log", *patterns)["results"]]


def test_a_renamed_fixture_needs_no_reason_and_keeps_its_baseline_and_its_log(repo):
    before, small = repo.ref(A), "cpu/c/small"
    repo.write({FILE: model_fixture("a").replace('"a", ', '"c", variants={"small": {}}')})
    stopped = repo.commit("Rename", "-a", code=1)
    assert f"renamed    {small}  from a/default" in stopped.text
    assert repo.follow(stopped) == ["baselinekit record"]
    repo.commit("Rename", "-a")
    assert repo.block() == {A: ("removed", "renamed to c/small"), small: ("new", "renamed from a/default")}
    assert repo.ref(small) == before | {"reason": "renamed from a/default", "renamed_from": A}
    assert history(repo, "c") == [(small, "new"), (A, "new")]

    repo.change("a", 3)
    repo.git("reset", "--soft", "HEAD~2")
    repo.commit("Squash")
    assert repo.block()[small] == ("changed", "on purpose")
    assert history(repo, "c") == [(small, "changed"), (A, "new")]
    repo.assert_true()


@pytest.mark.parametrize(
    "first", [(), ("record",), ("mv", "a", "c")], ids=["at once", "after record", "after mv"]
)
def test_a_rename_hides_no_change(repo, first):
    repo.write({FILE: model_fixture("c", "a")})
    if first:
        repo.kit(*first)
    repo.scale("a", 3)
    refused = repo.results("record", "c", code=1)[C]
    assert (refused["verdict"], refused["renamed_from"]) == ("changed", A)
    assert "logits off by" in refused["drift"]
    repo.kit("record", "c", "--reason", "three")
    repo.commit("Rename", "-a")
    assert repo.block() == {A: ("removed", "renamed to c"), C: ("changed", "three")}
    assert '"renamed from a; loss' in repo.message()
    if not first:
        assert "logits off by" in repo.results("diff", "HEAD~")[C]["drift"]
        assert history(repo, "c") == [(C, "changed"), (A, "new")]
        repo.commit_unhooked(repo.message().replace(f"changed {C}", f"new {C}"), "--amend")
        assert f"{C} is changed, and the block says new" in repo.kit("audit", code=1).text


def test_verify_explain_and_a_bundle_find_a_rename_that_was_committed_without_the_hook(repo):
    repo.git("mv", FILE, "baselines/fixtures/c.py")
    repo.write({"baselines/fixtures/c.py": model_fixture("c", "a")}).scale("a", 3)
    repo.commit_unhooked("Rename")
    found = repo.results("verify", "--bundle", "../bundle.zip", code=1)
    assert (found[C]["verdict"], found[C]["moved_by"], found[A]["renamed_to"]) == ("changed", "code", C)
    assert repo.json("explain", "c")["moved_by"] == "code"
    assert "off by" in repo.kit("record", "c", "--from", "../bundle.zip", code=1).text
    repo.kit("record", "c", "--from", "../bundle.zip", "--reason", "three")
    repo.commit("Record")
    assert repo.block() == {A: ("removed", "renamed to c"), C: ("changed", "three")}
    assert "old_fixture" not in repo.ref(C)["provenance"]


def test_a_removal_is_never_taken_for_a_rename(repo):
    repo.write({FILE: model_fixture("c", "a")}).kit("record")
    repo.write({FILE: model_fixture("d", "a").replace("(3, 4)", "(5, 4)")}).scale("a", 3)
    found = repo.results("record", code=1)
    assert {key: each["verdict"] for key, each in found.items()} == {A: "removed", "cpu/d/default": "new"}
    assert "logits off by" in found[A]["drift"]


def test_swapped_names_swap_their_baselines(repo):
    before = repo.ref(A)["sha256"], repo.ref(B)["sha256"]
    repo.write({FILE: model_fixture("b", "a"), "baselines/fixtures/b.py": model_fixture("a", "b")})
    assert repo.follow(repo.commit("Swap", "-a", code=1)) == ["baselinekit record"]
    repo.commit("Swap", "-a")
    assert repo.block() == {A: ("changed", "renamed from b"), B: ("changed", "renamed from a")}
    assert (repo.ref(B)["sha256"], repo.ref(A)["sha256"]) == before
    repo.kit("audit")


def test_a_key_of_another_machine_is_renamed_along(repo):
    on_two = "platforms=['cpu', 'mps'], image={'mps': 'elsewhere'}"
    repo.write({FILE: model_fixture("a", options=on_two)}).kit("record")
    repo.write({"baselines/refs/mps/a/default.json": repo.read(f"baselines/refs/{A}.json")}).commit_unhooked(
        "Two"
    )
    repo.write({FILE: model_fixture("c", "a", on_two)})
    assert "mps/c/default  from a, and not measured here" in repo.kit("record").stdout
    assert repo.ref("mps/c/default")["sha256"] == repo.ref("mps/a/default")["previous"]
    assert "held" not in repo.kit("record").text
    repo.commit("Rename", "-a")


def test_explain_tells_the_code_from_the_fixture(repo):
    repo.replace(FILE, "(3, 4))", "(3, 4), seed=1)")
    assert repo.json("explain", A)["moved_by"] == "fixture"
    repo.replace("model_a.py", "x + 1", "x + 2")
    assert "Its own fixture moved it" in repo.kit("explain", A).stdout
    repo.scale("a", 3)
    assert repo.json("explain", A)["moved_by"] == "both"
    assert "a reason is needed" in repo.kit("record", code=1).stderr


NET = """\
import torch


class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * 0.5


def unused():
    return 1
"""
TESTS = """\
import pytest
import torch
from net import Net


class TestNet:
    @pytest.mark.parametrize("rows", [2, 3], ids=["two", "three"])
    def test_shape(self, rows, width):
        assert Net(width, 4)(torch.randn(rows, width)).shape == (rows, 4)
"""
CONFTEST = "import pytest\n\n\n@pytest.fixture\ndef width():\n    return 6\n"
OLD = ["cpu/tests/unit/test_net/TestNet/test_shape/three", "cpu/tests/unit/test_net/TestNet/test_shape/two"]
on_suite = pytest.mark.xdist_group("renames")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    files = {
        "net.py": NET,
        "tests/unit/test_net.py": TESTS,
        "tests/unit/conftest.py": CONFTEST,
        "baselinekit.toml": 'tests = ["tests"]\nhook_seconds = 200\n',
        ".gitignore": "__pycache__/\n",
    }
    repo = Repo.new(tmp_path_factory.mktemp("renames") / "repo", files).adopt()
    repo.git("tag", "start")
    return repo


@pytest.fixture
def suite(recorded):
    yield recorded
    recorded.git("reset", "-q", "--hard", "start")


@on_suite
def test_an_edit_to_a_test_needs_no_reason_unless_the_code_has_moved_it_too(suite):
    suite.replace("tests/unit/test_net.py", "        assert", "        torch.randn(1)\n        assert")
    suite.replace("net.py", "0.5", "0.6")
    assert "The code alone moves it" in suite.kit("record", code=1).text
    suite.write({"net.py": NET.replace("return 1", "return 2")})
    stopped = suite.commit("Draw more", "-a", code=1)
    assert "the test changed" in stopped.text
    assert "logic" not in stopped.text
    assert suite.follow(stopped) == ["baselinekit record"]
    assert {suite.ref(key)["reason"].partition(";")[0] for key in OLD} == {"The test changed"}


@on_suite
def test_a_folder_a_class_and_ids_are_renamed_while_the_model_changes(suite):
    suite.git("mv", "tests/unit", "tests/layers")
    renamed = TESTS.replace("TestNet", "TestLinear").replace('"two", "three"', '"b", "a"')
    suite.write({"tests/layers/test_net.py": renamed}).replace("net.py", "0.5", "0.6")
    found = [each for each in suite.results("record", code=1).values() if each["renamed_from"]]
    assert [each["renamed_from"] for each in found] == OLD
    assert all(each["cause"] == "logic" and "off by" in each["drift"] for each in found)


@on_suite
def test_mv_takes_a_test_file(suite):
    suite.git("mv", "tests/unit/test_net.py", "tests/unit/test_linear.py")
    moved = suite.json("mv", "tests/unit/test_net.py", "tests/unit/test_linear.py")["moved"]
    assert moved == {key: key.replace("test_net", "test_linear") for key in OLD}
    assert [suite.ref(key)["renamed_from"] for key in moved.values()] == OLD
    suite.commit("Move")
