"""What was measured for the next commit, kept until its message is written."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from baselinekit.files import read_if_present, sha256, write_atomically
from baselinekit.git import Change
from baselinekit.keys import Verdict
from baselinekit.measurements import Fact
from baselinekit.project import Project
from baselinekit.review.block import Entry
from baselinekit.selection import portable


def save(project: Project, name: str, note: Mapping[str, Any]) -> None:
    write_atomically(
        project.state / name, json.dumps({**note, "head": project.git.head}).encode(), durable=False
    )


def load(project: Project, name: str) -> dict[str, Any]:
    """The note, unless a commit has been made since."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        note: dict[str, Any] = json.loads(read_if_present(project.state / name) or b"")
        if note["head"] == project.git.head:
            return note
        (project.state / name).unlink()
    return {}


def keep_checked(project: Project, staged: Sequence[Change], entries: Iterable[Entry]) -> None:
    save(project, "checked", {"staged": sha256(repr(staged)), "entries": list(entries)})


def keep_imported(project: Project, digests: Mapping[Fact, str], entries: Iterable[Entry]) -> None:
    earlier = load(project, "imported").get("imports", [])
    latest = {"digests": [[*fact, digest] for fact, digest in digests.items()], "entries": list(entries)}
    save(project, "imported", {"imports": [latest, *earlier]})


def recall(project: Project, staged: Sequence[Change]) -> list[Entry]:
    """What bundles found of these very files, and the hook of this very index."""
    rows: list[list[Any]] = []
    for note in load(project, "imported").get("imports", []):
        digests = {(kind, name): digest for kind, name, digest in note["digests"]}
        rows += [] if portable.differing(project, digests) else note["entries"]
    if (checked := load(project, "checked")).get("staged") == sha256(repr(staged)):
        rows += checked["entries"]
    return [Entry(key, Verdict(verdict), *rest) for key, verdict, *rest in rows]
