"""What released versions wrote into users' repositories goes on working. Never make that data anew."""

import pytest

from tests.support import CHECKOUT, A, B, Repo

RELEASE = CHECKOUT / "tests/release-0.1.0"


@pytest.fixture
def old(empty):
    empty.git("clone", "-q", "-b", "main", RELEASE / "history.bundle", "../old")
    repo = Repo(empty.path.with_name("old"))
    repo.env["CUDA_VISIBLE_DEVICES"] = ""
    repo.run("pre-commit", "install")
    return repo


def test_its_store_verifies_and_is_not_rewritten(old):
    before = old.store()
    unchanged = [A, B, "cpu/Double/small/default", "cpu/kinds/default"]
    expected = dict.fromkeys(unchanged, "unchanged") | {"cuda/kinds/default": "unmeasured"}
    assert old.verdicts("verify") == old.verdicts("record", "--all") == expected
    assert old.store() == before


def test_its_blocks_audit_and_read_back(old):
    old.kit("audit")
    assert [old.block(f"HEAD~{back}") for back in range(3)] == [
        {B: ("unchanged", None)},
        {"cpu/gone/default": ("removed", "obsolete")},
        {A: ("changed", 'three, "as in #1"')},
    ]
    assert [row["verdict"] for row in old.json("log", "a")["results"]] == ["changed", "new"]


def test_a_commit_goes_through_its_hook_script(old):
    old.scale("a", 4)
    assert old.follow(old.commit("Four", "-a", code=1), "four") == ['baselinekit record --reason "..."']
    old.commit("Four", "-a")
    assert old.block() == {A: ("changed", "four")}
    assert "hook.sh" not in old.git("show", "--name-only", "--format=")
    old.assert_true()


def test_its_bundle_is_recorded(old):
    old.scale("b", 7)
    assert old.verdicts("record", "--from", RELEASE / "scale-b-7.zip", "--reason", "seven") == {B: "changed"}
    old.commit("Seven", "-a")
    assert old.block() == {B: ("changed", "seven")}
    old.assert_true()


def test_init_upgrades_its_hook_entries(old):
    old.kit("init")
    assert "entry: sh baselines/hook.sh" not in old.read(".pre-commit-config.yaml")
    old.commit("Upgrade")
    old.scale("a", 4)
    assert A in old.commit("Four", "-a", code=1).text
