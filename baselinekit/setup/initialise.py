"""Giving a repository its config, store, example and hooks."""

from pathlib import Path

from baselinekit import config
from baselinekit.errors import BaselineError
from baselinekit.files import decode, read_if_present, write_atomically
from baselinekit.git import INDEX, WORKTREE
from baselinekit.project import Project
from baselinekit.setup import hook_config, installing, interpreter
from baselinekit.store.writing import write_guards

_SETTINGS = 'fixtures = ["baselines/fixtures/**/*.py"]\n'
_EXAMPLE = '''\
"""An example. Replace it with fixtures that run your own models."""

import torch

import baselinekit


@baselinekit.fixture("example/mlp", variants={"default": {}, "bfloat16": {"dtype": "bfloat16"}})
def mlp(case):
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 4))
    return baselinekit.capture(case.init_weights(model), case.randn(2, 8))
'''


def initialise(project: Project, *, install: bool) -> list[str]:
    """Returns what to tell the user. Everything is worked out before anything is written."""
    git, launcher = project.git, f"{project.store}/hook.sh"
    hooks = hook_config.with_hooks(_text(git.root / hook_config.FILE), launcher)
    # The published hooks bring their own launcher.
    ours = {hook_config.FILE: hooks, **({launcher: _launcher()} if "hook.sh" in hooks else {})}
    files = ours | _settings(project)
    if not project.worktree.fixture_files() and not git.paths(WORKTREE, project.refs):
        example = f"{project.store}/fixtures/example.py"
        files |= {example: _EXAMPLE} if project.worktree.is_fixture_file(example) else {}
    files = {path: text for path, text in files.items() if _text(git.root / path) != text}
    # Staging pyproject.toml would take the user's own unstaged edits along. The hook config has no choice.
    edited = {
        change.path for change in git.changes(INDEX, WORKTREE, project.prefix + "pyproject.toml")
    } & files.keys()
    for path, text in files.items():
        write_atomically((git.root / path).resolve(), text.encode())
    git.stage({*files, *ours, *write_guards(project)} - edited)
    interpreter.remember(project)
    lines = [
        f"Wrote {project.from_here(path)}" + " (not staged: it has other edits)" * (path in edited)
        for path in files
    ]
    lines += installing.install(git) if install else []
    return [*lines, "Next: baselinekit record, then git commit."]


def _text(path: Path) -> str:
    return decode(read_if_present(path) or b"", path.name)


def _launcher() -> str:
    package = Path(__file__).parents[1]
    # A wheel has it in the package, and a checkout in hooks/.
    return _text(package / "launcher.sh") or _text(package.parent / "hooks" / "launcher.sh")


def _settings(project: Project) -> dict[str, str]:
    if config.find_table(project.folder):
        return {}
    if (project.folder / "pyproject.toml").exists():
        text = _text(project.folder / "pyproject.toml")
        config.parse_toml(text.encode(), "pyproject.toml")
        table = "\n" * (bool(text) + (not text.endswith("\n"))) + "[tool.baselinekit]\n" + _SETTINGS
        text += table.replace("\n", "\r\n") if "\r\n" in text else table
        try:
            config.parse_toml(text.encode(), "pyproject.toml")
            return {project.prefix + "pyproject.toml": text}
        except BaselineError:
            pass  # Its `tool` is an inline table, which cannot be added to.
    return {project.prefix + "baselinekit.toml": _SETTINGS}
