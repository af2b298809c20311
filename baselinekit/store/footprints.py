"""The text of footprints: one fact a line."""

import os
from collections.abc import Collection, Iterable

from baselinekit.errors import Damage, NewerFormat
from baselinekit.model.dependencies import (
    IN_FOOTPRINTS,
    PYTEST_MODULES,
    Dependency,
    Kind,
    looked_for_by_pytest,
)
from baselinekit.model.footprints import Declaration, Footprint
from baselinekit.model.keys import Key

FORMAT = 3
"""Formats 1 and 2 list every path that a fixture reads. Format 2 can mark a test."""

OF_KEYS = ("key", "without", "slow")
OF_FIXTURE = ("defined", "tag", "hook", "image", "cases")
OF_READS = ("import", *(kind.value for kind in IN_FOOTPRINTS))
_WORDS = {"format", *OF_KEYS, *OF_FIXTURE, *OF_READS, "drop", "with", "skip", "when", "except"}


def to_text(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in sorted({f"format {FORMAT}", *lines})))


def to_lines(data: bytes, path: str) -> frozenset[str]:
    text = os.fsdecode(data).removeprefix("\ufeff").replace("\r\n", "\n")
    lines = frozenset(text.split("\n")) - {""}
    for version in values(lines, "format"):
        if version not in ("1", "2", "3"):
            raise NewerFormat(path, version, FORMAT)
    if unknown := sorted(line for line in lines if line.partition(" ")[0] not in _WORDS):
        raise Damage(
            f"{path} has a line that is no fact: {unknown[0][:60]!r}. Run `baselinekit record` to write it again."
        )
    return lines


def values(lines: Iterable[str], word: str) -> list[str]:
    """The rest of each line that starts with `word`, sorted."""
    start = f"{word} "
    return sorted(line.removeprefix(start) for line in lines if line.startswith(start))


def starting_with(lines: Iterable[str], words: Collection[str]) -> frozenset[str]:
    return frozenset(line for line in lines if line.partition(" ")[0] in words)


def is_old(lines: Collection[str]) -> bool:
    return "format 1" in lines or "format 2" in lines


def encode(footprint: Footprint) -> bytes:
    """In full, as a bundle holds it."""
    return to_text(footprint.lines())


def decode(data: bytes, fixture: str, path: str) -> Footprint:
    """One that `encode` wrote."""
    lines = to_lines(data, path)
    return declared_by(lines, fixture)._replace(dependencies=named_by(lines))


def declared_by(lines: Iterable[str], fixture: str) -> Footprint:
    """All but its dependencies."""
    lines = starting_with(lines, (*OF_KEYS, *OF_FIXTURE))
    images = {}
    for value in values(lines, "image"):
        platform, _, image = value.partition(" ")
        images[platform] = image
    declaration = Declaration(
        fixture,
        files=tuple(values(lines, "defined")),
        keys=tuple(map(Key, values(lines, "key"))),
        tags=tuple(values(lines, "tag")),
        runs_in_hook="hook false" not in lines,
        images=images,
        case_files=tuple(values(lines, "cases")),
    )
    left_out = {
        Key(key): _kind_of_failure(why)
        for key, _, why in (value.partition(" ") for value in values(lines, "without"))
    }
    return Footprint(declaration, left_out=left_out, slow=frozenset(map(Key, values(lines, "slow"))))


def named_by(lines: Collection[str]) -> frozenset[Dependency]:
    """The dependencies that they spell out."""
    named = {Dependency(kind, name) for kind in IN_FOOTPRINTS for name in values(lines, kind.value)}
    return frozenset(named | {Dependency(Kind.FILE, name) for name in values(lines, "import")})


def import_roots(lines: Collection[str]) -> set[str]:
    """The files whose imports count too. Some of those that pytest looks for may not exist."""
    folders = values(lines, "pytest")
    of_pytest = (path for folder in folders for path in looked_for_by_pytest(folder, PYTEST_MODULES))
    return {*values(lines, "import"), *of_pytest}


def pytest_lines(old_lines: Collection[str]) -> set[str]:
    """For the folders in which a footprint of an older format names each path that pytest looks for."""
    paths = {*values(old_lines, "probe"), *values(old_lines, "file")}
    folders = (os.path.dirname(path) or "." for path in paths if path.endswith("conftest.py"))
    return {f"pytest {folder}" for folder in folders if paths.issuperset(looked_for_by_pytest(folder))}


def quotes_a_run(lines: Iterable[str]) -> bool:
    whys = (value.partition(" ")[2] for value in values(lines, "without"))
    return any(_kind_of_failure(why) != why for why in whys)


def _kind_of_failure(stored: str) -> str:
    from baselinekit.store import quotes  # It is slow to import, and an idle hook reads footprints.

    return quotes.kind_of_failure(stored)
