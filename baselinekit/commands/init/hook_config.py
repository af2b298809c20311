"""Adding our hooks to .pre-commit-config.yaml as text, so that its comments and layout stay as they are."""

import json
import re
import shlex
import textwrap
from contextlib import suppress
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
      entry: >-
        {start} check
      language: system
      stages: [pre-commit, pre-merge-commit]
      always_run: true
      require_serial: true
      verbose: true
    - id: baselinekit-prepare-commit-msg
      name: baselinekit review block
      entry: >-
        {start} prepare-commit-msg
      language: system
      stages: [prepare-commit-msg]
      always_run: true
    - id: baselinekit-commit-msg
      name: baselinekit commit message
      entry: >-
        {start} commit-msg
      language: system
      stages: [commit-msg]
      always_run: true
    - id: baselinekit-audit
      name: baselinekit audit
      entry: >-
        {start} pre-push
      language: system
      stages: [pre-push]
      always_run: true
      pass_filenames: false
"""


def _start_of_entry(launcher: str) -> str:
    """A sparse checkout may leave the launcher out of the working tree, and never out of the index."""
    script = '[ -f "$0" ] && exec sh "$0" "$@"; s=$(git show ":$0") && eval "$s"'
    return f"sh -c '{script}' {shlex.quote(launcher)}"


def with_hooks(text: str, launcher: str) -> str:
    start = _start_of_entry(launcher)
    hooks = _HOOKS.format(start=start)
    text = re.sub(
        rf"(?m)^( +)entry: sh {re.escape(shlex.quote(launcher))} ([\w-]+)(\r?\n)",
        lambda old: f"{old[1]}entry: >-{old[3]}{old[1]}  {start} {old[2]}{old[3]}",
        text,
    )
    try:
        config = yaml.safe_load(text) or {}
        repos = config.get("repos") or []
        has_our_hooks = any(hook["id"] == "baselinekit" for repo in repos for hook in repo["hooks"])
        installed = list(config.get("default_install_hook_types") or ["pre-commit"])
    except (yaml.YAMLError, AttributeError, TypeError, LookupError, RecursionError) as error:
        raise BaselineError(
            f"{FILE} is not a valid pre-commit config: {error}\nMend it and run `baselinekit init` again."
        ) from error

    # Each step edits the text and says what that should now mean, which is checked at the end.
    edited, expected = text.replace("\r\n", "\n"), {**config, "repos": repos}
    if edited and not edited.endswith("\n"):
        edited += "\n"
    if "repos" not in config:
        edited += "repos:\n"
    if missing := [stage for stage in STAGES if stage not in installed]:
        # Without default_stages, the other hooks would start to run in each stage that we install.
        if "default_stages" not in config:
            expected["default_stages"] = [*installed, "manual"]
            edited = _prepend(edited, "default_stages", _in_brackets(expected["default_stages"]))
        expected["default_install_hook_types"] = [*installed, *missing]
        if "default_install_hook_types" in config:
            edited = _append(
                edited, "default_install_hook_types", "".join(f"- {stage}\n" for stage in missing)
            )
        else:
            edited = _prepend(edited, "default_install_hook_types", _in_brackets([*installed, *missing]))
    if not has_our_hooks:
        expected["repos"] = [*repos, *yaml.safe_load(hooks)]
        edited = _append(edited, "repos", hooks)
    # pre-commit.ci has none of the project's packages. It runs only the first stage.
    ci = config.get("ci") or {}
    if "ci" not in config:
        expected["ci"] = {"skip": ["baselinekit"]}
        edited = _prepend(edited, "ci", "{skip: [baselinekit]}")
    elif isinstance(ci, dict) and "baselinekit" not in (ci.get("skip") or []):
        expected["ci"] = {**ci, "skip": [*(ci.get("skip") or []), "baselinekit"]}
        edited = _skip_in_ci(edited)
    with suppress(yaml.YAMLError):
        if yaml.safe_load(edited) == expected:
            return edited.replace("\n", "\r\n") if "\r\n" in text else edited
    raise BaselineError(
        f"{FILE} has a layout that init cannot edit. Add this under `repos:`, with these in "
        f"default_install_hook_types: {', '.join(STAGES)}\n{hooks}"
    )


def _top_level_nodes(text: str) -> dict[str, Any]:
    """The key's node and the value's, by name."""
    try:
        document: Any = yaml.compose(text)
        return {key.value: (key, value) for key, value in document.value}
    except yaml.YAMLError as error:
        raise BaselineError(
            f"{FILE} has a layout that init cannot edit. Write it in YAML's block style."
        ) from error


def _in_brackets(items: list[str]) -> str:
    return f"[{', '.join(items)}]"


def _skip_in_ci(text: str) -> str:
    key, table = _top_level_nodes(text)["ci"]
    if not table.value or isinstance(table, yaml.ScalarNode):
        return f"{text[: key.end_mark.index]}: {{skip: [baselinekit]}}{text[table.end_mark.index :]}"
    for name, node in table.value:
        if name.value == "skip":
            return _append_to(text, name, node, "- baselinekit\n")
    first = table.value[0][0].start_mark
    separator = ", " if table.flow_style else "\n" + " " * first.column
    return f"{text[: first.index]}skip: [baselinekit]{separator}{text[first.index :]}"


def _prepend(text: str, name: str, value: str) -> str:
    """Add a setting above the first."""
    first_key, _ = next(iter(_top_level_nodes(text).values()))
    start = first_key.start_mark.index
    return f"{text[:start]}{name}: {value}\n{text[start:]}"


def _append(text: str, name: str, items: str) -> str:
    """Add `items`, a list in block style, to the list called `name`."""
    key, node = _top_level_nodes(text)[name]
    return _append_to(text, key, node, items)


def _append_to(text: str, key: Any, node: Any, items: str) -> str:
    # Such as `[]` or nothing, which the items replace.
    if not node.value or isinstance(node, yaml.ScalarNode):
        after_colon = key.end_mark.index + 1
        rest_of_line, _, below = text[node.end_mark.index :].partition("\n")
        return f"{text[:after_colon]}{rest_of_line}\n{textwrap.indent(items, ' ' * (key.start_mark.column + 2))}{below}"
    if node.flow_style:
        end = node.value[-1].end_mark.index
        in_flow_style = [
            item if isinstance(item, str) else json.dumps(item) for item in yaml.safe_load(items)
        ]
        return f"{text[:end]}, {', '.join(in_flow_style)}{text[end:]}"
    end = node.end_mark.index
    if end < len(text):
        end -= node.end_mark.column  # The mark is at the next key, which may be indented.
    # The comments just above the next key are that key's.
    comments = re.search(r"(?m)(^(#.*)?\n)+\Z", text[:end])
    if comments and end < len(text):
        end = comments.start()
    return text[:end] + textwrap.indent(items, " " * node.start_mark.column) + text[end:]
