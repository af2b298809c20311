"""Giving a repository its config, store, example and hooks."""

import os
from collections.abc import Sequence
from pathlib import Path

import tomlkit

from baselinekit import config
from baselinekit.commands.init import (
    ci,
    framework,
    hook_config,
    installing,
    interpreter,
    other_hooks,
    prek_config,
)
from baselinekit.commands.init.framework import Framework
from baselinekit.errors import BaselineError
from baselinekit.files import decode, read_if_present, write_atomically
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.processes import daemon
from baselinekit.project import Project
from baselinekit.store.writing import write_git_rules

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


def initialise(
    project: Project, *, install: bool, tests: Sequence[str] = (), workflows: ci.Workflows | None = None
) -> list[str]:
    """Returns what to tell the user."""
    with project.locked():
        project.refuse_second_store()
        in_use = framework.in_use(project.git)
        entries = [_test_entry(project, path) for path in tests]
        wanted = _settings_with_tests(project, entries) if tests else _settings(project) | _example(project)
        lines = _write_and_stage(project, in_use, wanted)
        if workflows:
            lines += ci.write_and_stage(project, workflows)
        interpreter.remember(project)
        daemon.let_start_by_itself(project.worktree)
        if install:
            lines += installing.install(project, in_use)
    return [*lines, "Next: baselinekit record, then git commit."]


def update_hooks(project: Project) -> list[str]:
    """As far as the project has them, and this clone has them installed. Returns what to tell the user."""
    in_use = framework.in_use(project.git)
    if not any("baselinekit" in _text(project.git.root / name) for name in in_use.configs):
        return []
    lines = _write_and_stage(project, in_use, {})
    if in_use.installed_stages:
        lines += installing.install(project, in_use)
    return lines


def _write_and_stage(project: Project, in_use: Framework, wanted: dict[str, str]) -> list[str]:
    """The `wanted` files by their paths, and those of the hooks. Every text is worked out before any is written."""
    git = project.git
    launcher = f"{project.store}/hook.sh"
    hook_files, remarks = set(in_use.configs), []
    for name in in_use.configs:
        text = wanted.get(name) or _text(git.root / name)  # pyproject.toml may get our settings too.
        wanted[name], said = _with_hooks(project, in_use, name, text)
        remarks += said
        if "hook.sh" in wanted[name]:  # The published hooks bring their own launcher.
            wanted[launcher] = _launcher()
            hook_files.add(launcher)
    to_write = {path: text for path, text in wanted.items() if _text(git.root / path) != text}
    # Staging these would take the user's own unstaged edits along.
    edited = {change.path for change in git.changes(INDEX, WORKTREE, *wanted)} if wanted else set()
    lines = []
    for path, text in to_write.items():
        verb = "Edited" if (git.root / path).exists() else "Wrote"
        write_atomically((git.root / path).resolve(), text.encode())
        remark = " (not staged: it has other edits)" if path in edited else ""
        lines.append(f"{verb} {project.from_here(path)}{remark}")
    git.stage({*to_write, *hook_files, *write_git_rules(project), *_first_fixtures(project)} - edited)
    return [*lines, *dict.fromkeys(remarks)]


def _with_hooks(project: Project, in_use: Framework, name: str, text: str) -> tuple[str, list[str]]:
    """The config's new text, and what to tell the user about their other hooks."""
    syntax = prek_config if name.endswith(".toml") else hook_config
    settings = syntax.parse(text, name)
    before = hook_config.stages_in_use(settings, in_use.installed_stages)
    new = [stage for stage in hook_config.STAGES if stage not in before]
    others = other_hooks.look_at(settings, new, in_use, project.git.root)
    additions = hook_config.additions_to(
        settings, f"{project.store}/hook.sh", installed=in_use.installed_stages, pins=others.pins
    )
    return syntax.with_additions(text, name, additions), others.lines


def _first_fixtures(project: Project) -> set[str]:
    """Those that the user has put in the store's folder before it has any baseline."""
    if project.git.paths(WORKTREE, project.refs):
        return set()
    files = (file for file in project.worktree.fixture_files() if file.startswith(f"{project.store}/"))
    return set(project.git.untracked()).intersection(files)


def _example(project: Project) -> dict[str, str]:
    path = f"{project.store}/fixtures/example.py"
    has_own = project.worktree.fixture_files() or project.git.paths(WORKTREE, project.refs)
    return {path: _EXAMPLE} if not has_own and project.worktree.is_fixture_file(path) else {}


def _text(path: Path) -> str:
    return decode(read_if_present(path) or b"", path.name)


def _launcher() -> str:
    package = Path(__file__).parents[2]
    # A wheel has it in the package, and a checkout in hooks/.
    return _text(package / "launcher.sh") or _text(package.parent / "hooks" / "launcher.sh")


def _settings(project: Project) -> dict[str, str]:
    if config.find_table(project.folder):
        return {}
    if (project.folder / "pyproject.toml").exists():
        text = _text(project.folder / "pyproject.toml")
        config.parse_toml(text.encode(), "pyproject.toml")
        table = "[tool.baselinekit]\n" + _SETTINGS
        if text:
            table = ("\n" if text.endswith("\n") else "\n\n") + table
        text += table.replace("\n", "\r\n") if "\r\n" in text else table
        try:
            config.parse_toml(text.encode(), "pyproject.toml")
            return {project.prefix + "pyproject.toml": text}
        except BaselineError:
            pass  # Its `tool` is an inline table, which cannot be added to.
    return {project.prefix + "baselinekit.toml": _SETTINGS}


def _test_entry(project: Project, given: str) -> str:
    """As the config has it, from the project's folder."""
    path, separator, name = given.partition("::")
    entry = os.path.relpath(Path(path).resolve(), project.folder) + separator + name
    if not project.worktree.with_config(project.worktree.config._replace(tests=(entry,))).test_files():
        what = (
            "holds no test_*.py or *_test.py"
            if os.path.isdir(path)
            else f"is no Python file or folder in {Path.cwd()}"
        )
        raise BaselineError(f"--tests: {path} {what}. Name the files or folders that pytest would run.")
    return entry


def _settings_with_tests(project: Project, tests: Sequence[str]) -> dict[str, str]:
    if found := config.find_table(project.folder):
        path, text = project.prefix + found[0], _text(project.folder / found[0])
    else:
        [(path, text)] = _settings(project).items()
    document = tomlkit.parse(text)
    table = document.get("tool", {}).get("baselinekit", document)
    entries = list(dict.fromkeys([*project.worktree.config.tests, *tests]))
    if tuple(entries) != project.worktree.config.tests:
        table["tests"] = entries
    edited = tomlkit.dumps(document)
    return {path: edited.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in text else edited}
