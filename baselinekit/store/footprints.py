"""Footprints: what a fixture declares and reads, one fact a line, so that git merges them by union."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from baselinekit.errors import Damage, NewerFormat

DECLARED = ("defined", "key", "tag", "hook", "image", "cases")
READ = ("file", "folder", "probe", "glob")


class Footprint(NamedTuple):
    facts: frozenset[tuple[str, str]] = frozenset()

    def of(self, *kinds: str) -> list[str]:
        return sorted(value for kind, value in self.facts if kind in kinds)

    def only(self, kinds: Iterable[str]) -> frozenset[tuple[str, str]]:
        return frozenset(fact for fact in self.facts if fact[0] in kinds)

    def image(self, platform: str) -> str | None:
        """The image that the fixture pins for `platform`, in place of the config's."""
        pins = dict(value.partition(" ")[::2] for value in self.of("image"))
        return pins.get(platform)

    def encode(self) -> bytes:
        lines = sorted(f"{kind} {value}" for kind, value in {*self.facts, ("format", "1")})
        return os.fsencode("".join(f"{line}\n" for line in lines))


def named(footprints: Iterable[Footprint], kind: str) -> set[str]:
    """All that any of them lists under `kind`."""
    return {value for footprint in footprints for value in footprint.of(kind)}


def decode(data: bytes, path: str) -> Footprint:
    lines = os.fsdecode(data).removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    facts = {line.partition(" ")[::2] for line in lines if line}
    for kind, value in facts:
        if kind == "format" and value != "1":
            raise NewerFormat(path, value)
    for kind, value in sorted(facts):
        if kind not in (*DECLARED, *READ, "format"):
            raise Damage(
                f"{path} has a line that is no fact: {f'{kind} {value}'[:60]!r}. "
                "Run `baselinekit record` to write it again."
            )
    return Footprint(frozenset(facts - {("format", "1")}))
