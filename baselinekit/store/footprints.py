"""Footprints as files: one fact a line, so that git can merge them by union."""

import os

from baselinekit.errors import Damage, NewerFormat
from baselinekit.model.dependencies import IN_FOOTPRINTS, Dependency
from baselinekit.model.footprints import Declaration, Footprint
from baselinekit.model.keys import Key

_WORDS = (
    "format",
    "defined",
    "key",
    "tag",
    "hook",
    "image",
    "cases",
    "file",
    "folder",
    "probe",
    "glob",
    "without",
    "slow",
)
FORMAT = 2
"""A footprint is in format 1 unless it marks a test."""


def encode(footprint: Footprint) -> bytes:
    version = FORMAT if footprint.left_out or footprint.slow else 1
    return os.fsencode("".join(f"{line}\n" for line in sorted({f"format {version}", *footprint.lines()})))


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
    left_out = {
        Key(key): _kind_of_failure(why)
        for key, _, why in (value.partition(" ") for value in values["without"])
    }
    return Footprint(declaration, dependencies, left_out, frozenset(map(Key, values["slow"])))


def quotes_a_run(data: bytes) -> bool:
    whys = (value.partition(" ")[2] for value in values_by_word(data, "")["without"])
    return any(_kind_of_failure(why) != why for why in whys)


def _kind_of_failure(stored: str) -> str:
    from baselinekit.store import quotes  # It is slow to import, and an idle hook reads footprints.

    return quotes.kind_of_failure(stored)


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
        if version not in ("1", str(FORMAT)):
            raise NewerFormat(path, version, FORMAT)
    if unknown:
        raise Damage(
            f"{path} has a line that is no fact: {unknown[0][:60]!r}. Run `baselinekit record` to write it again."
        )
    return values
