"""The hook measures just what is being committed, wherever the files on disk differ from that."""

import pytest

from tests.support import MODEL, A, B, Repo, fixture_file

SUBMODULE = ("-c", "protocol.file.allow=always", "submodule", "-q")


@pytest.fixture
def bumped(empty):
    """The submodule's next commit is staged, and neither fetched nor checked out."""
    library = Repo.new(empty.path.with_name("library"), {"scale.txt": "2"})
    library.commit_unhooked("Two")
    empty.git(*SUBMODULE, "add", library.path, "vendor")
    empty.fixture("a", "return float(open('vendor/scale.txt').read())").adopt()
    library.write({"scale.txt": "3"}).commit_unhooked("Three")
    empty.git("update-index", "--cacheinfo", f"160000,{library.git('rev-parse', 'HEAD')},vendor")
    return empty


def test_a_submodule_is_measured_at_its_staged_commit(bumped):
    bumped.git("fetch", "-q", cwd="vendor")
    assert bumped.follow(bumped.commit("Bump", code=1)) == ['baselinekit record --staged --reason "..."']
    bumped.commit("Bump")
    assert bumped.block() == {A: ("changed", "as advised")}
    assert bumped.read("vendor/scale.txt") == "2"


def test_a_submodules_commit_that_is_not_here_leaves_the_key_unmeasured(bumped):
    assert "git submodule update" in bumped.commit("Bump").text
    assert bumped.block() == {A: ("unmeasured", None)}


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_overlooks_is_not_measured(empty, flag):
    empty.write({"scale": "2", "limit": "9"})
    empty.fixture("a", "return min(int(open(name).read()) for name in ('scale', 'limit'))").adopt()
    empty.git("update-index", flag, "limit")
    empty.write({"scale": "3", "limit": "2"}).git("add", "scale")
    assert empty.verdicts("check", code=1) == {A: "changed"}


@pytest.mark.parametrize("place", ["../linked", ".worktrees/linked"])
def test_a_linked_worktree_is_measured_though_the_import_path_names_the_main_one(empty, place):
    empty.env["PYTHONPATH"] = str(empty.path / "python")
    empty.write({"python/model.py": MODEL}).fixture("a", "return model.SCALE", imports="import model").adopt()
    empty.git("worktree", "add", "-q", place)
    empty.replace(f"{place}/python/model.py", "2.0", "3.0")
    assert f"changed {A}" in " ".join(empty.commit("Three", "-a", cwd=place, code=1).text.split())


def test_a_key_that_reaches_past_the_snapshot_is_unmeasured(empty):
    empty.write({"scale": "2"}).fixture("a", f"return int(open('{empty.path}/scale').read())").adopt()
    empty.write({"scale": "3"}).git("add", "scale")
    empty.write({"scale": "2"})
    for _ in ("run", "remembered"):
        result = empty.results("check")[A]
        assert result["verdict"] == "unmeasured"
        assert "reads scale from the working tree" in result["detail"]


def test_a_file_that_is_saved_while_the_hook_runs_is_measured_as_staged(empty):
    body = f"""
        if os.environ.get("SAVE"):
            subprocess.run("cp ../old scale".split(), cwd="{empty.path}", env={{"PATH": "/bin"}})
        return int(open("scale").read())
    """
    empty.write({"scale": "2", "../old": "2", "baselinekit.toml": "trace_native = false\n"})
    empty.fixture("a", body, imports="import subprocess").adopt()
    empty.write({"scale": "3"}).git("add", "scale")
    assert empty.verdicts("check", env={"SAVE": "1"}, code=1) == {A: "changed"}


@pytest.mark.parametrize(
    ("link", "target"), [("baselines/fixtures", "../checks"), ("baselines/fixtures/x", "../../checks")]
)
def test_fixtures_behind_a_link_are_guarded(empty, link, target):
    if link == "baselines/fixtures":
        (empty.path / link).rmdir()
    (empty.path / link).symlink_to(target)
    empty.write({"checks/a.py": fixture_file("a", "return 2.0")}).adopt()
    empty.replace("checks/a.py", "2.0", "3.0")
    empty.write({"checks/b.py": fixture_file("b", "return 1")}).git("add", "-A")
    assert empty.verdicts("check", code=1) == {A: "changed", B: "new"}


def test_a_new_link_brings_its_fixtures_and_one_that_leaves_the_repository_is_refused(repo):
    repo.write({"checks/c.py": fixture_file("c", "return 1"), "../far/d.py": ""}).commit_unhooked("Checks")
    (repo.path / "baselines/fixtures/more").symlink_to("../../checks")
    repo.git("add", "-A")
    assert repo.verdicts("check", code=1)["cpu/c/default"] == "new"
    (repo.path / "baselines/fixtures/far").symlink_to("../../../far")
    assert "outside the repository" in repo.kit("verify", code=2).stderr


def sparse(repo, *patterns):
    repo.git("update-index", "--refresh")
    repo.git("sparse-checkout", "set", "--no-cone", "/*", *(f"!/{pattern}" for pattern in patterns))
    assert not any((repo.path / pattern).exists() for pattern in patterns)
    return repo


def test_a_sparse_checkout_is_measured_as_a_whole_one(repo):
    sparse(repo, "model_b.py", "baselines/fixtures/b.py").scale("a", 3)
    assert repo.verdicts("record", "--all", "--reason", "three") == {A: "changed", B: "unchanged"}
    repo.commit("Three", "-a")
    repo.assert_true()


def test_without_the_store_on_disk_the_hook_still_guards_and_other_commands_say_why(repo):
    sparse(repo, "baselines").write({"README.md": "Other.\n"}).commit("Other", "-a")
    repo.scale("a", 3)
    assert A in repo.commit("Three", "-a", code=1).text
    for command in ("verify", "record", "gc"):
        assert "git sparse-checkout add baselines" in repo.kit(command, code=2).stderr
