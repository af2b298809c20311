"""`init` among the hooks and configs that a repository already has."""

import os
import shutil

import pytest
import yaml
from pre_commit.commands.install_uninstall import TEMPLATE_START

from baselinekit.commands.init import hook_config, prek_config, shortcuts
from baselinekit.commands.init.hook_config import STAGES, Pin
from tests.support import BIN, Repo, fixture_file

ONE_KEY = {"m.py": "N = 1\n", "baselines/fixtures/a.py": fixture_file("a", "return m.N", imports="import m")}
LINT = "{id = 'lint', name = 'lint', language = 'system', entry = 'touch .git/linted', always_run = true}"
IN_TOML = f"[[repos]]\nrepo = 'local'  # Ours.\nhooks = [{LINT}]\n"
IN_PYPROJECT = IN_TOML.replace("repos", "tool.prek.repos")
IN_YAML = f"repos: [{{repo: local, hooks: [{LINT.replace(' =', ':')}]}}]\n"


@pytest.mark.parametrize(
    ("files", "install"),
    [
        ({"prek.toml": IN_TOML, ".pre-commit-config.yaml": "repos: []\n"}, "prek install"),
        ({"pyproject.toml": IN_PYPROJECT}, "true"),
        ({".pre-commit-config.yml": IN_YAML}, "prek install"),
        ({"ci/hooks.toml": IN_TOML}, "prek install --config ci/hooks.toml"),
        ({"ci/hooks.yaml": IN_YAML}, "pre-commit install --config ci/hooks.yaml"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_our_hooks_join_the_config_that_the_framework_reads(empty, files, install):
    empty.write(ONE_KEY | files).run(*install.split())
    empty.adopt()
    assert (empty.path / ".git/linted").exists()
    assert (empty.path / hook_config.FILE).exists() == (hook_config.FILE in files)
    empty.write({"m.py": "N = 2\n"})
    assert "changed    cpu/a" in empty.commit("Two", "-a", code=1).text


def test_without_prek_a_config_that_only_it_reads_is_an_error(empty, tmp_path):
    # An environment that has our packages, and no prek beside its interpreter.
    empty.run("python", "-m", "venv", "--without-pip", tmp_path / "venv")
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    [ours] = BIN.parent.glob("lib/*/site-packages")
    (site / "ours.pth").write_text(f"import site; site.addsitedir({str(ours)!r})\n")
    os.symlink(shutil.which("git"), tmp_path / "venv/bin/git")
    empty.write({"prek.toml": IN_TOML})
    words = (tmp_path / "venv/bin/python", "-m", "baselinekit", "init")
    said = empty.run(*words, env={"PATH": str(tmp_path / "venv/bin")}, code=2).text
    assert "only prek reads prek.toml" in said
    assert "Installed" not in said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("prek.toml", ""),
        ("prek.toml", "repos = []\n"),
        ("prek.toml", IN_TOML.replace("\n", "\r\n")),
        ("prek.toml", f"default_install_hook_types = ['pre-push']  # Ours.\n{IN_TOML}"),
        ("prek.toml", f"repos = [\n  {{repo = 'local', hooks = [{LINT}]}},  # Ours.\n]\n"),
        ("prek.toml", "[[repos]]\nrepo = 'meta'\n[[repos.hooks]]\nid = 'identity'  # Ours.\n"),
        ("pyproject.toml", f"[project]\nname = 'x'\n\n{IN_PYPROJECT}\n[tool.ruff]\nfix = true\n"),
        ("pyproject.toml", f"[tool.prek]\nfail_fast = true\n[tool.ruff]\nfix = true\n{IN_PYPROJECT}"),
    ],
)
def test_a_toml_config_keeps_its_comments_and_other_hooks(name, text):
    def with_hooks(text, pins):
        additions = hook_config.additions_to(prek_config.parse(text, name), "baselines/hook.sh", pins=pins)
        return prek_config.with_additions(text, name, additions)

    pins = [Pin(0, 0, ["manual"])] if "Ours" in text else []
    edited = with_hooks(text, pins)
    parsed = prek_config.parse(edited, name)
    assert [len(repo["hooks"]) for repo in parsed["repos"]] == [1] * len(pins) + [4]
    assert set(parsed["default_install_hook_types"]) == set(STAGES)
    assert ("# Ours." in edited) == ("# Ours." in text)
    assert with_hooks(edited, []) == edited


@pytest.fixture
def with_published_hook(empty, tmp_path):
    """The user has a hook whose manifest names pre-push too. It leaves a line each time that it runs."""
    manifest = (
        "- {id: mark, name: mark, language: system, always_run: true, stages: [pre-commit, pre-push],\n"
    )
    manifest += "   pass_filenames: false, entry: \"sh -c 'echo >> .git/marks'\"}\n"
    published = Repo.new(tmp_path / "published", {".pre-commit-hooks.yaml": manifest})
    published.commit_unhooked("Publish")
    config = f"repos:\n- repo: {published.path}\n  rev: '{published.git('rev-parse', 'HEAD')}'\n"
    empty.write({**ONE_KEY, hook_config.FILE: config + "  hooks:\n  - id: mark  # Theirs.\n"})
    empty.git("init", "-q", "--bare", tmp_path / "remote")
    return empty


@pytest.mark.parametrize(
    ("install", "marks"),
    [("pre-commit install", 1), ("prek install", 1), ("pre-commit install -t pre-commit -t pre-push", 2)],
)
def test_a_push_runs_the_users_hooks_only_if_it_did_before(with_published_hook, install, marks):
    repo = with_published_hook
    repo.run(*install.split())
    repo.adopt().git("push", "-q", "../remote", "main")
    assert repo.read(".git/marks") == "\n" * marks


def test_init_warns_of_hooks_that_it_cannot_keep_out_of_pushes(empty):
    repos = [
        {"repo": str(empty.path / "gone"), "rev": "v1", "hooks": [{"id": "theirs"}]},
        {"repo": "meta", "hooks": [{"id": "identity", "stages": ["push"]}]},
    ]
    said = empty.write({hook_config.FILE: yaml.dump({"repos": repos})}).kit("init", "--no-install").text
    assert "gone could not be fetched" in said
    assert "identity will now run in pre-push" in said


def test_pre_commit_still_has_the_private_functions_that_list_hooks(tmp_path, monkeypatch):
    from pre_commit.clientlib import load_config
    from pre_commit.repository import all_hooks
    from pre_commit.store import Store

    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "home"))
    (file := tmp_path / "config.yaml").write_text("default_stages: [manual]\n" + IN_YAML)
    [hook] = all_hooks(load_config(str(file)), Store())
    assert (hook.id, hook.entry, hook.args, hook.stages) == ("lint", "touch .git/linted", [], ["manual"])
    assert list(shortcuts.hooks_in(file, may_need_clones=False)) == [hook]


def test_pre_commits_script_still_has_the_line_above_which_the_shortcut_goes():
    assert TEMPLATE_START.strip() == shortcuts._ANCHOR
