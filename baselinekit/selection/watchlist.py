"""All that the footprints name, kept between commands so that a commit which touches nothing reads none."""

import marshal
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from baselinekit.errors import BaselineError, Damage
from baselinekit.files import read_if_present, write_atomically
from baselinekit.git.trees import EMPTY, Change
from baselinekit.project import Project


class Watchlist(NamedTuple):
    """It may also hold what other trees' footprints named, which costs a closer look and nothing else."""

    files: set[str]
    """Those that are read, fixture files and case files."""
    folders: set[str]
    probes: set[str]
    globs: set[str]
    damaged: set[str]
    """The fixtures whose footprint is unreadable."""


def load(project: Project, tree: str) -> Watchlist:
    git = project.git
    version = git.object_id(f"{tree}:{project.footprints}") or EMPTY
    try:
        kept_version, *texts = marshal.loads(read_if_present(project.state.watchlist) or b"")
        watchlist = Watchlist(*(set(text.split("\n")) - {""} for text in texts))
        if kept_version == version:
            return watchlist
        changes = git.changes(kept_version, version)
    except (EOFError, ValueError, TypeError, AttributeError, BaselineError):
        watchlist = Watchlist(set(), set(), set(), set(), set())
        changes = git.changes(EMPTY, version)
    _update(watchlist, project, changes)
    with suppress(BaselineError):
        # One string for each set, since that loads several times faster.
        data = marshal.dumps((version, *map("\n".join, watchlist)))
        write_atomically(project.state.watchlist, data, durable=False)
    return watchlist


def _update(watchlist: Watchlist, project: Project, changes: Sequence[Change]) -> None:
    """The paths of `changes` are relative to the footprints' folder."""
    from baselinekit.store.footprints import values_by_word

    watchlist.damaged.difference_update(change.path.removesuffix(".txt") for change in changes)
    written = [change for change in changes if change.new and change.path.endswith(".txt")]
    for change, data in zip(written, project.git.blobs([change.new for change in written]), strict=True):
        try:
            values = values_by_word(data or b"", change.path)
        except Damage:
            watchlist.damaged.add(change.path.removesuffix(".txt"))
            continue
        watchlist.files.update(values["file"], values["defined"], values["cases"])
        watchlist.folders.update(values["folder"])
        watchlist.probes.update(values["probe"])
        watchlist.globs.update(values["glob"])
