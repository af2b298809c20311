"""Adding our hooks to .pre-commit-config.yaml as text, so that its comments and layout stay as they are."""

import copy
import json
import re
import shlex
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from baselinekit.errors import BaselineError

FILE = ".pre-commit-config.yaml"
STAGES = ("pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "pre-push")
_OLD_NAMES = {"commit": "pre-commit", "merge-commit": "pre-merge-commit", "push": "pre-push"}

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


def _our_hooks(launcher: str) -> str:
    return _HOOKS.format(start=_start_of_entry(launcher))


def our_repo(launcher: str) -> dict[str, Any]:
    return dict(yaml.safe_load(_our_hooks(launcher))[0])


def current_names(stages: Iterable[str]) -> list[str]:
    return [_OLD_NAMES.get(stage, stage) for stage in stages]


class Pin(NamedTuple):
    """The `stages` to give one of the user's hooks, which is named by its place in the config."""

    repo: int
    hook: int
    stages: list[str]


@dataclass(frozen=True, kw_only=True)
class Additions:
    """What a config lacks, whether it is YAML or TOML."""

    launcher: str
    needs_our_hooks: bool
    stages_to_install: list[str]
    default_stages: list[str]
    """Without these, the other hooks would start to run in each stage that we install."""
    pins: Sequence[Pin]

    def applied_to(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """What the edited text must mean."""
        result = copy.deepcopy({**config, "repos": config.get("repos") or []})
        for pin in self.pins:
            result["repos"][pin.repo]["hooks"][pin.hook]["stages"] = pin.stages
        if self.needs_our_hooks:
            result["repos"].append(our_repo(self.launcher))
        if self.default_stages:
            result["default_stages"] = self.default_stages
        if self.stages_to_install:
            listed = config.get("default_install_hook_types") or []
            result["default_install_hook_types"] = [*listed, *self.stages_to_install]
        return result


def stages_in_use(config: Mapping[str, Any], installed: Collection[str]) -> list[str]:
    """`installed` are those that this clone has scripts for."""
    return list(dict.fromkeys([*(config.get("default_install_hook_types") or ["pre-commit"]), *installed]))


def additions_to(
    config: Mapping[str, Any], launcher: str, *, installed: Collection[str] = (), pins: Sequence[Pin] = ()
) -> Additions:
    listed = config.get("default_install_hook_types") or []
    missing = [stage for stage in STAGES if stage not in listed]
    needs_default_stages = missing and "default_stages" not in config
    ids = [hook["id"] for repo in config.get("repos") or [] for hook in repo["hooks"]]
    return Additions(
        launcher=launcher,
        needs_our_hooks="baselinekit" not in ids,
        stages_to_install=missing,
        default_stages=[*stages_in_use(config, installed), "manual"] if needs_default_stages else [],
        pins=pins,
    )


def parse(text: str, name: str = FILE) -> dict[str, Any]:
    try:
        return check_shape(yaml.safe_load(text) or {}, name)
    except (yaml.YAMLError, RecursionError) as error:
        raise _invalid(name, error) from error


def check_shape(config: Any, name: str) -> dict[str, Any]:
    try:
        additions_to(config, "")
    except (AttributeError, TypeError, LookupError) as error:
        raise _invalid(name, error) from error
    return dict(config)


def _invalid(name: str, error: Exception) -> BaselineError:
    return BaselineError(
        f"{name} is not a valid pre-commit config: {error}\nMend it and run `baselinekit init` again."
    )


def with_additions(text: str, name: str, additions: Additions) -> str:
    edited = _with_current_entries(text.replace("\r\n", "\n"), additions.launcher)
    if edited and not edited.endswith("\n"):
        edited += "\n"
    config = parse(edited, name)
    expected = additions.applied_to(config)
    with suppress(yaml.YAMLError, LookupError):
        edited = _edit(edited, config, additions)
        # pre-commit.ci has none of the project's packages. It runs only the first stage.
        ci = config.get("ci") or {}
        if isinstance(ci, dict) and "baselinekit" not in (ci.get("skip") or []):
            expected["ci"] = {**ci, "skip": [*(ci.get("skip") or []), "baselinekit"]}
            edited = (
                _skip_in_ci(edited) if "ci" in config else _prepend(edited, "ci", "{skip: [baselinekit]}")
            )
        if yaml.safe_load(edited) == expected:
            return edited.replace("\n", "\r\n") if "\r\n" in text else edited
    raise BaselineError(
        f"{name} has a layout that init cannot edit. Add this under `repos:`, with these in "
        f"default_install_hook_types: {', '.join(STAGES)}\n{_our_hooks(additions.launcher)}"
    )


def _with_current_entries(text: str, launcher: str) -> str:
    """The first release wrote entries that fail in a sparse checkout."""
    return re.sub(
        rf"(?m)^( +)entry: sh {re.escape(shlex.quote(launcher))} ([\w-]+)\n",
        lambda old: f"{old[1]}entry: >-\n{old[1]}  {_start_of_entry(launcher)} {old[2]}\n",
        text,
    )


def _edit(text: str, config: Mapping[str, Any], additions: Additions) -> str:
    if "repos" not in config:
        text += "repos:\n"
    for pin in additions.pins:
        text = _pin(text, pin)
    if additions.default_stages:
        text = _prepend(text, "default_stages", _in_brackets(additions.default_stages))
    if stages := additions.stages_to_install:
        if "default_install_hook_types" in config:
            text = _append(text, "default_install_hook_types", "".join(f"- {stage}\n" for stage in stages))
        else:
            text = _prepend(text, "default_install_hook_types", _in_brackets(stages))
    if additions.needs_our_hooks:
        text = _append(text, "repos", _our_hooks(additions.launcher))
    return text


def _pin(text: str, pin: Pin) -> str:
    """Put the hook's `stages` after its id."""
    _, repos = _top_level_nodes(text)["repos"]
    _, hooks = _nodes_of(repos.value[pin.repo])["hooks"]
    hook = hooks.value[pin.hook]
    key, value = _nodes_of(hook)["id"]
    if hook.flow_style:
        end, separator = value.end_mark.index, ", "
    else:
        end, separator = text.index("\n", value.end_mark.index), "\n" + " " * key.start_mark.column
    return f"{text[:end]}{separator}stages: {_in_brackets(pin.stages)}{text[end:]}"


def _top_level_nodes(text: str) -> dict[str, Any]:
    return _nodes_of(yaml.compose(text))


def _nodes_of(mapping: Any) -> dict[str, Any]:
    """The key's node and the value's, by name."""
    return {key.value: (key, value) for key, value in mapping.value}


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
