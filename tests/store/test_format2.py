"""A store with shadows and unedited tests, as the release of format 2 wrote it. Never make that data anew."""

import pytest

from tests.support import CHECKOUT, Repo

DATA = CHECKOUT / "tests/store/format2"
SECRET = "invented-9c41e07b2"
"""That release stored it in a footprint, a ref and two objects."""
CLIENT = "cpu/tests/test_net/test_client/default"
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("format 2")]


@pytest.fixture
def old(empty):
    empty.git("clone", "-q", "-b", "main", DATA / "history.bundle", "../old")
    repo = Repo(empty.path.with_name("old"))
    repo.env["HUB_KEY"] = SECRET
    repo.run("pre-commit", "install")
    return repo


def files_with_the_secret(repo):
    return repo.git("grep", "--cached", "-l", SECRET, code=None).split()


def test_it_verifies_and_the_next_record_takes_its_text_out(old):
    results = old.results("verify", env={"ATEN_CPU_CAPABILITY": "default"})
    assert (
        results.pop("cpu/tests/test_net/test_login/default")["detail"]
        == "left out when it was recorded: raised ConnectionError"
    )
    assert [each["verdict"] for each in results.values()] == ["unchanged"] * 10
    # Its commit stands in for the baseline, and runs under the same kernels.
    assert results["cpu/tests/test_net/test_backward/default"]["judged_by"] == "bits"

    assert len(files_with_the_secret(old)) == 4
    old.kit("record")
    assert files_with_the_secret(old) == []
    old.commit("Upgrade")
    assert {key: entry for key, entry in old.block().items() if entry[1]} == {
        CLIENT: ("changed", "Keep only checks of the text")
    }
    assert SECRET not in old.message()
    old.kit("audit")
    assert old.verdicts("record") == {}


def test_its_bundle_is_recorded_with_the_shadows(old):
    old.replace("net.py", "GAIN = 1.5", "GAIN = 2.5")
    results = old.results("record", "--from", DATA / "gain.zip", "--reason", "More gain")
    assert [(each["verdict"], each["cause"]) for each in results.values()] == [("changed", "logic")] * 3
    assert all(old.ref(key)["shadow"] for key in results)
    # The test was measured in another way, so only a commit can stand in for its baseline.
    assert "its ref is in no commit yet" in old.kit("verify", *results, code=1).stdout
    old.commit_unhooked("More gain")
    old.kit("verify", *results)


def test_its_refs_stop_a_loss_of_precision_and_gain_their_evidence_without_a_reason(old):
    keys = ["cpu/router/bfloat16", "cpu/moments/default"]
    old.replace("net.py", "scores.argmax", "scores.sigmoid().argmax")
    old.replace("net.py", "x.var(-1, correction=0)", "(x * x).mean(-1) - x.mean(-1) ** 2")
    assert [each["cause"] for each in old.results("verify", *keys, code=1).values()] == ["precision"] * 2

    old.git("checkout", "net.py")
    before = [old.ref(key) for key in keys]
    old.kit("record", "--all")
    assert [(each["format"], each["sha256"]) for each in map(old.ref, keys)] == [
        (4, each["sha256"]) for each in before
    ]
    old.commit("Upgrade")
    assert [old.block()[key] for key in keys] == [("unchanged", None)] * 2
    old.kit("verify")
    old.kit("audit")
