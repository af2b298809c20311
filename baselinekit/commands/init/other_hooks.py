"""Keeping the user's hooks out of the stages that are installed only for ours.

`default_stages` does that for most. It does not bind a hook whose own repository names its stages, as
trailing-whitespace's names pre-push.
"""

import json
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from baselinekit.commands.init import shortcuts
from baselinekit.commands.init.framework import Framework
from baselinekit.commands.init.hook_config import Pin, current_names


class Findings(NamedTuple):
    pins: list[Pin]
    lines: list[str]
    """What to tell the user."""


def look_at(config: Mapping[str, Any], new: Collection[str], framework: Framework, root: Path) -> Findings:
    """The `new` stages are about to be installed."""
    findings = Findings([], [])
    if not new:
        return findings
    for repo_number, repo in enumerate(config.get("repos") or []):
        manifest = _stages_in_manifest(repo, framework, root)
        if manifest is None:
            findings.lines.append(
                f"warning: {repo.get('repo')} could not be fetched, to see whether its hooks will now also run in "
                f"{', '.join(new)}. If one does, give it `stages: [pre-commit]`."
            )
        for number, hook in _users_hooks(repo):
            from_manifest = [] if hook.get("stages") else (manifest or {}).get(hook["id"], [])
            stages = current_names(from_manifest or hook.get("stages") or config.get("default_stages") or [])
            gained = ", ".join(stage for stage in stages if stage in new)
            if gained and from_manifest:
                kept = [stage for stage in stages if stage not in new] or ["manual"]
                findings.pins.append(Pin(repo_number, number, kept))
                findings.lines.append(f"Gave {hook['id']} its `stages`, so that it stays out of {gained}.")
            elif gained:
                findings.lines.append(
                    f"warning: {hook['id']} will now run in {gained}, which your config asks for and which was "
                    "not installed. To keep it out, change its `stages`."
                )
    return findings


def _users_hooks(repo: Mapping[str, Any]) -> Iterator[tuple[int, Any]]:
    for number, hook in enumerate(repo["hooks"]):
        if not str(hook["id"]).startswith("baselinekit"):
            yield number, hook


def _stages_in_manifest(
    repo: Mapping[str, Any], framework: Framework, root: Path
) -> dict[str, list[str]] | None:
    """By id, for the hooks whose stages it names. None if the framework cannot tell."""
    hooks = [{"id": hook["id"]} for _, hook in _users_hooks(repo) if not hook.get("stages")]
    if not hooks or repo.get("repo") in ("local", "meta"):
        return {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "config.yaml")
        file.write_text(json.dumps({"default_stages": ["manual"], "repos": [{**repo, "hooks": hooks}]}))
        if framework.is_prek and framework.prek:
            stages = _ask_prek(framework.prek, file, root)
        else:
            stages = _ask_pre_commit(file)
    if stages is None:
        return None
    return {name: named for name, named in stages.items() if named != ["manual"]}


def _ask_prek(prek: str, file: Path, root: Path) -> dict[str, list[str]] | None:
    words = [prek, "list", "--config", str(file), "--output-format", "json"]
    done = subprocess.run(words, cwd=root, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        return None
    return {hook["id"]: hook["stages"] for hook in json.loads(done.stdout)}


def _ask_pre_commit(file: Path) -> dict[str, list[str]] | None:
    hooks = shortcuts.hooks_in(file, may_need_clones=True)
    if hooks is None:
        return None
    return {hook.id: list(hook.stages) for hook in hooks}
