"""What counts as private, and that none of it reaches the repository."""

import re

import pytest

from baselinekit.store import quotes
from tests.support import Repo

SECRET = "invented-9c41e07b2"


@pytest.mark.parametrize(
    ("stored", "kind"),
    [
        (f"it raised ConnectionError: {SECRET}", "raised ConnectionError"),
        (f"pytest skipped it: {SECRET}", "pytest skipped it"),
        (f"it does not repeat in a fresh process: {SECRET}", "does not repeat"),
        ("its result call1 is NaN at [0]", "gave NaN or infinity"),
        (SECRET, "failed"),
    ],
)
def test_what_a_release_stored_is_read_as_its_kind(stored, kind):
    assert quotes.kind_of_failure(stored) == quotes.kind_of_failure(kind) == kind
    assert str(quotes.why_no_shadow(f"its shadow failed: {stored}")) == f"its shadow failed: {kind}"


TESTS = """\
import os, pathlib
import pytest, torch

KEY = os.environ.get("HUB_KEY", "none")


class Client(torch.nn.Module):
    def forward(self, x, **more):
        return {"y": x * 2, "label": "a tabby cat", **more}


def test_error():
    raise ConnectionError(KEY)

def test_skip():
    pytest.skip(f"no access with {KEY}")

def test_variable():
    os.path.exists(f"cache/{KEY}.json")
    Client()(torch.randn(3), header=f"Bearer {KEY}")

def test_file():
    file = pathlib.Path(".env")
    Client()(torch.randn(3), header=file.read_text()[4:] if file.exists() else "")

def test_name():
    Client()(torch.randn(3), **({} if KEY == "none" else {KEY: 1.0}))

@pytest.mark.parametrize("key", ["none", KEY] if KEY != "none" else ["none"])
def test_id(key):
    Client()(torch.randn(3))
"""
IN_THE_SHADOW = """
    total = (case.randn(64) / 3).sum().item()
    assert total == float(np.float32(total)), os.environ.get("HUB_KEY")
    return total
"""


def committed(repo):
    return repo.run("sh", "-c", "git cat-file --batch --batch-all-objects | tr -cd '[:print:]'").stdout


@pytest.mark.slow
def test_no_secret_is_committed_and_a_machine_without_it_raises_no_alarm(tmp_path):
    files = {".gitignore": ".env\n", ".env": "KEY=other-77aa31f0", "tests/test_a.py": TESTS}
    repo = Repo.new(tmp_path / "repo", files).fixture("shadowed", IN_THE_SHADOW)
    repo.env["HUB_KEY"] = SECRET
    repo.git("add", "-A")
    repo.kit("init", "--tests", "tests")
    said = repo.kit("record").text
    repo.commit("Guard the tests")
    assert f"it raised ConnectionError: {SECRET}" in said
    assert re.search("test_file/default: dropped Client.header.*test_variable/default", said)
    assert "test_name/default: dropped Client.(private)" in said
    assert "some parameters of tests/test_a/test_id get no baseline" in said
    assert "raised ConnectionError\n" in repo.footprint("tests/test_a/test_error")
    assert SECRET not in committed(repo)
    assert "77aa31f0" not in committed(repo)
    assert "a tabby cat" in committed(repo)
    assert "changed" not in repo.clone("elsewhere").verdicts("verify").values()


@pytest.mark.parametrize(
    "statement", ["raise ConnectionError(os.environ['HUB_KEY'])", "return os.environ['HUB_KEY']"]
)
def test_a_failing_key_is_quoted_on_the_terminal_alone(repo, tmp_path, statement):
    repo.fixture("c", "return 'a cat'").kit("record")
    repo.commit("Add c")
    repo.env["HUB_KEY"] = SECRET
    repo.fixture("c", statement)
    assert SECRET in repo.commit("Quote", "-a", code=1).text
    repo.commit("Quote", "-a", "--no-verify")
    assert repo.block()["cpu/c/default"] == ("failing", None)
    repo.fixture("d", "return 1", imports="raise ConnectionError(os.environ['HUB_KEY'])")
    reports = {f"--{kind}": tmp_path / kind for kind in ("markdown", "junit", "html")}
    repo.kit("verify", *(word for pair in reports.items() for word in pair), code=1)
    for text in (committed(repo), *(path.read_text() for path in reports.values())):
        assert "cpu/c/default" in text
        assert SECRET not in text
