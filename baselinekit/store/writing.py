"""Changing the store in the working tree, in an order that leaves each key wholly old or wholly new."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, write_atomically
from baselinekit.git import INDEX
from baselinekit.project import Project
from baselinekit.store.footprints import Footprint
from baselinekit.store.refs import Ref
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


def write_guards(project: Project) -> list[str]:
    """Write the store's .gitignore and .gitattributes, keeping lines that the user added."""
    lfs, plain = (_ATTRIBUTES.format(filter=word) for word in ("filter=lfs", "-filter"))
    wanted = {".gitignore": _IGNORE, ".gitattributes": lfs if project.worktree.config.lfs else plain}
    ours = {*_IGNORE.splitlines(), *lfs.splitlines(), *plain.splitlines()}
    for name, text in wanted.items():
        path = project.git.root / project.store / name
        lines = (read_if_present(path) or b"").decode(errors="replace").splitlines()
        _put(path, (text + "".join(f"{line}\n" for line in lines if line not in ours)).encode())
    return [f"{project.store}/{name}" for name in wanted]


def apply(
    project: Project,
    objects: Mapping[str, Path],
    footprints: Mapping[str, Footprint | None],
    refs: Mapping[str, Ref | None],
    also_stage: Iterable[str] = (),
) -> None:
    """Write and stage. `objects` gives the file to copy for each sha256, and None deletes."""
    git = project.git
    staged_before = Store(project, INDEX).refs(refs)
    has_guards = (git.root / project.store / ".gitattributes").exists()
    paths = [
        *also_stage,
        *(write_guards(project) if objects and (project.worktree.config.lfs or not has_guards) else []),
    ]
    for name, source in objects.items():
        paths.append(project.object_path(name))
        _put(git.root / paths[-1], source.read_bytes())
    files = {project.footprint_path(name): content for name, content in footprints.items()}
    records: dict[str, Footprint | Ref | None] = {
        **files,
        **{project.ref_path(key): ref for key, ref in refs.items()},
    }
    # Deletions go last, so that an interruption never leaves a ref without its footprint.
    for path, content in sorted(records.items(), key=lambda item: item[1] is None):
        paths.append(path)
        _put(git.root / path, None if content is None else content.encode())
    try:
        git.stage(paths)
    except BaselineError as error:
        raise BaselineError(
            f"{error}\nThe store is written but not staged. Run the command again."
        ) from error
    standing = {ref.sha256 for ref in refs.values() if ref}
    _unstage_superseded(project, {ref.sha256 for ref in staged_before.values() if ref.sha256} - standing)


def _unstage_superseded(project: Project, names: set[str]) -> None:
    """Keep an object that was staged, and replaced before any commit, out of history."""
    paths = {project.object_path(name): name for name in names}
    for parent in project.git.next_parents() if paths else ():
        committed = project.git.entries(parent, project.objects)
        paths = {path: name for path, name in paths.items() if path not in committed}
    if paths:
        named = {ref.sha256 for ref in Store(project, INDEX).refs().values()}
        project.git.unstage_new(path for path, name in paths.items() if name not in named)


def _put(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            path.parent.rmdir()
    elif read_if_present(path) != data:
        write_atomically(path, data)
