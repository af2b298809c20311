"""`upgrade`, on stores that earlier releases wrote. Never make that data anew."""

from typing import NamedTuple

import pytest

from tests.support import CHECKOUT, A, Repo

pytestmark = pytest.mark.slow
KINDS, UPGRADED = "cpu/kinds/default", "Upgrade baselinekit"
TEST = "cpu/tests/test_a/test_{}/default".format


class Stored(NamedTuple):
    bundle: str
    key: str
    """One that today's release measures or judges in another way."""
    edit: tuple[str, str, str]
    """A change to that key."""


FIXTURES = Stored("release-0.1.0/history.bundle", KINDS, ("baselines/fixtures/kinds.py", "1 / n", "2 / n"))
SUITE = Stored("release-0.1.0/suite.bundle", TEST("method"), ("library.py", "argmax", "argmin"))
SHADOWS = Stored(
    "store/format2/history.bundle",
    "cpu/tests/test_net/test_backward/default",
    ("net.py", "= 1.5", "= 1.5001"),
)
TIES = Stored("release-0.2.0/suite.bundle", TEST("ranks"), ("library.py", "a + b", "a - b"))
ALL = pytest.mark.parametrize("stored", [FIXTURES, SUITE, SHADOWS, TIES], ids=lambda stored: stored.bundle)


def cloned(empty, stored):
    empty.git("clone", "-q", "-b", "main", CHECKOUT / "tests" / stored.bundle, "../old")
    repo = Repo(empty.path.with_name("old"))
    repo.env |= {"CUDA_VISIBLE_DEVICES": "", "HUB_KEY": "invented-9c41e07b2"}
    if (repo.path / ".pre-commit-config.yaml").exists():
        repo.run("pre-commit", "install")
    else:
        repo.kit("init")
        repo.commit("Add the hooks")
    return with_private_file(repo)


def with_private_file(repo):
    if "private" in repo.read(".gitignore"):
        repo.write({"private/staff.csv": "name,pay\nQuackenbush,81234.5\nFizzlewick,70321.25\n"})
    return repo


def shallow(repo):
    clone = repo.clone("shallow", "--depth=1")
    clone.env = repo.env
    return with_private_file(clone)


def failing(repo, *words, **options):
    verdicts = repo.verdicts(*words, code=None, **options)
    return {key for key, verdict in verdicts.items() if verdict not in ("unchanged", "unmeasured")}


@ALL
def test_a_store_verifies_as_it_is_and_without_its_history_once_upgraded(empty, stored):
    old = cloned(empty, stored)
    old.write({"notes.py": "LATER = 1\n"}).commit_unhooked("A later commit")
    before = old.store()
    old.kit("verify")
    assert old.store() == before

    old.kit("upgrade")
    assert old.git("status", "--porcelain").count("\n ") == 0  # All is staged.
    old.commit("Upgrade")
    old.kit("audit", "HEAD~1..HEAD")
    assert old.ref(stored.key)["format"] == 4
    report = shallow(old).json("verify")
    assert report["warnings"] == []
    assert {each["key"]: each["verdict"] for each in report["results"]}[stored.key] == "unchanged"

    old.kit("upgrade")
    assert old.git("status", "--porcelain") == ""


@ALL
def test_a_change_that_went_past_the_hook_is_changed_before_and_after(empty, stored):
    old = cloned(empty, stored)
    old.replace(*stored.edit)
    old.commit_unhooked("Past the hook")
    changed = failing(old, "verify")
    assert stored.key in changed
    assert "does not accept" in old.kit("upgrade").text
    old.commit("Upgrade")
    assert failing(shallow(old), "verify") == changed
    assert old.json("explain", stored.key)["commit"] != old.git("rev-parse", "HEAD")

    file, before, after = stored.edit
    old.replace(file, after, before)
    assert stored.key not in failing(old, "verify")


def test_the_hook_judges_by_the_old_commit_until_then(empty):
    old = cloned(empty, FIXTURES)
    old.replace(FIXTURES.edit[0], "def run", "def kinds")
    assert "baselinekit upgrade" in old.commit("Harmless", "-a", "--verbose").text + old.kit("verify").text
    assert old.block()[KINDS] == ("unchanged", None)
    old.replace(*FIXTURES.edit)
    old.follow(old.commit("Double", "-a", code=1), "twice")
    old.commit("Double", "-a")
    assert old.block()[KINDS] == ("changed", "twice")
    shallow(old).kit("verify")


def test_a_rename_passes_no_change_off_as_the_baseline(empty):
    old = cloned(empty, FIXTURES)
    old.replace(*FIXTURES.edit)
    old.replace(FIXTURES.edit[0], '"kinds"', '"sorts"')
    old.kit("mv", "kinds", "sorts")
    old.commit_unhooked("Rename, and double")
    assert failing(old, "verify") == {"cpu/sorts/default"}
    old.replace(FIXTURES.edit[0], "2 / n", "1 / n")
    assert failing(old, "verify") == set()


def test_what_no_release_measures_otherwise_is_held_to_the_stored_values(empty):
    """The old commit reads the new file too, so it would hide this."""
    old = cloned(empty, TIES)
    old.replace("private/staff.csv", "81234.5", "91234.5")
    assert failing(old, "verify") == {TEST("pay")}
    old.kit("upgrade")
    assert failing(old, "verify") == {TEST("pay")}


def test_without_the_commit_it_says_so_and_names_what_to_run(empty):
    clone = shallow(cloned(empty, FIXTURES))
    assert "git fetch --unshallow" in clone.results("verify", code=1)[KINDS]["detail"]
    said = clone.kit("upgrade", code=1).text
    assert "git fetch --unshallow" in said and 'baselinekit record kinds --reason "..."' in said
    assert (clone.ref(KINDS)["format"], clone.ref(A)["format"]) == (1, 4)
    clone.git("fetch", "--unshallow")
    clone.kit("upgrade")
    assert clone.ref(KINDS)["reason"] == UPGRADED


def test_tests_that_had_no_key_wait_for_it(empty):
    old = cloned(empty, SUITE)
    report = old.json("verify")
    assert TEST("function") not in [each["key"] for each in report["results"]]
    assert "test_function/default), of which an earlier baselinekit kept nothing" in " ".join(
        report["warnings"]
    )
    assert old.verdicts("upgrade") == {TEST("function"): "new"}


def test_it_updates_the_hooks_and_the_footprints(empty):
    old = cloned(empty, FIXTURES)
    old.kit("upgrade")
    assert "entry: sh baselines/hook.sh" not in old.read(".pre-commit-config.yaml")
    assert "format 3" in old.read("baselines/footprints/a.txt")
    old.commit("Upgrade")
    assert (old.block()[KINDS], old.block()[A]) == (("changed", UPGRADED), ("unchanged", None))
    assert old.json("show", KINDS, "--rev", "HEAD~1")["format"] == 1
    old.scale("a", 4)
    assert A in old.commit("Four", "-a", code=1).text


def test_a_key_of_another_machine_comes_through_a_bundle(empty):
    there = cloned(empty, FIXTURES)
    here = there.clone("here")
    there.kit("verify", "--bundle", "../there.zip")
    here.kit("upgrade", "--from", "../there.zip")
    assert (here.ref(KINDS)["reason"], here.ref(A)["format"]) == (UPGRADED, 4)
    here.commit_unhooked("Upgrade")
    shallow(here).kit("verify", env={"CUDA_VISIBLE_DEVICES": ""})
