"""Adding our hooks to .pre-commit-config.yaml as text, so that its comments and layout stay as they are."""

import json
import re
import shlex
import textwrap
from typing import Any

import yaml

from baselinekit.errors import BaselineError

FILE = ".pre-commit-config.yaml"
STAGES = ("pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "pre-push")

_HOOKS = """\
- repo: local
  hooks:
    - id: baselinekit
      name: baselinekit check
      entry: sh {launcher} check
      language: system
      stages: [pre-commit, pre-merge-commit]
      always_run: true
      require_serial: true
      verbose: true
    - id: baselinekit-prepare-commit-msg
      name: baselinekit review block
      entry: sh {launcher} prepare-commit-msg
      language: system
      stages: [prepare-commit-msg]
      always_run: true
    - id: baselinekit-commit-msg
      name: baselinekit commit message
      entry: sh {launcher} commit-msg
      language: system
      stages: [commit-msg]
      always_run: true
    - id: baselinekit-audit
      name: baselinekit audit
      entry: sh {launcher} pre-push
      language: system
      stages: [pre-push]
      always_run: true
      pass_filenames: false
"""


def with_hooks(text: str, launcher: str) -> str:
    hooks = _HOOKS.format(launcher=shlex.quote(launcher))
    try:
        config = yaml.safe_load(text) or {}
        if any(hook["id"] == "baselinekit" for repo in config.get("repos") or [] for hook in repo["hooks"]):
            additions = []
        else:
            additions = yaml.safe_load(hooks)
        installed = list(config.get("default_install_hook_types") or ["pre-commit"])
    except (yaml.YAMLError, AttributeError, TypeError, LookupError, RecursionError) as error:
        raise BaselineError(
            f"{FILE} is not a valid pre-commit config: {error}\nMend it and run `baselinekit init` again."
        ) from error
    wanted = {**config, "repos": [*(config.get("repos") or []), *additions]}
    edited = text.replace("\r\n", "\n")
    edited += "\n" * bool(edited and not edited.endswith("\n")) + "repos:\n" * ("repos" not in config)
    if missing := [stage for stage in STAGES if stage not in installed]:
        # Without default_stages, the other hooks would start to run in each stage that we install.
        defaults = {
            "default_install_hook_types": [*installed, *missing],
            "default_stages": [*installed, "manual"],
        }
        if "default_install_hook_types" in config:
            edited = _append(
                edited, "default_install_hook_types", "".join(f"- {stage}\n" for stage in missing)
            )
        wanted = {**defaults, **wanted, "default_install_hook_types": defaults["default_install_hook_types"]}
        lines = "".join(
            f"{name}: [{', '.join(value)}]\n" for name, value in defaults.items() if name not in config
        )
        start = next(iter(_nodes(edited).values()))[0].start_mark.index
        edited = edited[:start] + lines + edited[start:]
    if additions:
        edited = _append(edited, "repos", hooks)
    try:
        if yaml.safe_load(edited) == wanted:
            return edited.replace("\n", "\r\n") if "\r\n" in text else edited
    except yaml.YAMLError:
        pass
    raise BaselineError(
        f"{FILE} has a layout that init cannot edit. Add this under `repos:`, with these in "
        f"default_install_hook_types: {', '.join(STAGES)}\n{hooks}"
    )


def _nodes(text: str) -> dict[str, Any]:
    try:
        document: Any = yaml.compose(text)
        return {pair[0].value: pair for pair in document.value}
    except yaml.YAMLError as error:
        raise BaselineError(
            f"{FILE} has a layout that init cannot edit. Write it in YAML's block style."
        ) from error


def _append(text: str, name: str, items: str) -> str:
    """Add `items`, a list in block style, to the list called `name`."""
    key, node = _nodes(text)[name]
    if not node.value or isinstance(node, yaml.ScalarNode):
        start, end = key.end_mark.index + 1, node.end_mark.index
        rest = text[end:].partition("\n")
        return f"{text[:start]}{rest[0]}\n{textwrap.indent(items, '  ')}{rest[2]}"
    if node.flow_style:
        end = node.value[-1].end_mark.index
        return (
            text[:end]
            + "".join(f", {i if isinstance(i, str) else json.dumps(i)}" for i in yaml.safe_load(items))
            + text[end:]
        )
    end = node.end_mark.index
    # The comments just above the next key are that key's.
    if end < len(text) and (above := re.search(r"(?m)(^(#.*)?\n)+\Z", text[:end])):
        end = above.start()
    return text[:end] + textwrap.indent(items, " " * node.start_mark.column) + text[end:]
