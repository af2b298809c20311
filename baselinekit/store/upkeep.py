"""What a store has gathered that one command would clear up."""

from collections.abc import Iterator

from baselinekit.errors import Damage
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.project import Project
from baselinekit.store import footprints
from baselinekit.store.view import Store
from baselinekit.wording import counted, weight

MANY_UNUSED_OBJECTS = 50
MANY_UNUSED_BYTES = 5e6


def unused_objects(project: Project) -> list[str]:
    """The paths of those that no ref names in the working tree, the index or the next commit's parents."""
    needed: set[str] = set()
    for store in (Store(project, WORKTREE), Store(project, INDEX), *Store.of_next_parents(project)):
        for ref in store.refs().or_refuse().values():
            needed.update(map(project.object_path, ref.objects))
    present = project.git.paths(WORKTREE, project.objects)
    return [path for path in present if path.endswith((".safetensors", ".tmp")) and path not in needed]


def advice(project: Project) -> Iterator[str]:
    """For `record` to give once it has written."""
    store = Store(project, WORKTREE)
    if old := sum(map(footprints.is_old, store.footprint_files.lines.values())):
        yield (
            f"the store has {counted(old, 'footprint')} in an older format, which is larger and stops a commit that "
            "adds a module. Run `baselinekit upgrade`."
        )
    if replaced := _replaced_objects_if_many(store):
        size = sum((project.git.root / path).stat().st_size for path in replaced)
        yield (
            f"the store holds {counted(len(replaced), 'replaced object')} ({weight(size)}). To remove them: "
            "`baselinekit gc`, in a commit of its own. History keeps them."
        )


def _replaced_objects_if_many(store: Store) -> list[str]:
    """Many is more than are in use, or more than a fixed number or size."""
    project, refs = store.project, store.refs()
    in_use = {project.object_path(name) for ref in refs.values() for name in ref.objects}
    if refs.damaged or in_use.issuperset(project.git.paths(WORKTREE, project.objects)):
        return []
    try:
        unused = unused_objects(project)
    except Damage:
        return []
    size = sum((project.git.root / path).stat().st_size for path in unused)
    is_many = len(unused) > min(len(in_use), MANY_UNUSED_OBJECTS) or size > MANY_UNUSED_BYTES
    return unused if is_many else []
