"""Nothing of the user's is lost or staged, and what a key has left on disk hides no edit."""

import pytest

from tests.support import A, fixture_file

C = "cpu/c/default"
CHECKPOINT = "runs/best/model.bin"
WRITES = {
    "overwrite": f"open({CHECKPOINT!r}, 'w').write('new')",
    "append": f"open({CHECKPOINT!r}, 'a').write('new')",
    "remove": f"os.remove({CHECKPOINT!r})",
    "remove the folder": "shutil.rmtree('runs/best')",
    "remove all": "shutil.rmtree('runs')",
    "rename": "os.rename('runs/best', 'runs/old'); open('runs/old/model.bin', 'w')",
    "replace": f"open('runs/new', 'w').close(); os.replace('runs/new', {CHECKPOINT!r})",
    "add": "os.makedirs('runs/best/more'); open('runs/best/more/log', 'w').write('new')",
    "save": f"__import__('torch').save([1], {CHECKPOINT!r})",
}
BY_OTHER_CODE = {
    "native": f"ctypes.CDLL(None).truncate({CHECKPOINT.encode()!r}, 0)",
    "shell": f"os.system('echo new > {CHECKPOINT}; rm -rf runs/best runs/*')",
}


def in_runs(repo):
    files = (path for path in (repo.path / "runs").rglob("*") if path.is_file())
    return {str(path.relative_to(repo.path)): path.read_text() for path in files}


def check_in_a_snapshot(repo, statement):
    """Only the staged fixture has the statement."""
    repo.write({".gitignore": "runs/\n", CHECKPOINT: "old"})
    repo.fixture("c", f"{statement}\nreturn 1", imports="import ctypes, shutil")
    repo.git("add", "-A")
    repo.fixture("c", "return 1")
    return repo.results("check", code=1)[C]


@pytest.mark.parametrize("has_filter", [True, False], ids=["filter", "no filter"])
@pytest.mark.parametrize("how", WRITES)
def test_a_key_in_a_snapshot_writes_to_files_of_its_own(repo, how, has_filter):
    repo.write({} if has_filter else {"baselinekit.toml": "trace_native = false\n"})
    assert check_in_a_snapshot(repo, WRITES[how])["verdict"] == "new"
    assert in_runs(repo) == {CHECKPOINT: "old"}


@pytest.mark.parametrize("how", BY_OTHER_CODE)
def test_nor_do_native_code_and_subprocesses_reach_the_users(repo, how):
    assert check_in_a_snapshot(repo, BY_OTHER_CODE[how])["verdict"] == "new"
    assert in_runs(repo) == {CHECKPOINT: "old"}


def test_a_key_reads_back_what_it_has_added_to_a_borrowed_file(repo):
    statement = f"{WRITES['append']}\nassert open({CHECKPOINT!r}).read() == 'oldnew'"
    assert check_in_a_snapshot(repo, statement)["verdict"] == "new"


def test_a_write_that_names_the_working_tree_itself_is_refused(repo):
    result = check_in_a_snapshot(repo, "shutil.rmtree(os.path.realpath('runs'))")
    assert (result["verdict"], "PermissionError" in result["detail"]) == ("error", True)
    assert in_runs(repo) == {CHECKPOINT: "old"}


def test_record_stages_nothing_of_a_fixture_that_git_does_not_track(repo):
    repo.write({"baselines/fixtures/scratch.py": fixture_file("scratch", "return 'hunter2'")})
    repo.scale("a", 3)
    said = repo.kit("record", "--reason", "three").text
    assert "git add baselines/fixtures/scratch.py && baselinekit record" in said
    repo.commit("Triple", "-a")
    assert repo.block() == {A: ("changed", "three")}
    repo.git("grep", "-qaE", "hunter2|scratch", "HEAD", code=1)

    repo.git("add", "baselines/fixtures/scratch.py")
    repo.kit("record")
    repo.commit("Keep it after all")
    assert repo.block() == {"cpu/scratch/default": ("new", "three")}
    repo.assert_true()


def test_record_stages_no_edit_that_the_user_left_unstaged(repo):
    repo.replace("baselines/fixtures/a.py", "(3, 4)", "(3, 5)")
    assert "git add baselines/fixtures/a.py" in repo.kit("record", "--reason", "wider").stderr
    assert repo.git("diff", "--name-only") == "baselines/fixtures/a.py"


def test_init_stages_no_edit_that_the_user_left_unstaged(empty):
    empty.write({".pre-commit-config.yaml": "repos: []\n"}).commit_unhooked("Start")
    empty.write({".pre-commit-config.yaml": "repos: []\n# hunter2\n"})
    assert "not staged: it has other edits" in empty.kit("init").text
    empty.git("grep", "-q", "--cached", "hunter2", code=1)


CACHING = """\
import os

import numpy as np


def compute():
    return np.loadtxt("data/raw.txt") * 2


def features():
    path = os.environ.get("CACHE", "{cache}")
    {look}
    os.makedirs(os.path.dirname(path), exist_ok=True)
    np.save(path, compute())
    return np.load(path)

{more}
"""
IF_THERE = "if os.path.exists(path):\n        return np.load(path)"
CACHES = {
    "looked for": ("cache/x.npy", IF_THERE, ""),
    "tried": ("cache/x.npy", "try:\n        return np.load(path)\n    except OSError:\n        pass", ""),
    "by its folder": ("cache/v1/x.npy", "if os.path.isdir('cache/v1'):\n        return np.load(path)", ""),
    "beside its input": ("data/x.npy", "np.loadtxt('data/raw.txt')\n    " + IF_THERE, ""),
    "on import": ("cache/x.npy", IF_THERE, "TABLE = features()\nfeatures = lambda: TABLE"),
}


def with_a_cache(repo, how):
    cache, look, more = CACHES[how]
    repo.write({".gitignore": "cache/\ndata/\n__pycache__/\n", "data/raw.txt": "1 2 3"})
    repo.write({"caching.py": CACHING.format(cache=cache, look=look, more=more)}).git("add", "-A")
    return repo.fixture("c", "return caching.features()", imports="import caching")


def assert_that_edits_are_seen(repo):
    repo.kit("record")
    repo.commit("Add c")
    repo.replace("caching.py", "* 2", "* 3")
    assert repo.verdicts("verify", "c", code=1) == {C: "changed"}
    repo.follow(repo.commit("Triple", "-a", code=1))
    repo.commit("Triple", "-a")
    assert repo.block()[C][0] == "changed"


@pytest.mark.parametrize("how", CACHES)
def test_a_cache_that_record_has_filled_hides_no_edit(repo, how):
    assert_that_edits_are_seen(with_a_cache(repo, how))


def test_nor_does_one_that_the_users_own_run_has_filled_which_is_left_as_it_is(repo):
    with_a_cache(repo, "looked for").run("python", "-c", "import caching; caching.features()")
    before = (repo.path / "cache/x.npy").read_bytes()
    assert_that_edits_are_seen(repo)
    assert (repo.path / "cache/x.npy").read_bytes() == before


def test_nor_does_one_outside_the_repository(repo, tmp_path):
    repo.env["CACHE"] = str(tmp_path / "elsewhere/x.npy")
    assert_that_edits_are_seen(with_a_cache(repo, "looked for"))


def test_an_ignored_input_is_found_to_be_one_only_once(repo, tmp_path):
    log = tmp_path / "runs"
    repo.write({".gitignore": "data/\n", "data/raw.txt": "1 2 3"}).git("add", "-A")
    repo.fixture("c", f"open({str(log)!r}, 'a').write('.')\nreturn np.loadtxt('data/raw.txt')").kit("record")
    log.write_text("")
    assert repo.verdicts("verify", "c") == {C: "unchanged"}
    assert log.read_text() == "."


@pytest.mark.parametrize(
    "statement", ["os.makedirs('out/a', exist_ok=True)", "Path('out').mkdir(exist_ok=True)"]
)
def test_a_folder_that_the_first_run_has_made_is_no_new_dependency(repo, statement):
    repo.fixture(
        "c", f"{statement}\nreturn model_a.forward(1)", imports="from pathlib import Path\nimport model_a"
    )
    repo.kit("record")
    repo.commit("Add c")
    repo.replace("model_a.py", "np.tanh(x) * SCALE", "SCALE * np.tanh(x)")
    repo.commit("Tidy", "-a")


def test_the_files_that_macos_leaves_in_the_store_are_passed_over(repo):
    names = ("refs/cpu/a/._default.json", "footprints/._a.txt", "footprints/+shared/._x.txt")
    repo.write({f"baselines/{name}": b"\x00\x05\x16\x07\xff" for name in names})
    assert set(repo.verdicts("verify").values()) == {"unchanged"}


def test_coverage_leaves_out_what_either_of_its_settings_omits(repo):
    assert {each["file"] for each in repo.json("coverage")["unguarded"]} == {"model_a.py", "model_b.py"}
    repo.write({".coveragerc": "[run]\nomit = model_a.py\n[report]\nomit = model_b.py\n"})
    assert repo.json("coverage")["unguarded"] == []
