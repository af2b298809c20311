import hashlib
import json
import sys

import pytest

from tests.support import A, B, model_fixture


def test_a_changed_result_is_blocked_then_recorded_then_reviewed(repo):
    repo.scale("a", 3)
    blocked = repo.commit("Triple", "-a", code=1).text
    for words in (
        "1 of 2 keys touched by model_a.py",
        f"changed    {A}  loss ",
        " -> ",
        "allowed",
        "logits  ",
        'baselinekit record --reason "..."',
    ):
        assert words in blocked
    before = repo.store()
    for no_reason in ([], ["--reason", " "]):
        assert "nothing was written" in repo.kit("record", *no_reason, code=1).stderr
    assert repo.store() == before

    repo.kit("record", "--reason", "three is right (#49386)")
    repo.commit("Triple\n\nA body.\n\nSigned-off-by: test <test@example.com>\nFixes: #1", "-a")
    name, message = repo.ref(A)["sha256"], repo.message()
    assert hashlib.sha256(repo.object(A).read_bytes()).hexdigest() == name
    assert f'reason "three is right (#49386)"\nchanged {A}\n  {name}\n  "loss ' in message
    assert "repeated in a fresh process" in message
    assert (
        repo.git("log", "-1", "--format=%(trailers)") == "Signed-off-by: test <test@example.com>\nFixes: #1"
    )
    expected = {A: {"reason": "three is right (#49386)", "sha256": name, "verdict": "changed"}}
    assert json.loads(repo.kit("message", "HEAD", "--format", "json").stdout) == expected
    assert repo.git("status", "--porcelain") == ""
    repo.assert_true()


def test_verify_catches_a_bypassed_hook_and_says_how_the_environment_differs(repo):
    repo.scale("a", 3)
    repo.commit("Sneak", "-a", "--no-verify")
    assert repo.block() == {A: ("unmeasured", None)}
    assert "The environment is the recorded one." in repo.kit("verify", code=1).stdout
    failed = repo.kit("verify", "--threads", "2", code=1, env={"MKL_CBWR": "COMPATIBLE"})
    assert "MKL_CBWR unset -> COMPATIBLE; threads 1 -> 2" in failed.stdout
    assert repo.git("status", "--porcelain") == ""
    repo.follow(failed)
    repo.commit("Own up")
    repo.assert_true()


def test_recording_twice_or_anew_changes_no_byte(repo):
    before = repo.store()
    repo.kit("record", "--all")
    assert repo.store() == before
    repo.git("update-ref", "-d", "HEAD")
    repo.git("rm", "-rqf", "baselines/refs", "baselines/objects", "baselines/footprints")
    assert repo.verdicts("record", "--all") == {A: "new", B: "new"}
    assert repo.store() == before


def test_drift_within_tolerance_is_shown_and_keeps_the_object(repo):
    before = repo.store()
    repo.scale("a", 2.000002)
    assert repo.verdicts("record") == {A: "unchanged"}
    assert "within tolerance: loss" in repo.commit("Nudge", "-a").text
    assert f'unchanged {A}\n  {repo.ref(A)["sha256"]}\n  "loss ' in repo.message()
    assert repo.store() == before

    assert "needs a reason" in repo.kit("record", "a", "--force", code=2).stderr
    assert repo.verdicts("record", "a", "--force", "--reason", "upgrade") == {A: "changed"}
    assert repo.verdicts("record") == {A: "changed"}
    repo.commit("Follow the upgrade")
    assert repo.block() == {A: ("changed", "upgrade")}


def test_changing_a_tolerance_needs_a_reason(repo):
    repo.write(
        {"baselines/fixtures/a.py": model_fixture("a", options="tolerance=baselinekit.Tolerance(atol=0.1)")}
    )
    blocked = repo.commit("Loosen", "-a", code=1)
    assert "tolerance default -> *: atol=0.1" in blocked.text
    repo.follow(blocked)
    repo.commit("Loosen", "-a")
    repo.assert_true()


def test_exact_holds_only_in_the_recorded_environment(repo):
    repo.fixture(
        "c", "return model_a.SCALE", "tolerance=baselinekit.Tolerance(exact=True)", "import model_a"
    ).kit("record")
    repo.scale("a", 2.000001)
    assert repo.verdicts("verify", "c", code=1) == {"cpu/c/default": "changed"}
    assert "exact=True was not applied" in repo.kit("verify", "c", env={"MKL_CBWR": "AUTO"}).stdout


@pytest.mark.parametrize("framework", ["pre-commit", "prek"])
def test_partial_staging_records_what_is_staged_and_keeps_the_rest(repo, framework):
    repo.run(framework, "install", "-f")
    repo.scale("a", 3)
    repo.git("add", "-A")
    repo.scale("a", 4)
    assert repo.follow(repo.commit("Triple", code=1)) == ['baselinekit record --staged --reason "..."']
    repo.commit("Triple")
    assert "SCALE = 4" in repo.read("model_a.py")
    assert "SCALE = 3" in repo.git("show", "HEAD:model_a.py")
    repo.assert_true()


def test_recording_the_working_tree_for_a_partly_staged_commit_is_mended(repo):
    repo.scale("a", 3)
    repo.git("add", "-A")
    repo.scale("a", 4)
    repo.kit("record", "--reason", "four")
    repo.follow(repo.commit("Triple", code=1))
    repo.commit("Triple")
    repo.assert_true()


@pytest.mark.parametrize("recorded_first", [False, True])
def test_commit_path_prints_commands_that_work_from_a_subdirectory(repo, recorded_first):
    repo.scale("a", 3)
    if recorded_first:
        repo.kit("record", "--reason", "three")
    repo.scale("b", 7)
    repo.git("add", "model_b.py")
    blocked = repo.commit("Only a", "../model_a.py", cwd="baselines", code=1)
    assert len(repo.follow(blocked, cwd="baselines")) == 2
    assert list(repo.block()) == [A]
    assert repo.git("status", "--porcelain") == "M  model_b.py"
    repo.assert_true()


def test_a_new_fixture_file(repo):
    repo.write({"baselines/fixtures/c.py": model_fixture("group/c", "a")}).git("add", "-A")
    assert repo.follow(repo.commit("Add c", code=1)) == ["baselinekit record"]
    repo.commit("Add c")
    assert repo.block() == {"cpu/group/c/default": ("new", None)}
    repo.assert_true()


def test_a_renamed_fixture_file_keeps_its_baselines(repo):
    repo.git("mv", "baselines/fixtures/a.py", "baselines/fixtures/first.py")
    assert repo.follow(repo.commit("Rename", code=1)) == ["baselinekit record"]
    repo.commit("Rename")
    assert repo.block() == {A: ("unchanged", None)}
    assert "fixtures/a.py" not in repo.footprint("a")
    repo.assert_true()


@pytest.mark.parametrize("also", [[], ["baselines/refs/cpu/a", "baselines/footprints/a.txt"]])
def test_a_deleted_fixture_file_leaves_a_tombstone(repo, also):
    repo.git("rm", "-rq", "baselines/fixtures/a.py", *also)
    repo.follow(repo.commit("Drop a", code=1), "obsolete")
    repo.commit("Drop a")
    assert repo.block() == {A: ("removed", "obsolete")}
    assert (repo.ref(A)["sha256"], repo.ref(A)["reason"]) == (None, "obsolete")
    assert not (repo.path / "baselines/footprints/a.txt").exists()
    repo.assert_true()


@pytest.mark.parametrize("name", ["a.py", "renamed.py"])
def test_a_broken_fixture_file_is_an_error_and_never_a_removal(repo, name):
    before, text = repo.store(), repo.read("baselines/fixtures/a.py")
    repo.git("rm", "-q", "baselines/fixtures/a.py")
    repo.write({f"baselines/fixtures/{name}": text + "import missing\n"}).git("add", "-A")
    blocked = repo.commit("Break", code=1).text
    assert f"error      {A}  baselines/fixtures/{name} cannot be imported" in blocked
    assert "Mend the errors" in blocked
    assert repo.verdicts("record", "--reason", "try", code=1) == {A: "error"}
    assert repo.store() == before
    repo.write({f"baselines/fixtures/{name}": text + "import sys\n"}).git("add", "-A")
    repo.kit("record")
    repo.commit("Mend")
    repo.assert_true()


def test_two_records_before_one_commit_give_one_change(repo):
    first = repo.ref(A)["sha256"]
    for value in (3, 4):
        repo.scale("a", value)
        repo.kit("record", "--reason", f"scale {value}")
    repo.commit("Scale", "-a")
    assert (repo.ref(A)["previous"], repo.block()) == (first, {A: ("changed", "scale 4")})
    assert repo.git("show", "--name-only", "--format=").count(".safetensors") == 1
    repo.assert_true()


def test_undoing_the_code_after_record_restores_the_old_ref(repo):
    before = repo.ref(A)
    repo.scale("a", 3)
    repo.kit("record", "--reason", "three")
    repo.scale("a", 2.0)
    repo.write({"README.md": "More.\n"})
    repo.follow(repo.commit("Docs", "-a", code=1))
    repo.commit("Docs", "-a")
    assert (repo.ref(A), repo.git("show", "--name-only", "--format=")) == (before, "README.md")


def test_deleting_a_ref_does_not_turn_a_change_into_new(repo):
    repo.scale("a", 3)
    repo.git("rm", "-q", f"baselines/refs/{A}.json")
    assert repo.verdicts("record", code=1) == {A: "changed"}
    repo.follow(repo.commit("Hide", "-a", code=1))
    repo.commit("Own up", "-a")
    assert repo.block() == {A: ("changed", "as advised")}


def test_each_record_keeps_its_own_reason_until_it_is_corrected(repo):
    for model, reason in (("a", "first"), ("b", "secnod")):
        repo.scale(model, 3)
        repo.kit("record", "--reason", reason)
    assert "the reason was not used" in repo.kit("record", "--reason", "second").stderr
    repo.kit("record", "b", "--reason", "second")
    repo.commit("Both", "-a")
    assert repo.block() == {A: ("changed", "first"), B: ("changed", "second")}


def test_record_stages_only_the_store(repo):
    repo.write({"baselines/fixtures/c.py": model_fixture("c", "a")}).git("add", "-A")
    repo.write({"README.md": "Edited.\n"})
    repo.kit("record")
    staged = repo.git("diff", "--cached", "--name-only").split()
    assert staged == [
        "baselines/fixtures/c.py",
        "baselines/footprints/c.txt",
        "baselines/refs/cpu/c/default.json",
    ]


def test_a_fixture_that_reads_an_untracked_file_stops_the_commit(repo):
    repo.write({"data/new file.txt": "1"}).fixture("c", "return float(open('data/new file.txt').read())")
    assert "data/new file.txt" in repo.kit("record").stderr
    blocked = repo.commit("Add c", code=1)
    assert "c reads data/new file.txt, which git neither tracks nor ignores" in blocked.text
    repo.follow(blocked)
    repo.commit("Add c")
    repo.assert_true()


def test_a_commit_cannot_lose_an_object(repo):
    repo.git("rm", "-q", repo.object(A))
    blocked = repo.commit("Tidy", code=1)
    assert "is missing" in blocked.text
    repo.follow(blocked)
    assert repo.git("status", "--porcelain") == ""


def test_mv_renames_every_variant_and_keeps_the_history(repo):
    repo.change("a", 3, "three")
    name = repo.ref(A)["sha256"]
    assert "already has a baseline" in repo.kit("mv", "a", "b", code=2).stderr
    assert "cannot be stored" in repo.kit("mv", "a", "../x", code=2).stderr
    repo.kit("mv", "a", "new/a")
    repo.replace("baselines/fixtures/a.py", '"a"', '"new/a"')
    repo.commit("Rename", "-a")
    assert repo.block() == {
        A: ("removed", "renamed to new/a"),
        "cpu/new/a/default": ("new", "renamed from a"),
    }
    assert repo.ref("cpu/new/a/default")["sha256"] == name
    assert "three" in [row["reason"] for row in repo.json("log", "new/a")["results"]]
    repo.assert_true()


def test_gc_keeps_what_head_the_index_or_the_working_tree_names(repo):
    first = repo.object(A)
    repo.scale("a", 3)
    repo.kit("record", "--reason", "three")
    assert repo.json("gc")["removed"] == []
    repo.commit("Triple", "-a")
    assert len(repo.json("gc", "--dry-run")["removed"]) == 1
    assert first.exists()
    repo.kit("gc")
    assert not first.exists()
    repo.commit("Collect")
    repo.assert_true()

    repo.git("revert", "--no-commit", "HEAD~")
    repo.kit("record")
    assert first.exists()


def test_list_and_show(repo):
    repo.fixture("c", "return 1", "tags=['smoke']")
    assert {key: bool(row["sha256"]) for key, row in repo.results("list").items()} == {
        A: True,
        B: True,
        "cpu/c/default": False,
    }
    assert list(repo.results("list", "--tag", "smoke")) == ["cpu/c/default"]
    shown = repo.kit("show", A).stdout
    assert all(words in shown for words in (repo.ref(A)["sha256"], "logits  float32[3, 4]", "threads 1"))
    assert [tensor["name"] for tensor in repo.json("show", A)["tensors"]] == ["logits", "loss"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["show", "cpu/a/defualt"], f"Did you mean '{A}'"),
        (["verify", "nothing/*"], "no key matches"),
        (["verify", "--platform", "cdua"], "Did you mean 'cuda'"),
        (["verify", "--shard", "3/2"], "from 1 to N"),
        (["verify", "--since", "nowhere"], "git knows no commit"),
        (["record", "--tag", "smoke"], "no fixture has the tag"),
        (["record", "--from", "none.zip"], "there is no bundle"),
        (["recrod"], "Did you mean 'record'"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cure(repo, words, said):
    assert said in repo.kit(*words, code=2).stderr


def test_outside_a_project_the_error_says_what_to_run(empty):
    assert "git init" in empty.kit("verify", cwd="..", code=2).stderr
    assert "no key was measured" in empty.kit("verify", code=1).stderr
    (empty.path / "baselines/fixtures").rmdir()
    assert "baselinekit init" in empty.kit("verify", code=2).stderr


def test_record_and_the_hook_name_the_edit_that_was_not_staged(repo):
    repo.scale("a", 3)
    assert "Stage your edits too: git add model_a.py" in repo.kit("record", "--reason", "Three").text
    assert "add those with `git add` and commit again" in repo.commit("Scale", code=1).text
    repo.commit("Scale", "-a")
    assert repo.block() == {A: ("changed", "Three")}


def test_a_hook_whose_python_has_lost_baselinekit_says_so(repo, tmp_path):
    repo.write({"../python": f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n', "README.md": "Edited.\n"})
    (tmp_path / "python").chmod(0o755)
    said = repo.commit("Edit", "-a", env={"BASELINEKIT_PYTHON": str(tmp_path / "python")}, code=1).text
    assert "has no baselinekit. Install it there" in said and "Traceback" not in said
