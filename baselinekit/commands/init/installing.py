"""Installing the hooks in this clone."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from baselinekit.commands.init import shortcuts
from baselinekit.commands.init.framework import Framework
from baselinekit.commands.init.hook_config import STAGES
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present
from baselinekit.git.index import Git
from baselinekit.project import Project

_PRE_COMMIT = [sys.executable, "-m", "pre_commit"]


def install(project: Project, framework: Framework) -> list[str]:
    """Returns what to tell the user."""
    git = project.git
    hooks_path = git.setting("core.hooksPath")
    if hooks_path and not framework.is_prek:
        return _install_under_hooks_path(git, framework, hooks_path)
    # Without the first flag, a rebase fails at any commit from before the config.
    _run(git, *_program(framework), "install", "--allow-missing-config", *_flags(framework))
    if not framework.is_prek and not framework.named_config:  # prek starts quickly.
        shortcuts.install(project)
    return [f"Installed the hooks in {os.path.relpath(framework.hooks_folder)}."]


def _program(framework: Framework) -> list[str]:
    if not framework.is_prek:
        return _PRE_COMMIT
    if not framework.prek:
        raise BaselineError(
            f"the files are written, and no hook is installed: only prek reads {framework.configs[0]}, and it is "
            "not on PATH. Install prek and run `baselinekit init` again."
        )
    return [framework.prek]


def _flags(framework: Framework) -> list[str]:
    config = [f"--config={framework.named_config}"] if framework.named_config else []
    return [*config, *(f"--hook-type={stage}" for stage in STAGES)]


def _install_under_hooks_path(git: Git, framework: Framework, hooks_path: str) -> list[str]:
    # pre-commit refuses to install while core.hooksPath is set, but it will write its scripts elsewhere.
    folder, not_ours = framework.hooks_folder, []
    with tempfile.TemporaryDirectory() as template:
        _run(git, *_PRE_COMMIT, "init-templatedir", *_flags(framework), template)
        for stage in STAGES:
            present = read_if_present(folder / stage)
            if present is None and git.local_setting("core.hooksPath"):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(template, "hooks", stage), folder / stage)
            elif b"hook-impl" not in (present or b"") or not os.access(folder / stage, os.X_OK):
                not_ours.append(stage)
    if not not_ours:
        return [f"Installed the hooks in {hooks_path}."]
    call = (
        "pre-commit hook-impl --config=.pre-commit-config.yaml --hook-type={} --hook-dir=. "
        '--skip-on-missing-config -- "$@"'
    )
    return [
        f"warning: core.hooksPath is {hooks_path}, and these hooks there are not ours to write. Add to each:",
        *(f"  {stage}: {call.format(stage)}" for stage in not_ours),
    ]


def _run(git: Git, *words: str) -> None:
    done = subprocess.run(words, cwd=git.root, capture_output=True, text=True)
    if done.returncode:
        output = (done.stdout + done.stderr).strip()
        raise BaselineError(f"the files are written, and the hooks could not be installed: {output}")
