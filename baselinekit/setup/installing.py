"""Installing the hooks in this clone."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present
from baselinekit.git import Git
from baselinekit.setup.hook_config import STAGES


def install(git: Git) -> list[str]:
    """Returns what to tell the user."""
    stages = [f"--hook-type={stage}" for stage in STAGES]
    custom = git.setting("core.hooksPath")
    folder = git.root / os.path.expanduser(custom) if custom else git.common / "hooks"
    prek = shutil.which(
        "prek", path=os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(sys.executable)])
    )
    tool = (
        [prek]
        if prek and b"prek" in (read_if_present(folder / "pre-commit") or b"")
        else [sys.executable, "-m", "pre_commit"]
    )
    if not custom or tool == [prek]:
        # Without this flag, a rebase fails at any commit from before the config.
        _run(git, *tool, "install", "--allow-missing-config", *stages)
        return [f"Installed the hooks in {os.path.relpath(folder)}."]

    # pre-commit refuses to install while core.hooksPath is set, but it will write its scripts elsewhere.
    others = []
    with tempfile.TemporaryDirectory() as template:
        _run(git, *tool, "init-templatedir", *stages, template)
        for stage in STAGES:
            present = read_if_present(folder / stage)
            if present is None and git.setting("core.hooksPath", local=True):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(template, "hooks", stage), folder / stage)
            elif b"hook-impl" not in (present or b""):
                others.append(stage)
    if not others:
        return [f"Installed the hooks in {custom}."]
    call = (
        "pre-commit hook-impl --config=.pre-commit-config.yaml --hook-type={} --hook-dir=. "
        '--skip-on-missing-config -- "$@"'
    )
    return [
        f"warning: core.hooksPath is {custom}, and these hooks there are not ours to write. Add to each:",
        *(f"  {stage}: {call.format(stage)}" for stage in others),
    ]


def _run(git: Git, *words: str) -> None:
    done = subprocess.run(words, cwd=git.root, capture_output=True, text=True)
    if done.returncode:
        said = (done.stdout + done.stderr).strip()
        raise BaselineError(f"the files are written, and the hooks could not be installed: {said}")
