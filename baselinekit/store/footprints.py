"""Footprints as files: one fact a line, so that git can merge them by union."""

import os

from baselinekit.errors import Damage, NewerFormat
from baselinekit.model.dependencies import IN_FOOTPRINTS, Dependency
from baselinekit.model.footprints import Declaration, Footprint
from baselinekit.model.keys import Key

_WORDS = ("format", "defined", "key", "tag", "hook", "image", "cases", "file", "folder", "probe", "glob")


def encode(footprint: Footprint) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in sorted({"format 1", *footprint.lines()})))


def decode(data: bytes, fixture: str, path: str) -> Footprint:
    values = values_by_word(data, path)
    images = {}
    for value in values["image"]:
        platform, _, image = value.partition(" ")
        images[platform] = image
    declaration = Declaration(
        fixture,
        files=tuple(values["defined"]),
        keys=tuple(map(Key, values["key"])),
        tags=tuple(values["tag"]),
        runs_in_hook="false" not in values["hook"],
        images=images,
        case_files=tuple(values["cases"]),
    )
    dependencies = frozenset(Dependency(kind, name) for kind in IN_FOOTPRINTS for name in values[kind])
    return Footprint(declaration, dependencies)


def values_by_word(data: bytes, path: str) -> dict[str, list[str]]:
    """The rest of each line, sorted, under its first word."""
    text = os.fsdecode(data).removeprefix("\ufeff").replace("\r\n", "\n")
    values: dict[str, list[str]] = {word: [] for word in _WORDS}
    unknown = []
    for line in sorted(set(text.split("\n")) - {""}):
        word, _, value = line.partition(" ")
        if word in values:
            values[word].append(value)
        else:
            unknown.append(line)
    for version in values["format"]:
        if version != "1":
            raise NewerFormat(path, version)
    if unknown:
        raise Damage(
            f"{path} has a line that is no fact: {unknown[0][:60]!r}. Run `baselinekit record` to write it again."
        )
    return values
