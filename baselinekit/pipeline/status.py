"""What uncommitted changes touch, found without running anything."""

from dataclasses import dataclass

from baselinekit.git import WORKTREE
from baselinekit.measurements import Job
from baselinekit.pipeline.session import Session
from baselinekit.pipeline.survey import why_not_here
from baselinekit.review import entries, history
from baselinekit.review.block import Entry
from baselinekit.review.changes import ref_changes
from baselinekit.selection import source
from baselinekit.selection.touched import in_worktree
from baselinekit.store.footprints import named
from baselinekit.store.view import Store


@dataclass(frozen=True)
class Touched:
    key: str
    touched_by: list[str]
    state: str
    """`will run`, `in the memo`, or why it is unmeasured here."""


@dataclass(frozen=True)
class Status:
    total: int
    touched: list[Touched]
    unrecorded_files: list[str]
    recorded: list[Entry]
    """Baselines that differ from HEAD's."""
    left_behind: dict[str, str]


def status(session: Session) -> Status:
    project, git = session.project, session.project.git
    store, site, touch = Store(project, WORKTREE), session.site(), in_worktree(project, git.head)
    footprints = {**Store(project, git.head).footprints, **store.footprints}
    paths = {path for causes in touch.fixtures.values() for path in causes}
    sources = [path for path in paths if path.endswith(".py")]
    old, new = git.read(git.head, sources), git.read(WORKTREE, sources)
    edits = {path: source.edited_functions(old[path], new[path]) for path in old.keys() & new.keys()}

    def cause(path: str) -> str:
        return (
            f"{path} ({', '.join(function.name for function in edited)})"
            if (edited := edits.get(path))
            else path
        )

    touched = []
    for name in sorted(touch.fixtures.keys() & footprints.keys()):
        footprint, causes = footprints[name], touch.fixtures[name]
        code = [path for path in causes if not project.owner_of(path)]
        for key in footprint.of("key"):
            if why := why_not_here(site, key, footprint):
                state = f"unmeasured: {why}"
            else:
                known = any(site.recall(Job("measure", file, key)) for file in footprint.of("defined"))
                state = "in the memo" if known else "will run"
            touched.append(Touched(key, list(map(cause, code or causes)), state))
    claimed = named(footprints.values(), "defined")
    changes = ref_changes(store, git.next_parents(), sorted(filter(None, map(project.key_at, paths))))
    baselines = {key: ref for key, ref in store.refs().items() if ref.sha256}
    return Status(
        total=len(named(footprints.values(), "key")),
        touched=touched,
        unrecorded_files=sorted(touch.files.intersection(site.fixture_files) - claimed),
        recorded=[entries.for_change(change, None, "") for change in changes],
        left_behind=history.left_behind(project, baselines, [change.key for change in changes]),
    )
