"""All that the footprints name, kept between commands so that a commit which touches nothing reads none."""

import marshal
from contextlib import suppress

from baselinekit.errors import BaselineError, Damage
from baselinekit.files import read_if_present, write_atomically
from baselinekit.git import EMPTY
from baselinekit.project import Project

Watched = dict[str, set[str]]
"""Facts' values by kind, and under `damaged` the fixtures whose footprint is unreadable."""

_KINDS = ("defined", "file", "cases", "folder", "probe", "glob", "damaged")


def of(project: Project, tree: str) -> Watched:
    """It may also hold what other trees' footprints named, which costs a closer look and nothing else."""
    git, path = project.git, project.state / "watched"
    version = git.object_id(f"{tree}:{project.footprints}") or EMPTY
    try:
        known, kept = marshal.loads(read_if_present(path) or b"")
        watched = {kind: set(kept[kind].split("\n")) - {""} for kind in _KINDS}
        if known == version:
            return watched
        changes = git.changes(known, version)
    except (EOFError, ValueError, TypeError, LookupError, BaselineError):
        watched, changes = {kind: set() for kind in _KINDS}, git.changes(EMPTY, version)

    from baselinekit.store import footprints

    added = [change for change in changes if change.new and change.path.endswith(".txt")]
    watched["damaged"] -= {change.path.removesuffix(".txt") for change in changes}
    for change, data in zip(added, git.blobs([change.new for change in added]), strict=True):
        try:
            for kind, value in footprints.decode(data or b"", change.path).only(_KINDS):
                watched[kind].add(value)
        except Damage:
            watched["damaged"].add(change.path.removesuffix(".txt"))
    with suppress(BaselineError):
        kept = {kind: "\n".join(values) for kind, values in watched.items()}
        write_atomically(path, marshal.dumps((version, kept)), durable=False)
    return watched
