"""Changing the store in the working tree, in an order that leaves each key wholly old or wholly new."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, write_atomically
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.refs import Ref
from baselinekit.project import Project
from baselinekit.store import footprint_edits
from baselinekit.store import refs as ref_files
from baselinekit.store.view import Store

_IGNORE = """\
# Keeps the repository's own ignore rules off the store.
!/objects/
!/objects/*.safetensors
!/refs/
!/refs/**/
!/refs/**/*.json
!/footprints/
!/footprints/**/
!/footprints/**/*.txt
.*.tmp
"""

_ATTRIBUTES = """\
# Keeps the repository's own LFS, line-ending and merge rules off the store.
objects/*.safetensors {filter} -text -merge diff=baselinekit
refs/** -filter text eol=lf -merge diff
footprints/** -filter text eol=lf merge=union diff
hook.sh -filter text eol=lf
"""

_FOLDING = """\
# Folds the store in a forge's diff. The reasons are in the commit's review block too.
objects/** linguist-generated gitlab-generated
refs/** linguist-generated gitlab-generated
footprints/** linguist-generated gitlab-generated
"""


def write_git_rules(project: Project) -> list[str]:
    """Write the store's .gitignore and .gitattributes, keeping lines that the user added. Returns their paths."""
    with_lfs, without_lfs = (_ATTRIBUTES.format(filter=each) + _FOLDING for each in ("filter=lfs", "-filter"))
    our_lines = set((_IGNORE + with_lfs + without_lfs).splitlines())
    texts = {
        f"{project.store}/.gitignore": _IGNORE,
        f"{project.store}/.gitattributes": with_lfs if project.worktree.config.lfs else without_lfs,
    }
    for path, text in texts.items():
        present = (read_if_present(project.git.root / path) or b"").decode(errors="replace")
        added = "".join(f"{line}\n" for line in present.splitlines() if line not in our_lines)
        _write_if_different(project.git.root / path, (text + added).encode())
    return list(texts)


def _fold_in_diffs(project: Project) -> list[str]:
    """For a store from before that rule, unless the user has a say on it. Returns the paths to stage."""
    path = f"{project.store}/.gitattributes"
    present = read_if_present(project.git.root / path)
    if not present or b"-generated" in present:
        return []
    write_atomically(project.git.root / path, present.rstrip(b"\r\n") + b"\n" + _FOLDING.encode())
    return [path]


def write_objects(project: Project, names: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    """Call before `write_and_stage`, and pass it the paths that this returns."""
    paths = []
    has_rules = (project.git.root / project.store / ".gitattributes").exists()
    if names and (project.worktree.config.lfs or not has_rules):
        paths += write_git_rules(project)
    for name in names:
        paths.append(project.object_path(name))
        _write_if_different(project.git.root / project.object_path(name), read(name))
    return paths


def write_and_stage(
    project: Project,
    *,
    footprints: Mapping[str, Footprint | None],
    refs: Mapping[Key, Ref | None],
    also_stage: Iterable[str] = (),
    also_delete: Iterable[str] = (),
    leave_unstaged: Collection[str] = (),
    code_tree: str = WORKTREE,
    afresh: bool = False,
) -> None:
    """None deletes a footprint or a ref. What is written for the fixtures in `leave_unstaged` is not staged.

    The footprints are those of the code in `code_tree`. They lose dependencies only if they are written `afresh`.
    """
    git = project.git
    staged_before = Store(project, INDEX).refs(refs)
    contents: dict[str, bytes | None] = dict.fromkeys(also_delete)
    if footprints or afresh:
        contents |= _footprint_contents(Store(project, WORKTREE, code_tree=code_tree), footprints, afresh)
    for key, ref in refs.items():
        contents[project.ref_path(key)] = ref_files.encode(ref) if ref else None

    if afresh or any(read_if_present(git.root / path) != data for path, data in contents.items()):
        also_stage = [*also_stage, *_fold_in_diffs(project)]
    for path, data in contents.items():
        if data is not None:
            _write_if_different(git.root / path, data)
    # Deletions go last, and refs first among them, so that an interruption leaves no ref without its footprint.
    for path, data in reversed(contents.items()):
        if data is None:
            _delete(git.root / path)
    try:
        git.stage({*also_stage, *contents} - _paths_only_of(project, leave_unstaged))
    except BaselineError as error:
        raise BaselineError(
            f"{error}\nThe store is written but not staged. Run the command again."
        ) from error
    _unstage_superseded(
        project, _object_paths(project, staged_before.values()) - _object_paths(project, refs.values())
    )


def _paths_only_of(project: Project, fixtures: Collection[str]) -> set[str]:
    """The files of the working tree's store that git does not track, and that no other fixture needs."""
    if not fixtures:
        return set()
    store = Store(project, WORKTREE)
    ours, others = set[str](), set[str]()
    for key, ref in store.refs().items():
        (ours if key.fixture in fixtures else others).update(
            [project.ref_path(key), *_object_paths(project, [ref])]
        )
    files = store.footprint_files
    for fixture, parts in files.parts.items():
        shared = map(project.shared_facts_path, files.reads(fixture, files.lines[fixture]).shared)
        (ours if fixture in fixtures else others).update([*parts, *shared])
    return ours - others - project.git.entries(INDEX, project.store).keys()


def _footprint_contents(
    store: Store, footprints: Mapping[str, Footprint | None], afresh: bool
) -> dict[str, bytes | None]:
    """Also of their files that stay as they are, and of shared files, since those may not be staged yet."""
    project, git, files = store.project, store.project.git, store.footprint_files
    edits = footprint_edits.edits(
        files,
        footprints,
        committed={path for parent in git.next_parents() for path in git.entries(parent, project.footprints)},
        edited={*git.untracked(), *(change.path for change in git.changes(git.head, store.code_tree))},
        afresh=afresh,
    )
    paths = sorted({*files.contents, *edits, *git.entries(INDEX, project.footprints)})
    return {
        path: edits.get(path, files.contents.get(path))
        for path in paths
        if project.name_of_shared_facts(path) or project.fixture_of_footprint(path) in footprints
    }


def _unstage_superseded(project: Project, paths: set[str]) -> None:
    """Keep an object that was staged, and replaced before any commit, out of history."""
    if paths:
        for parent in project.git.next_parents():
            paths = paths - project.git.entries(parent, project.objects).keys()
    if paths:
        project.git.remove_from_index(paths - _object_paths(project, Store(project, INDEX).refs().values()))


def _object_paths(project: Project, refs: Iterable[Ref | None]) -> set[str]:
    return {project.object_path(name) for ref in refs if ref for name in ref.objects}


def _write_if_different(path: Path, data: bytes) -> None:
    if read_if_present(path) != data:
        write_atomically(path, data)


def _delete(path: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # Unless it is empty.
        path.parent.rmdir()
