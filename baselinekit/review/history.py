"""Each key's history, from the refs, so that it holds even where messages were lost."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from baselinekit.errors import Damage
from baselinekit.git.trees import EMPTY, Commit
from baselinekit.model.entries import Entry
from baselinekit.model.keys import Key
from baselinekit.model.refs import Ref, live, verdict_between
from baselinekit.model.verdict import Verdict
from baselinekit.project import Project
from baselinekit.review import block
from baselinekit.store import refs


class Event(NamedTuple):
    """A commit's change to one baseline."""

    commit: Commit
    entry: Entry


def events(project: Project, patterns: Sequence[str] = (), since: str | None = None) -> list[Event]:
    """Newest first. A renamed key's history goes on under its old name."""
    if project.git.head == EMPTY:
        return []
    history = project.history
    revisions = [project.git.head, f"^{since}"] if since else [project.git.head]
    from_refs = list(_from_refs(project, history.log(*revisions, changing=[project.refs]), patterns))
    told = {(event.commit.id, event.entry.key) for event in from_refs}
    from_json_form = [
        Event(commit, entry)
        for commit in history.log(*revisions, "--grep=Review reasons:")
        for entry in block.parse_json_form(commit.message)
        if entry.key.matches(patterns) and (commit.id, entry.key) not in told
    ]
    if not from_json_form:
        return from_refs
    order = {commit.id: position for position, commit in enumerate(history.log(*revisions))}
    return sorted([*from_refs, *from_json_form], key=lambda event: order[event.commit.id])


def _from_refs(project: Project, commits: Sequence[Commit], patterns: Sequence[str]) -> Iterator[Event]:
    @cache
    def ref_in(blob: str) -> Ref | None:
        with suppress(Damage):
            return refs.decode(project.history.blobs([blob])[0] or b"", blob) if blob else None
        return None

    matches = cache(lambda key: key.matches(patterns))
    old_names: set[str] = set()
    # The commits come newest first, so the oldest of each version wins.
    first_commits = {(change.path, change.new): commit.id for commit in commits for change in commit.changes}
    for commit in commits:
        renamed_here = set()
        old_blobs = {change.path: change.old for change in commit.changes}
        for change in commit.changes:
            key = project.key_of_ref(change.path)
            if key is None or not (matches(key) or key in old_names):
                continue
            before, after = live(ref_in(change.old)), ref_in(change.new)
            if not before and after and after.renamed_from and after.verdict is Verdict.CHANGED:
                before = live(ref_in(old_blobs.get(project.ref_path(after.renamed_from), "")))
            verdict = verdict_between(before, after)
            if not verdict.moves_ref:
                continue
            follows = after is not None and after.previous == (before.sha256 if before else None)
            if after and (follows or first_commits[change.path, change.new] == commit.id):
                drift = after.drift if follows else None
                yield Event(commit, Entry(key, verdict, after.sha256, after.reason, after.measured, drift))
                if after.renamed_from and project.ref_path(after.renamed_from) in old_blobs:
                    renamed_here.add(after.renamed_from)
            else:  # It was deleted or restored, so the ref's reason is not about this commit.
                yield Event(commit, Entry(key, verdict, after.sha256 if after else None, commit.subject))
        old_names |= renamed_here


def left_behind(
    project: Project, baselines: Mapping[Key, Ref], uncommitted: Collection[Key]
) -> dict[Key, Key]:
    """Each key whose fixture has changed on another platform since it was last measured, and that sibling."""
    platforms = defaultdict(set)
    for key in baselines:
        platforms[key.fixture].add(key.platform)
    if all(len(names) < 2 for names in platforms.values()):
        return {}
    behind: dict[Key, Key] = {}
    measured_since: set[Key] = set()
    pending = {key: baselines[key].verdict for key in uncommitted if key in baselines}
    for verdicts in [pending, *_verdicts_by_commit(project)]:
        measured_since.update(verdicts)
        for sibling in (key for key, verdict in verdicts.items() if verdict is Verdict.CHANGED):
            for platform in platforms[sibling.fixture]:
                key = Key.of(platform, sibling.fixture, sibling.variant)
                if key in baselines and key not in measured_since:
                    behind.setdefault(key, sibling)
    return behind


def _verdicts_by_commit(project: Project) -> Iterator[dict[Key, Verdict]]:
    """Newest first, of the keys that each commit measured."""
    moved: dict[str, dict[Key, Verdict]] = defaultdict(dict)
    for commit, entry in events(project):
        moved[commit.id][entry.key] = entry.verdict
    for commit in project.history.log(project.git.head) if moved else ():
        unchanged = {
            entry.key: entry.verdict
            for entry in block.parse(commit.message)
            if entry.verdict is Verdict.UNCHANGED
        }
        yield unchanged | moved[commit.id]
