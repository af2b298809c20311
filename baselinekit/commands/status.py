"""What uncommitted changes touch, found without running anything."""

from collections.abc import Collection, Iterator, Mapping

from baselinekit.commands import accounts
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.session import Session
from baselinekit.git.trees import WORKTREE
from baselinekit.model.footprints import Declaration, declared_keys, declaring_files
from baselinekit.model.keys import Key
from baselinekit.model.listings import Status, TouchedKey
from baselinekit.model.measurements import MeasureJob
from baselinekit.project import Project
from baselinekit.review import entries, history
from baselinekit.review.changes import ref_changes
from baselinekit.selection import source
from baselinekit.selection.touched import touched_in_worktree
from baselinekit.store.view import Store


def status(session: Session) -> Status:
    project = session.project
    store, parents = Store(project, WORKTREE), Store.of_next_parents(project)
    measurer = ProcessMeasurer(session, memo=MemoUse.USE)
    touched = touched_in_worktree(project, project.git.head)
    footprints = {**parents[0].footprints, **store.footprints}
    paths = {path for each in touched.fixtures.values() for path in each}
    labels = dict(_with_edited_functions(project, paths))
    baselines = {key: ref for key, ref in store.refs().items() if ref.sha256}

    keys = []
    for fixture in sorted(touched.fixtures.keys() & footprints.keys()):
        declaration = footprints[fixture].declaration
        causes = _code_if_any(project, touched.fixtures[fixture])
        for key in declaration.keys:
            keys.append(
                TouchedKey(
                    key,
                    [labels.get(path, path) for path in causes],
                    _state(measurer, key, declaration),
                )
            )
    changes = ref_changes(store, parents, sorted(project.keys_of_refs(paths)))
    new_files = touched.fixture_files.intersection(measurer.fixture_files) - declaring_files(
        footprints.values()
    )
    return Status(
        total=len(declared_keys(footprints.values())),
        touched=keys,
        unrecorded_files=sorted(new_files),
        recorded=[entries.for_change(change) for change in changes],
        left_behind=history.left_behind(project, baselines, [change.key for change in changes]),
        without_shadow={key: str(ref.no_shadow) for key, ref in baselines.items() if not ref.shadow},
        tests=accounts.as_last_recorded(project),
    )


def _code_if_any(project: Project, paths: Collection[str]) -> Collection[str]:
    return [path for path in paths if not project.fixture_stored_at(path)] or paths


def _with_edited_functions(project: Project, paths: Collection[str]) -> Iterator[tuple[str, str]]:
    git = project.git
    sources = [path for path in paths if path.endswith(".py")]
    old: Mapping[str, bytes] = git.read(git.head, sources)
    for path, new in git.read(WORKTREE, old).items():
        if edited := source.edited_functions(old[path], new):
            yield path, f"{path} ({', '.join(function.name for function in edited)})"


def _state(measurer: ProcessMeasurer, key: Key, declaration: Declaration) -> str:
    if why := measurer.why_not_here(key, declaration):
        return f"unmeasured: {why.why}"
    is_known = any(measurer.recall(MeasureJob(key, file)) for file in declaration.files)
    return "in the memo" if is_known else "will run"
