"""The block stays true, and the user's words stay, under git's less usual settings."""

import subprocess

import pytest

from baselinekit.review import block
from baselinekit.review.messages import Message
from tests.support import A

GIT_VERSION = tuple(map(int, subprocess.check_output(["git", "version"]).split()[2].split(b".")[:2]))
NEWER_GIT = pytest.mark.skipif(GIT_VERSION < (2, 45), reason="needs git 2.45")
TRUE_BLOCK = f"[baselinekit:v1]\nunmeasured {A}\n  {'a' * 64}\n[/baselinekit]"


def test_a_reason_survives_a_commit_encoding_that_lacks_some_of_its_letters(repo):
    repo.git("config", "i18n.commitEncoding", "ISO-8859-1")
    repo.git("config", "i18n.logOutputEncoding", "UTF-8")
    repo.scale("a", 3)
    repo.kit("record", "--reason", "Größer, ε")
    repo.write({".git/draft": "Maßstab\n".encode("latin-1")}).git("commit", "-qaF", ".git/draft")
    assert repo.message().startswith("Maßstab\n")
    assert [entry.reason for entry in block.parse(repo.message())] == ["Größer, ε"]
    repo.kit("audit")


def test_an_amend_without_the_hook_in_a_rebase_takes_unchanged_back(repo):
    repo.scale("a", "1.0 + 1.0")
    repo.commit("Tidy", "-a")
    repo.git("rebase", "-i", "HEAD~1", env={"GIT_SEQUENCE_EDITOR": "sed -i.bak s/^pick/edit/"})
    repo.scale("a", 3)
    repo.git("commit", "-qa", "--amend", "--no-verify", "--no-edit")
    repo.git("rebase", "--continue")
    assert repo.block() == {A: ("unmeasured", None)}


def test_a_commit_that_is_replayed_onto_other_code_is_no_longer_unchanged(repo):
    repo.git("switch", "-qc", "side")
    repo.scale("a", "1.0 + 1.0")
    repo.commit("Tidy", "-a")
    repo.git("switch", "-q", "main")
    repo.replace("model_a.py", "x + 1", "x + 2")
    repo.commit("Other", "-a")
    repo.git("cherry-pick", "side")
    assert repo.block() == {A: ("unmeasured", None)}


@pytest.mark.parametrize("words", [["-a"], ["model_a.py"]])
def test_a_change_that_the_hook_stopped_is_failing_when_it_is_forced_through(repo, words):
    repo.scale("a", 3)
    repo.commit("Three", *words, code=1)
    repo.commit("Three", "--no-verify", *words)
    assert repo.block() == {A: ("failing", None)}
    assert '"changed: ' in repo.message()
    assert f"failing {A}" in repo.kit("message", "HEAD~1..HEAD").stdout
    repo.kit("audit")


def test_another_change_than_the_one_that_was_stopped_is_only_unmeasured(repo):
    repo.scale("a", 3)
    repo.commit("Three", "-a", code=1)
    repo.scale("a", 4)
    repo.commit("Four", "--no-verify", "-a")
    assert repo.block() == {A: ("unmeasured", None)}


@pytest.mark.parametrize("old", ["[baselinekit:v1]\n[/baselinekit]", TRUE_BLOCK])
def test_prose_between_the_markers_stays(old):
    text = "Subject\n\n" + old.replace("[/", "Read this first.\n[/")
    updated = Message(text, None).with_block(TRUE_BLOCK)
    assert "Read this first." in updated
    assert len(block.parse(updated)) == 1


@pytest.mark.parametrize(
    "setting", [("core.commentChar", "auto"), pytest.param(("core.commentString", "//"), marks=NEWER_GIT)]
)
def test_a_message_of_nothing_but_comments_still_aborts(repo, setting):
    repo.git("config", *setting)
    repo.scale("a", "1.0 + 1.0")
    editor = {"GIT_EDITOR": "sed -i.bak 1d"}
    assert "empty" in repo.run("git", "commit", "-aem", "#1", env=editor, code=1).stderr


@NEWER_GIT
def test_a_revert_is_known_under_the_reftable_backend(repo):
    repo.fixture("c", "return 1").kit("record")
    repo.git("add", "-A")
    repo.commit("Add c")
    clone = repo.clone("tables", "--ref-format=reftable")
    clone.run("pre-commit", "install")
    clone.git("revert", "--no-commit", "HEAD")
    clone.git("commit", "--no-edit")
    assert clone.block()["cpu/c/default"][0] == "removed"
