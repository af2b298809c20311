import pytest
import yaml

from baselinekit import config
from baselinekit.commands.init import hook_config
from baselinekit.commands.init.hook_config import STAGES
from baselinekit.errors import BaselineError
from tests.support import Repo

OTHER = "- repo: local\n  hooks:\n  - id: other  # Ours.\n"


def with_hooks(text, launcher):
    additions = hook_config.additions_to(hook_config.parse(text), launcher)
    return hook_config.with_additions(text, hook_config.FILE, additions)


@pytest.mark.slow
def test_init_leaves_a_working_example_and_is_safe_to_repeat(tmp_path):
    repo = Repo.new(tmp_path / "repo", {"pyproject.toml": "# Keep me.\n[project]\nname = 'x'"})
    repo.kit("init")
    tree = repo.git("write-tree")
    repo.kit("init")
    assert repo.git("write-tree") == tree
    assert repo.read("pyproject.toml").startswith("# Keep me.\n[project]\nname = 'x'\n\n[tool.baselinekit]\n")
    repo.follow(repo.commit("Start", code=1))
    repo.commit("Start")
    assert repo.block() == {
        "cpu/example/mlp/bfloat16": ("new", None),
        "cpu/example/mlp/default": ("new", None),
    }
    assert repo.git("status", "--porcelain") == ""


def test_init_writes_nothing_if_a_file_cannot_be_edited(empty):
    empty.write({".pre-commit-config.yaml": "repos: [\n"})
    assert "not a valid pre-commit config" in empty.kit("init", code=2).stderr
    assert empty.git("status", "--porcelain") == "?? .pre-commit-config.yaml"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Only a comment.",
        "repos: []  # None yet.\n",
        "repos:\nfail_fast: true\n",
        f"---\n# Head.\nrepos:\n{OTHER}\n# About CI.\nci:\n  skip: [other]\n",
        "repos:\n-   repo: local\n    hooks:\n    -   id: other\n        entry: |\n            text\n",
        f"ci:\n  skip:\n    - other\n  autofix_prs: false\nrepos:\n{OTHER}",
        f"ci:\n  autofix_prs: false  # Ours.\nrepos:\n{OTHER}",
        f"ci: {{autofix_prs: false}}\nrepos:\n{OTHER}",
        f"ci:\nrepos:\n{OTHER}",
        f"ci:\n  skip: []\nrepos:\n{OTHER}",
        "repos: [{repo: local, hooks: [{id: other}]}]\n",
        f"default_install_hook_types: [pre-commit, post-merge]  # Both.\ndefault_stages: [pre-commit]\nrepos:\n{OTHER}",
        f"default_install_hook_types:\n  - pre-push\nrepos:\n{OTHER}",
        f"repos:\n{OTHER}".replace("\n", "\r\n"),
    ],
)
def test_the_hook_config_keeps_its_comments_and_other_hooks(text):
    edited = with_hooks(text, "baselines/hook.sh")
    parsed = yaml.safe_load(edited)
    assert parsed["repos"][:-1] == ((yaml.safe_load(text) or {}).get("repos") or [])
    assert parsed["repos"][-1]["hooks"][0]["id"] == "baselinekit"
    assert set(parsed["default_install_hook_types"]) >= set(STAGES)
    assert "baselinekit" in parsed["ci"]["skip"]
    assert "commit-msg" not in parsed["default_stages"]
    assert all(line[line.index("#") :] in edited for line in text.splitlines() if "#" in line)
    assert with_hooks(edited, "baselines/hook.sh") == edited


def loaded(folder, data, name="pyproject.toml"):
    (folder / name).write_bytes(data)
    return config.load(folder)


def test_config_as_people_save_it(tmp_path):
    text = "[tool.baselinekit]\r\nthreads = 2  # é\r\nhook-tags = 'smoke'\r\n"
    assert loaded(tmp_path, text.encode("utf-8-sig")) == config.Config(threads=2, hook_tags=("smoke",))
    for encoding in ("utf-16", "utf-16-be", "latin-1"):
        with pytest.raises(BaselineError, match=r"pyproject\.toml is not UTF-8"):
            loaded(tmp_path, text.encode(encoding))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("thraeds = 2", "Did you mean 'threads'"),
        ("threads = 0", "a whole number from 1"),
        ("timeout = '5'", "a number above 0"),
        ("lfs = 'yes'", "true or false"),
        ("runner = 'ray'", "'fork' or 'spawn'"),
        ("[platforms.ipu]\nimgae = 'x'", "platform ipu: unknown setting 'imgae'. Did you mean 'image'"),
        ("[platforms.ipu]\navailable = 'yes'", "module:function"),
        ("[platforms.'../x']", "cannot be stored"),
        ("[platforms.gpu]\ndevice = 'CUDA'", "Did you mean 'cuda'"),
        ("[platforms.cpu]\nenv = {'A=B' = 'x'}", "env cannot set"),
        ("threads = ", "not valid TOML"),
        ("x = " + "[" * 9999, "nested too deeply"),
        ("#" * (2 << 20), "1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_the_config_names_the_cure(tmp_path, text, said):
    with pytest.raises(BaselineError, match=said):
        loaded(tmp_path, text.encode(), "baselinekit.toml")


def test_a_huge_config_is_refused_without_being_read(tmp_path):
    with open(tmp_path / "baselinekit.toml", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(BaselineError, match="1 MiB"):
        config.load(tmp_path)


def starts_of_pre_commit(repo, *words, **options):
    site = repo.path.with_name("site")
    note = (
        f"import sys\nif 'hook-impl' in sys.orig_argv:\n    open({str(site / 'starts')!r}, 'a').write('x')\n"
    )
    repo.write({site / "sitecustomize.py": note, site / "starts": ""})
    repo.commit(*words, "--allow-empty", env={"PYTHONPATH": str(site), **options.pop("env", {})}, **options)
    return len((site / "starts").read_text())


def test_a_commit_starts_pre_commit_once_unless_another_hook_wants_a_message_stage(repo):
    repo.scale("a", 3)
    repo.kit("record", "--reason", "Three")
    assert starts_of_pre_commit(repo, "Three", "-a") == 1
    assert repo.block()["cpu/a/default"] == ("changed", "Three")
    assert starts_of_pre_commit(repo, "Skipped", env={"SKIP": "baselinekit-commit-msg"}) == 3

    other = "  - repo: local\n    hooks:\n      - {id: tidy, name: tidy, language: pygrep, entry: WIP, stages: [commit-msg]}\n"
    repo.write({".pre-commit-config.yaml": repo.read(".pre-commit-config.yaml") + other})
    assert starts_of_pre_commit(repo, "WIP", "-a", code=1) == 3
    assert starts_of_pre_commit(repo, "WIP", "-a", code=1) == 2


def test_an_older_set_up_goes_on_working_and_init_upgrades_it(repo):
    repo.run("pre-commit", "install", "--allow-missing-config")
    assert starts_of_pre_commit(repo, "Old") == 3
    repo.kit("init")
    assert starts_of_pre_commit(repo, "New") == 1
    assert repo.git("status", "--porcelain") == ""
