"""Hashes of what footprints name that are the same in every clone, whatever else lies around in it."""

import os
from collections.abc import Iterable, Mapping
from functools import cache

from baselinekit import globs
from baselinekit.files import sha256, sha256_of_file
from baselinekit.git import INDEX
from baselinekit.measurements import Fact
from baselinekit.project import Project
from baselinekit.store.footprints import Footprint


def facts_of(footprints: Iterable[Footprint]) -> set[Fact]:
    named = {
        fact
        for footprint in footprints
        for fact in footprint.only(("defined", "cases", "file", "folder", "glob"))
    }
    return {(kind if kind in ("folder", "glob") else "file", value) for kind, value in named}


def digests(project: Project, facts: Iterable[Fact]) -> dict[Fact, str]:
    git = project.git
    tracked = git.entries(INDEX)
    known = sorted(path for path in {*tracked, *git.untracked()} if os.path.lexists(git.root / path))

    @cache
    def content(name: str) -> str:
        path = git.root / name
        if path.is_symlink():
            return sha256(os.readlink(path))
        return (
            sha256_of_file(path) if path.is_file() else tracked.get(name, "") if path.is_dir() else "absent"
        )

    def digest(kind: str, name: str) -> str:
        if kind == "glob":
            return sha256(repr([(path, content(path)) for path in known if globs.matches(name, path)]))
        if kind == "folder":
            prefix = f"{name}/".removeprefix("./")
            return sha256(
                repr(sorted({p[len(prefix) :].partition("/")[0] for p in known if p.startswith(prefix)}))
            )
        return content(name)

    return {fact: digest(*fact) for fact in facts}


def differing(project: Project, theirs: Mapping[Fact, str]) -> list[str]:
    return sorted(
        name for (kind, name), digest in digests(project, theirs).items() if digest != theirs[kind, name]
    )
