"""The loop in repositories as people have them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import BIN, CHECKOUT, MODEL, TWO_MODELS, A, Repo, model_fixture, needs

pytestmark = pytest.mark.slow
NO_VENV = {"PATH": os.defpath}


def play(repo, model="model_a.py", cwd="."):
    repo.replace(model, "2.0", "3.0")
    blocked = repo.commit("Triple", "-a", code=1, cwd=cwd, env=NO_VENV)
    assert f"changed    {A}" in blocked.text
    repo.follow(blocked, cwd=cwd)
    repo.commit("Triple", "-a", cwd=cwd, env=NO_VENV)
    assert repo.block() == {A: ("changed", "as advised")}
    assert repo.git("status", "--porcelain") == ""
    repo.assert_true()


@pytest.mark.parametrize(
    ("files", "settings"),
    [
        ({".gitignore": "*.safetensors\n*.json\n*.txt\nobjects/\n__pycache__\n"}, {}),
        pytest.param(
            {".gitattributes": "*.safetensors filter=lfs diff=lfs merge=lfs -text\n"},
            {"filter.lfs.clean": "git-lfs clean -- %f"},
            marks=needs("git-lfs"),
        ),
        ({".gitattributes": "* text eol=crlf\n"}, {"core.autocrlf": "true"}),
        ({}, {"core.hooksPath": "../hooks"}),
        (
            {},
            {
                "index.version": "4",
                "core.splitIndex": "true",
                "diff.renames": "copies",
                "color.ui": "always",
                "log.showSignature": "true",
            },
        ),
    ],
    ids=["ignored", "lfs", "autocrlf", "hooksPath", "index and diff settings"],
)
def test_repository_settings(tmp_path, files, settings):
    repo = Repo.new(tmp_path / "repo", TWO_MODELS | files)
    for name, value in settings.items():
        repo.git("config", name, value)
    repo.adopt()
    repo.git("config", "color.ui", "auto")
    play(repo)
    assert repo.git("cat-file", "-s", f"HEAD:{repo.object(A).relative_to(repo.path)}") == str(
        repo.object(A).stat().st_size
    )


def test_a_sha256_repository(tmp_path):
    repo = Repo.new(tmp_path / "repo", TWO_MODELS, "--object-format=sha256").adopt()
    play(repo)
    repo.kit("gc")
    assert [row["verdict"] for row in repo.json("log", "a")["results"]] == ["changed", "new"]
    assert repo.results("diff", "HEAD~")[A]["drift"].startswith("loss ")
    repo.scale("a", 4)
    assert repo.json("explain", A)["cause"] == "code"


@pytest.fixture
def two_projects(tmp_path):
    files = {f"{project}/{name}": text for project in ("one", "two") for name, text in TWO_MODELS.items()}
    return Repo.new(tmp_path / "repo", files).adopt("one")


@pytest.mark.parametrize("command", ["init", "record"])
def test_a_second_project_is_refused_before_anything_is_written(two_projects, command):
    assert "the hooks guard the one in one/" in two_projects.kit(command, cwd="two", code=2).stderr
    assert two_projects.git("status", "--porcelain") == ""


def test_a_second_project_that_arrives_otherwise_does_not_pass_for_guarded(two_projects):
    shutil.copytree(
        two_projects.path / "one/baselines", two_projects.path / "two/baselines", dirs_exist_ok=True
    )
    two_projects.commit_unhooked("Import a subtree")
    two_projects.replace("two/model_a.py", "2.0", "3.0")
    assert "not the one in two/" in two_projects.commit("Triple", "-a", code=1).text


def test_a_project_below_the_root_with_spaces_and_accents(tmp_path):
    files = {
        f"my pröject/{name}": text
        for name, text in (TWO_MODELS | {"pyproject.toml": "[project]\nname = 'x'"}).items()
    }
    repo = Repo.new(tmp_path / "ré po", files).adopt("my pröject")
    play(repo, "my pröject/model_a.py", "my pröject/baselines/fixtures")


def test_a_linked_worktree_finds_the_main_ones_interpreter(repo):
    repo.git("worktree", "add", "-q", "../linked")
    play(Repo(repo.path.with_name("linked")))


@pytest.mark.parametrize("framework", ["pre-commit", "prek"])
def test_a_teammates_plain_install_gets_every_stage(repo, framework):
    clone = repo.clone("teammate")
    (clone.path / ".venv").symlink_to(BIN.parent) if framework == "prek" else None
    clone.write({".git/info/exclude": ".venv\n"})
    clone.run(framework, "install")
    play(clone)


def test_without_an_interpreter_the_hook_says_so_and_a_bypass_still_works(repo):
    repo.write({"README.md": "More.\n"})
    nowhere = {"BASELINEKIT_PYTHON": "/no/python"}
    assert "no Python with baselinekit" in repo.commit("Docs", "-a", env=nowhere, code=1).text
    repo.commit("Docs", "-a", "--no-verify", env=nowhere)


def test_a_submodule(tmp_path):
    inner = Repo.new(tmp_path / "inner", {"model_a.py": MODEL})
    inner.commit_unhooked("Model")
    repo = Repo.new(
        tmp_path / "repo",
        {"baselinekit.toml": "pythonpath = ['lib']\n", "baselines/fixtures/a.py": model_fixture("a")},
    )
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", inner.path, "lib")
    repo.adopt()
    Repo(repo.path / "lib").replace("model_a.py", "2.0", "3.0")
    repo.git("commit", "-qam", "Triple", cwd="lib")
    shutil.rmtree(repo.path / "home")
    repo.follow(repo.commit("Bump", "-a", code=1))
    repo.commit("Bump", "-a")
    assert repo.block() == {A: ("changed", "as advised")}


def test_other_hooks_run_once_and_a_top_level_filter_hides_nothing(tmp_path):
    config = f"files: \\.py$\nrepos:\n- repo: local\n  hooks:\n  - {{id: x, name: x, language: system, entry: \"sh -c 'echo >> {tmp_path}/runs'\"}}\n"
    repo = Repo.new(tmp_path / "repo", TWO_MODELS | {".pre-commit-config.yaml": config}).adopt()
    repo.change("a", 3, "three")
    assert repo.block() == {A: ("changed", "three")}
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_the_published_hooks_work_as_a_remote_repository(repo, tmp_path):
    hooks = Repo.new(tmp_path / "published")
    shutil.copytree(CHECKOUT / "hooks", hooks.path / "hooks")
    shutil.copy(CHECKOUT / ".pre-commit-hooks.yaml", hooks.path)
    hooks.commit_unhooked("Publish")
    ids = [{"id": hook["id"]} for hook in yaml.safe_load(hooks.read(".pre-commit-hooks.yaml"))]
    config = {"repos": [{"repo": str(hooks.path), "rev": hooks.git("rev-parse", "HEAD"), "hooks": ids}]}
    repo.write({".pre-commit-config.yaml": yaml.dump(config)}).commit_unhooked("Use the published hooks")
    play(repo)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_runs_the_loop(tmp_path, source):
    listed = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard", "baselinekit", "hooks"], cwd=CHECKOUT, text=True
    )
    names = [name for name in [*listed.split(), "pyproject.toml", "README.md"] if (CHECKOUT / name).exists()]
    package = Repo.new(tmp_path / "package", {name: (CHECKOUT / name).read_bytes() for name in names})
    package.commit_unhooked("Release")
    pip, offline = (sys.executable, "-m", "pip", "-q"), ("--no-deps", "--no-build-isolation", "--no-index")
    target = f"git+{package.path.as_uri()}"
    if source == "wheel":
        package.run(*pip, "wheel", *offline, "-w", tmp_path, ".")
        [target] = tmp_path.glob("*.whl")
    venv = tmp_path / "venv"
    package.run(sys.executable, "-m", "venv", "--without-pip", venv)
    # The dependencies are borrowed. A folder added this way has its own .pth files, and so our checkout, left out.
    [site] = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    package.run(venv / "bin/python", *pip[1:], "install", *offline, "--ignore-installed", target, cwd="..")

    repo = Repo.new(tmp_path / "repo", TWO_MODELS)
    repo.env["PATH"] = f"{venv / 'bin'}{os.pathsep}{os.defpath}"
    assert repo.run("python", "-c", "import baselinekit; print(baselinekit.__file__)").stdout.startswith(
        str(site)
    )
    assert (site / "baselinekit/py.typed").exists()
    play(repo.adopt())
