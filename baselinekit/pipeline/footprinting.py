"""What a fixture's footprint should hold, given what its keys were seen to read."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from baselinekit.errors import some
from baselinekit.git import INDEX, WORKTREE
from baselinekit.keys import fixture_of
from baselinekit.measurements import Fact
from baselinekit.pipeline.session import Site
from baselinekit.pipeline.survey import Survey
from baselinekit.store.footprints import DECLARED, READ, Footprint


class Reads:
    """The reads of a survey, sorted by how git sees their paths."""

    def __init__(self, site: Site, found: Survey, tree: str) -> None:
        self._site, self._found, self._tree = site, found, tree
        self._seen: dict[str, set[Fact]] = {
            name: set(found.imported.get(name, ())) for name in found.declared
        }
        for key, measurement in found.measurements.items():
            if measurement.ok:
                self._seen[fixture_of(key)] |= measurement.trace.inputs

    @cached_property
    def _tracked(self) -> Mapping[str, str]:
        return self._site.project.git.entries(INDEX if self._tree == WORKTREE else self._tree)

    @cached_property
    def _ignored(self) -> frozenset[str]:
        named = {
            name
            for facts in self._seen.values()
            for kind, name in facts
            if kind in ("file", "folder", "probe")
        }
        root = self._site.project.git.root
        # git refuses the whole question if one path leads through a link.
        loose = (
            n
            for n in named - {"."}
            if not self._holder(n) and (root / n).parent.resolve() == (root / n).parent
        )
        return self._site.project.git.ignored(loose)

    def _holder(self, path: str) -> str:
        """The tracked path that stands for `path`: itself, or its submodule."""
        while path and path not in self._tracked:
            path = posixpath.dirname(path)
        return path

    def of(self, fixture: str) -> set[Fact]:
        facts = set()
        for kind, name in self._seen[fixture]:
            if kind == "glob" or (kind in READ and name not in self._ignored):
                facts.add((kind, name))
                if kind != "glob" and (holder := self._holder(name)) not in ("", name):
                    facts.add(("file", holder))
        return facts

    def untracked(self, fixture: str) -> list[str]:
        """The files that it reads, which git neither tracks nor ignores."""
        facts = self.of(fixture) | self._found.declared[fixture].facts
        root = self._site.checkout.root
        named = {
            name
            for kind, name in facts
            if kind in ("file", "cases") or (kind == "probe" and (root / name).is_file())
        }
        return sorted(name for name in named - self._ignored if not self._holder(name))

    def strays(self) -> list[tuple[str, str]]:
        """Each fixture and untracked file that it may have seen in a listing. It need not have minded."""
        listed = {
            (name, fixture)
            for fixture, facts in self._seen.items()
            for kind, name in facts
            if kind == "folder"
        }
        paths = self._site.project.git.untracked() if listed else []
        return sorted(
            (fixture, path)
            for folder, fixture in listed
            for path in paths
            if (posixpath.dirname(path) or ".") == folder
        )

    def updated(self, fixture: str, stored: Footprint | None, *, prune: bool = False) -> Footprint:
        root = self._site.checkout.root
        earlier = () if prune or stored is None else stored.only(READ)
        kept = {fact for fact in earlier if fact[0] in ("probe", "glob") or os.path.lexists(root / fact[1])}
        return Footprint(frozenset({*self._found.declared[fixture].facts, *kept, *self.of(fixture)}))

    def gaps(self, stored: Mapping[str, Footprint], *, probes: bool) -> Iterator[tuple[str, str]]:
        """Each fixture whose footprint is out of date, and how. Libraries' `probes` vary between machines."""
        for fixture, declared in self._found.declared.items():
            have = stored.get(fixture, Footprint())
            loose = {("file", name) for name in self.untracked(fixture)}
            wanted = {
                fact for fact in self.of(fixture) - loose if probes or fact[0] != "probe"
            } | declared.facts
            stale = have.only(set(DECLARED) - {"key", "defined"}) - declared.facts
            if fixture not in stored:
                yield fixture, f"{fixture} has no footprint"
            elif missing := wanted - have.facts:
                yield fixture, f"the footprint of {fixture} lacks {_listed(missing)}"
            elif stale:
                yield fixture, f"the footprint of {fixture} still has {_listed(stale)}"


def _listed(facts: Iterable[Fact]) -> str:
    return some(f"{kind} {value}" for kind, value in sorted(facts))
