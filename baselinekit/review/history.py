"""Each key's history, from the refs, so that it holds even where messages were lost."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from baselinekit import keys
from baselinekit.errors import Damage
from baselinekit.git import EMPTY, Commit
from baselinekit.keys import Verdict
from baselinekit.project import Project
from baselinekit.review import block
from baselinekit.review.block import Entry
from baselinekit.store import refs
from baselinekit.store.refs import Ref, live


@dataclass(frozen=True)
class Event:
    commit: Commit
    entry: Entry
    renamed_from: str | None = None


def events(project: Project, patterns: Sequence[str] = (), since: str | None = None) -> list[Event]:
    """Newest first. A renamed key's history goes on under its old name."""
    git = project.git
    if git.head == EMPTY:
        return []
    span = [git.head, *([f"^{since}"] if since else [])]
    commits = list(git.log(*span, paths=[project.refs]))
    found = list(_from_refs(project, commits, list(patterns)))
    told = {(event.commit.id, event.entry.key) for event in found}
    older = [
        Event(commit, entry)
        for commit in git.log(*span, "--grep=Review reasons:")
        for entry in block.parse_json_form(commit.message)
        if keys.selected(entry.key, patterns) and (commit.id, entry.key) not in told
    ]
    if not older:
        return found
    order = {commit.id: at for at, commit in enumerate(git.log(*span))}
    return sorted([*found, *older], key=lambda event: order[event.commit.id])


def _from_refs(project: Project, commits: Sequence[Commit], patterns: list[str]) -> Iterator[Event]:
    ids = list({name for commit in commits for change in commit.changes for name in change[1:] if name})
    contents = dict(zip(ids, project.git.blobs(ids), strict=True))
    parsed: dict[str, Ref | None] = {"": None}
    first_seen = {(change.path, change.new): commit.id for commit in commits for change in commit.changes}
    wanted: dict[str, bool] = {}

    def ref(name: str) -> Ref | None:
        if name not in parsed:
            parsed[name] = None
            with suppress(Damage):
                parsed[name] = refs.decode(contents[name] or b"", name)
        return parsed[name]

    for commit in commits:
        renamed = []
        for change in commit.changes:
            if (key := project.key_at(change.path)) is None:
                continue
            if key not in wanted:
                wanted[key] = keys.selected(key, patterns)
            if not wanted[key] or (before := live(ref(change.old))) == live(after := ref(change.new)):
                continue
            verdict = Verdict.NEW if before is None else Verdict.CHANGED if live(after) else Verdict.REMOVED
            follows = after and after.previous == (before and before.sha256)
            if after and (follows or first_seen[change.path, change.new] == commit.id):
                drift = after.drift if follows else None
                entry = Entry(key, verdict, after.sha256, after.reason, after.measured, drift)
                yield Event(commit, entry, after.renamed_from)
                renamed += [after.renamed_from] if after.renamed_from else []
            else:
                yield Event(commit, Entry(key, verdict, after.sha256 if after else None, commit.subject))
        wanted |= dict.fromkeys(renamed, True)


def recording_commit(project: Project, key: str) -> Commit | None:
    """The commit whose code gave the baseline at HEAD."""
    return next((event.commit for event in events(project, [key]) if event.entry.key == key), None)


def left_behind(project: Project, baselines: Mapping[str, Ref], pending: Sequence[str]) -> dict[str, str]:
    """Each key whose fixture has changed on another platform since it was last measured, and that sibling."""
    platforms: dict[str, set[str]] = {}
    for key in baselines:
        platforms.setdefault(keys.fixture_of(key), set()).add(keys.platform_of(key))
    if all(len(names) < 2 for names in platforms.values()):
        return {}
    # Steps in time, newest first: the keys that were measured, and those of them that changed.
    steps = [
        (
            set(pending),
            [key for key in pending if key in baselines and baselines[key].verdict is Verdict.CHANGED],
        )
    ]
    by_commit: dict[str, list[Entry]] = {}
    for event in events(project):
        by_commit.setdefault(event.commit.id, []).append(event.entry)
    for commit in project.git.log(project.git.head) if by_commit else ():
        moved = by_commit.get(commit.id, [])
        confirmed = [entry for entry in block.parse(commit.message) if entry.verdict is Verdict.UNCHANGED]
        steps.append(
            ({e.key for e in [*moved, *confirmed]}, [e.key for e in moved if e.verdict is Verdict.CHANGED])
        )
    behind, current = dict[str, str](), set[str]()
    for measured, changed in steps:
        current |= measured
        for sibling in changed:
            for platform in platforms.get(keys.fixture_of(sibling), ()):
                key = f"{platform}/{sibling.partition('/')[2]}"
                if key in baselines and key not in current:
                    behind.setdefault(key, sibling)
    return behind
