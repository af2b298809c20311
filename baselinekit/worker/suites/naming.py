"""A valid and stable key for any test."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pytest

from baselinekit.errors import BaselineError
from baselinekit.files import sha256
from baselinekit.model.keys import MAX_KEY_BYTES, Key, check_name, in_letters_of_a_key
from baselinekit.model.names_of_tests import DOCTESTS

_LEAST_ROOM_FOR_VARIANT = 40
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>\d*")


def keys_of(items: Sequence[Any], file: str, root: str, platform: str = "cpu") -> list[Key]:
    """For all the items of `file`, a path from the project's folder. Their ids lose `root`, which differs."""
    folder = [_part(name) for name in file.removesuffix(".py").split("/")]
    names = [_names_of(item) for item in items]
    fixtures = _apart_in_case([_fixture([*folder, *map(_part, each)]) for each in names])
    ids, seen = [], Counter[tuple[str, str]]()
    for fixture, item in zip(fixtures, items, strict=True):
        given = item.callspec.id if hasattr(item, "callspec") else "default"
        stable = _ADDRESS.sub(">", given.replace(root, ""))
        seen[fixture, stable] += 1
        ids.append(stable if seen[fixture, stable] == 1 else f"{stable}#{seen[fixture, stable]}")
    keys = [
        Key.of(platform, fixture, _part(given, MAX_KEY_BYTES - len(f"{platform}/{fixture}/".encode()) - 9))
        for fixture, given in zip(fixtures, ids, strict=True)
    ]
    return list(map(Key, _apart_in_case(keys)))


def has_a_key(item: pytest.Item) -> bool:
    """As opposed to the items of linters and their like."""
    return isinstance(item, pytest.Function) or hasattr(item, "dtest")


def name_in_file(item: Any) -> str:
    """Such as `TestModel::test_forward`."""
    return "::".join(_names_of(item))


def _names_of(item: Any) -> list[str]:
    if hasattr(item, "dtest"):
        return [DOCTESTS, item.name]
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return [*classes, item.originalname]


def _fixture(parts: Sequence[str]) -> str:
    name, room = "/".join(parts), MAX_KEY_BYTES - _LEAST_ROOM_FOR_VARIANT
    return name if len(name.encode()) <= room else _with_hash(name, name, room)


def _part(text: str, room: int = 100) -> str:
    """The text itself if it can be stored, and else what is readable of it with a hash of all."""
    try:
        check_name("variant", text)
        if text.isascii() and len(text) <= room:
            return text
    except BaselineError:
        pass
    readable = in_letters_of_a_key(text).strip("_").lstrip("=,+@-")
    return _with_hash(readable or "id", text, room)


def _with_hash(readable: str, text: str, room: int) -> str:
    return f"{readable[: room - 9].rstrip('/.')}-{sha256(text)[:8]}"


def _apart_in_case(names: Sequence[str]) -> list[str]:
    """macOS and Windows cannot check out names that differ only by case."""
    spellings = Counter(name.casefold() for name in set(names))
    clashing = {name for name in names if spellings[name.casefold()] > 1}
    return [f"{name}-{sha256(name)[:8]}" if name in clashing else name for name in names]
