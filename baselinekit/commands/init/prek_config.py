"""Adding our hooks to prek.toml, or to the `tool.prek` table of pyproject.toml."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, InlineTable

from baselinekit import config
from baselinekit.commands.init.hook_config import STAGES, Additions, check_shape, our_repo
from baselinekit.errors import BaselineError


def parse(text: str, name: str) -> dict[str, Any]:
    return check_shape(_table_of(config.parse_toml(text.encode(), name), name), name)


def _table_of(document: Mapping[str, Any], name: str) -> Any:
    return document["tool"]["prek"] if name.endswith("pyproject.toml") else document


def with_additions(text: str, name: str, additions: Additions) -> str:
    with suppress(TOMLKitError, ValueError, BaselineError):
        document = tomlkit.parse(text)
        _edit(_table_of(document, name), additions)
        edited = tomlkit.dumps(document)
        if parse(edited, name) == additions.applied_to(parse(text, name)):
            return edited.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in text else edited
    hooks = tomlkit.dumps({"repos": [our_repo(additions.launcher)]})
    raise BaselineError(
        f"{name} has a layout that init cannot edit. Add this to prek's `repos`, with these in "
        f"default_install_hook_types: {', '.join(STAGES)}\n{hooks}"
    )


def _edit(table: Any, additions: Additions) -> None:
    for pin in additions.pins:
        table["repos"][pin.repo]["hooks"][pin.hook]["stages"] = pin.stages
    if additions.needs_our_hooks:
        _add_repo(table, our_repo(additions.launcher))
    if additions.default_stages:
        table["default_stages"] = additions.default_stages
    if "default_install_hook_types" in table:
        table["default_install_hook_types"].extend(additions.stages_to_install)
    else:
        table["default_install_hook_types"] = additions.stages_to_install


def _add_repo(table: Any, repo: dict[str, Any]) -> None:
    """In the style of those that are there: as `[[repos]]`, or inline."""
    if not table.get("repos") and not isinstance(table, InlineTable):
        table.pop("repos", None)
        table["repos"] = tomlkit.aot()
    repos = table.setdefault("repos", [])
    if isinstance(repos, AoT):
        repos.append(tomlkit.item(repo).add(tomlkit.nl()))
    else:
        inline = tomlkit.inline_table()
        inline.update(repo)
        repos.append(inline)
