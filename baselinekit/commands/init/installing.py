"""Installing the hooks in this clone."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from baselinekit.commands.init import shortcuts
from baselinekit.commands.init.hook_config import STAGES
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present
from baselinekit.git.index import Git
from baselinekit.project import Project

_PRE_COMMIT = [sys.executable, "-m", "pre_commit"]
_STAGE_FLAGS = [f"--hook-type={stage}" for stage in STAGES]


def install(project: Project) -> list[str]:
    """Returns what to tell the user."""
    git = project.git
    hooks_path = git.setting("core.hooksPath")
    folder = git.root / os.path.expanduser(hooks_path) if hooks_path else git.common_folder / "hooks"
    prek = _prek_if_in_use(folder)
    if hooks_path and not prek:
        return _install_under_hooks_path(git, folder, hooks_path)
    framework = [prek] if prek else _PRE_COMMIT
    # Without this flag, a rebase fails at any commit from before the config.
    _run(git, *framework, "install", "--allow-missing-config", *_STAGE_FLAGS)
    if not prek:  # Which starts quickly.
        shortcuts.install(project)
    return [f"Installed the hooks in {os.path.relpath(folder)}."]


def _prek_if_in_use(hooks_folder: Path) -> str | None:
    if b"prek" not in (read_if_present(hooks_folder / "pre-commit") or b""):
        return None
    return shutil.which(
        "prek", path=os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(sys.executable)])
    )


def _install_under_hooks_path(git: Git, folder: Path, hooks_path: str) -> list[str]:
    # pre-commit refuses to install while core.hooksPath is set, but it will write its scripts elsewhere.
    not_ours = []
    with tempfile.TemporaryDirectory() as template:
        _run(git, *_PRE_COMMIT, "init-templatedir", *_STAGE_FLAGS, template)
        for stage in STAGES:
            present = read_if_present(folder / stage)
            if present is None and git.local_setting("core.hooksPath"):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(template, "hooks", stage), folder / stage)
            elif b"hook-impl" not in (present or b""):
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
