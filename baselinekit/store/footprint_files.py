"""Putting footprints together from a store's files, which state each fact once.

A footprint is its fixture's file and the amendments to that, the shared files that apply to it, and whatever the
modules that these name import.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from baselinekit.errors import Damage
from baselinekit.model.dependencies import Dependency, Kind
from baselinekit.model.footprints import Footprint
from baselinekit.project import Project
from baselinekit.store import footprints
from baselinekit.store.footprints import OF_READS, import_roots, starting_with, values
from baselinekit.store.imports import ImportGraph

Lines = frozenset[str]


class Shared(NamedTuple):
    """Facts for the fixtures that name it, and for those that depend on any of `when`, unless they are excepted."""

    facts: Lines
    when: frozenset[Dependency] = frozenset()
    excepted: frozenset[str] = frozenset()
    """Checksums of fixtures' names."""

    @classmethod
    def parse(cls, lines: Lines) -> "Shared":
        return cls(
            starting_with(lines, OF_READS),
            footprints.named_by(values(lines, "when")),
            frozenset(" ".join(values(lines, "except")).split()),
        )

    def lines(self) -> set[str]:
        excepted = [f"except {' '.join(sorted(self.excepted))}"] if self.excepted else []
        return {*self.facts, *(f"when {each}" for each in self.when), *excepted}


class Reads(NamedTuple):
    dependencies: frozenset[Dependency]
    shared: frozenset[str]
    """The names of the shared files that apply."""


def checksum(fixture: str) -> str:
    return f"{zlib.crc32(os.fsencode(fixture)):08x}"


def merged(parts: Iterable[Lines]) -> Lines:
    """A fixture's file with its amendments, whose order does not matter."""
    lines = frozenset[str]().union(*parts)
    if footprints.is_old(lines):
        lines |= footprints.pytest_lines(lines)
    return lines.difference(values(lines, "drop"))


class FootprintFiles:
    def __init__(self, project: Project, contents: Mapping[str, bytes], graph: ImportGraph) -> None:
        self.project = project
        self.contents = contents
        self.graph = graph
        self.shared: dict[str, Shared] = {}
        self.parts: dict[str, dict[str, Lines]] = defaultdict(dict)
        """For each fixture, the lines of its file and of each amendment, by path."""
        self.unreadable: dict[str, Damage] = {}
        """By path."""
        for path, data in contents.items():
            fixture, name = project.fixture_of_footprint(path), project.name_of_shared_facts(path)
            if not fixture and not name:
                continue
            try:
                lines = footprints.to_lines(data, path)
            except Damage as damage:
                self.unreadable[path], lines = damage, frozenset()
            if fixture:
                self.parts[fixture][path] = lines
            elif name and path not in self.unreadable:
                self.shared[name] = Shared.parse(lines)
        self.parts = dict(self.parts)
        self.expand = cache(self._expand)
        self._reads = cache(self._find_reads)

    @cached_property
    def lines(self) -> dict[str, Lines]:
        return {fixture: merged(parts.values()) for fixture, parts in self.parts.items()}

    def damage_of(self, fixture: str) -> Damage | None:
        """An unreadable shared file may have applied to any fixture."""
        for path, damage in self.unreadable.items():
            if self.project.fixture_of_footprint(path) in (fixture, None):
                return damage
        cure = "Restore it from git, or run `baselinekit record` to write it again."
        if (path := self.project.footprint_path(fixture)) not in self.contents:
            return Damage(f"{path} is missing. {cure}")
        for name in values(self.lines[fixture], "with"):
            if name not in self.shared:
                return Damage(f"{self.project.shared_facts_path(name)} is missing. {cure}")
        return None

    @cached_property
    def footprints(self) -> dict[str, Footprint]:
        """The sound ones."""
        sound = {fixture: lines for fixture, lines in self.lines.items() if not self.damage_of(fixture)}
        # All at once, which takes the fewest calls of git.
        self.graph.reached_from(import_roots(frozenset[str]().union(*sound.values())))
        return {
            fixture: footprints.declared_by(lines, fixture)._replace(
                dependencies=self.reads(fixture, lines).dependencies
            )
            for fixture, lines in sound.items()
        }

    def reads(self, fixture: str, lines: Lines) -> Reads:
        """What the fixture depends on, if these are its own lines."""
        own_checksum, skipped = checksum(fixture), values(lines, "skip")
        offered = frozenset(
            name
            for name, shared in self.shared.items()
            if shared.when and own_checksum not in shared.excepted and name not in skipped
        )
        return self._reads(starting_with(lines, OF_READS), frozenset(values(lines, "with")), offered)

    def _find_reads(self, facts: Lines, named: frozenset[str], offered: frozenset[str]) -> Reads:
        dependencies, applied, new = self.expand(facts), frozenset[str](), named.intersection(self.shared)
        while True:
            dependencies = dependencies.union(*(self.expand(self.shared[name].facts) for name in new))
            applied |= new
            new = frozenset(name for name in offered - applied if self.shared[name].when & dependencies)
            if not new:
                return Reads(dependencies, applied)

    def _expand(self, facts: Lines) -> frozenset[Dependency]:
        imported = self.graph.reached_from(import_roots(facts))
        return footprints.named_by(facts).union(Dependency(Kind.FILE, file) for file in imported)
