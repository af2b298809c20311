"""Sparing a commit two starts of pre-commit, each of which takes longer than all that our hooks usually do.

The scripts that pre-commit installs for the two message stages get a first line that calls our launcher itself.
It applies only while the config is one that was seen to have no other hook in that stage.
"""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from baselinekit.files import read_if_present, write_atomically
from baselinekit.project import Project

CONFIG = ".pre-commit-config.yaml"
STAGES = ("prepare-commit-msg", "commit-msg")
_COMMENT = "# baselinekit: while no other hook has this stage, pre-commit need not start."
_ANCHOR = "# start templated"


def install(project: Project) -> None:
    launcher = shlex.quote(f"{project.store}/hook.sh")
    for stage in STAGES:
        script = _script(project, stage)
        text = script.read_text()
        unchanged = (
            f'cmp -s {CONFIG} "${{0%/*}}/../baselinekit/{project.caches.config_without_others(stage).name}"'
        )
        conditions = f'[ -z "${{SKIP:-}}" ] && [ ! -e "$0.legacy" ] && [ -f {launcher} ] && {unchanged}'
        if _COMMENT not in text:
            script.write_text(
                text.replace(
                    _ANCHOR, f'{_COMMENT}\n{conditions} && exec sh {launcher} {stage} "$@"\n\n{_ANCHOR}'
                )
            )
    project.caches.config_looked_at.unlink(missing_ok=True)
    look_at_config(project, may_need_clones=False)


def look_at_config(project: Project, *, may_need_clones: bool) -> None:
    """Another repository's hooks name their stages in its clone, which is sure to be there only under pre-commit."""
    config = read_if_present(project.git.root / CONFIG)
    if config is None or config == read_if_present(project.caches.config_looked_at):
        return
    if _COMMENT.encode() not in (read_if_present(_script(project, STAGES[0])) or b""):
        return
    hooks = hooks_in(project.git.root / CONFIG, may_need_clones=may_need_clones)
    if hooks is None and not may_need_clones:
        return
    for stage in STAGES:
        in_stage = [hook for hook in hooks or () if stage in hook.stages]
        if len(in_stage) == 1 and _is_ours_as_written(in_stage[0], stage, project):
            write_atomically(project.caches.config_without_others(stage), config, durable=False)
    write_atomically(project.caches.config_looked_at, config, durable=False)


def hooks_in(config_file: Path, *, may_need_clones: bool) -> Any:
    """None if they cannot be told. These functions are not pre-commit's public interface."""
    with suppress(Exception, SystemExit):
        from pre_commit.clientlib import load_config
        from pre_commit.repository import all_hooks
        from pre_commit.store import Store

        config = load_config(str(config_file))
        if may_need_clones or all(repo["repo"] in ("meta", "local") for repo in config["repos"]):
            return all_hooks(config, Store())
    return None


def _is_ours_as_written(hook: Any, stage: str, project: Project) -> bool:
    words = shlex.split(hook.entry)
    return words[0] == "sh" and words[-2:] == [f"{project.store}/hook.sh", stage] and not hook.args


def _script(project: Project, stage: str) -> Path:
    return project.git.common_folder / "hooks" / stage
