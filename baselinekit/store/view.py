"""The store as one tree has it: a revision, the index or the working tree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from baselinekit.errors import BaselineError, Damage
from baselinekit.files import read_if_present, sha256
from baselinekit.git.trees import INDEX, WORKTREE, Change, Trees
from baselinekit.model.dependencies import Dependency, Kind
from baselinekit.model.footprints import Footprint, declaring_files
from baselinekit.model.keys import Key
from baselinekit.model.refs import Ref
from baselinekit.project import Project
from baselinekit.store import footprints, headers, refs
from baselinekit.store.footprint_files import FootprintFiles
from baselinekit.store.imports import ImportGraph
from baselinekit.wording import first_few, suggestion

OBJECTS_READ_AT_ONCE = 50

Name = TypeVar("Name", bound=str)
Value = TypeVar("Value")


class Readable(dict[Name, Value]):
    """The refs or footprints that could be read. The others are in `damaged`."""

    def __init__(self) -> None:
        self.damaged: dict[Name, Damage] = {}

    def or_refuse(self) -> "Readable[Name, Value]":
        """For a command that would lose something if it overlooked one."""
        for damage in self.damaged.values():
            raise Damage(f"nothing was changed, because {damage}")
        return self


class Store:
    """It reads each ref and footprint once, so make a new one after writing."""

    def __init__(
        self, project: Project, tree: str, trees: Trees | None = None, *, code_tree: str = ""
    ) -> None:
        self.project = project
        self.tree = tree
        self.code_tree = code_tree or tree
        """The tree in which footprints follow imports."""
        self._trees = trees or project.git
        self._refs: dict[Key, Ref | Damage | None] = {}
        self._expected: dict[str, Sequence[str]] = {}
        """For an object's path, those to read along with it."""
        self._read_ahead: dict[str, bytes] = {}
        if tree == WORKTREE:
            project.refuse_sparse_store()

    @classmethod
    def in_history(cls, project: Project, commit: str) -> "Store":
        return cls(project, commit, project.history)

    @classmethod
    def at_revision(cls, project: Project, revision: str | None) -> "Store":
        """At a revision that the user named, or else in the working tree."""
        if revision:
            return cls.in_history(project, project.git.resolve(revision))
        return cls(project, WORKTREE)

    @classmethod
    def of_next_parents(cls, project: Project) -> list["Store"]:
        """HEAD's, and during a merge those of the other side."""
        return [cls(project, parent) for parent in project.git.next_parents()]

    @cached_property
    def keys(self) -> list[Key]:
        """Every key that has a ref, tombstones included."""
        return self.project.keys_of_refs(self._trees.paths(self.tree, self.project.refs))

    @cached_property
    def keys_by_fixture(self) -> dict[str, list[Key]]:
        grouped: dict[str, list[Key]] = {}
        for key in self.keys:
            grouped.setdefault(key.fixture, []).append(key)
        return grouped

    def baselines_of(self, fixtures: Iterable[str]) -> dict[Key, Ref]:
        """Their refs, less the tombstones."""
        keys = (key for fixture in fixtures for key in self.keys_by_fixture.get(fixture, ()))
        return {key: ref for key, ref in self.refs(keys).items() if ref.sha256}

    def refs(self, keys: Iterable[Key] | None = None) -> Readable[Key, Ref]:
        """Of these keys, or else of all."""
        wanted = list(self.keys if keys is None else keys)
        unread = {self.project.ref_path(key): key for key in wanted if key not in self._refs}
        self._refs |= dict.fromkeys(unread.values())
        for path, data in self._trees.read(self.tree, unread).items():
            try:
                self._refs[unread[path]] = refs.decode(data, path)
            except Damage as damage:
                self._refs[unread[path]] = damage
        found: Readable[Key, Ref] = Readable()
        for key in wanted:
            read = self._refs[key]
            if isinstance(read, Damage):
                found.damaged[key] = read
            elif read:
                found[key] = read
        return found

    @property
    def damaged_refs_read(self) -> dict[Key, Damage]:
        """The unreadable ones among all the refs that were asked for so far."""
        return {key: read for key, read in self._refs.items() if isinstance(read, Damage)}

    def refs_affected_by(
        self, changes: Iterable[Change], keys_with_changed_refs: Iterable[Key]
    ) -> dict[Key, Ref]:
        """Those of `keys_with_changed_refs`, and those that name an object which `changes` alter or delete."""
        affected: dict[Key, Ref] = dict(self.refs(keys_with_changed_refs))
        altered = {change.path for change in changes if change.old and self.project.is_object(change.path)}
        for key, ref in self.refs().items() if altered else ():
            if not altered.isdisjoint(map(self.project.object_path, ref.objects)):
                affected[key] = ref
        return affected

    def baseline(self, key: Key) -> tuple[Ref, str]:
        """The ref of a key that must have a baseline, and its object's sha256."""
        found = self.refs([key])
        if key in found.damaged:
            raise found.damaged[key]
        if key not in found:
            if meant := [other for other in self.keys if other.matches([key])]:
                raise BaselineError(f"{key} has no baseline of its own. Name one key: {first_few(meant)}.")
            raise BaselineError(f"{key} has no baseline. {suggestion(key, self.keys)}")
        ref = found[key]
        if ref.sha256 is None:
            raise BaselineError(
                f"{key} was removed ({ref.reason}). `baselinekit log {key}` shows its history."
            )
        return ref, ref.sha256

    @cached_property
    def footprint_files(self) -> FootprintFiles:
        paths = self._trees.paths(self.tree, self.project.footprints)
        contents = self._trees.read(self.tree, (path for path in paths if path.endswith(".txt")))
        return FootprintFiles(self.project, contents, ImportGraph(self.project, self.code_tree, self._trees))

    @cached_property
    def footprints(self) -> Readable[str, Footprint]:
        files = self.footprint_files
        found: Readable[str, Footprint] = Readable()
        found.update(files.footprints)
        for fixture in sorted(files.parts.keys() - found.keys()):
            if damage := files.damage_of(fixture):
                found.damaged[fixture] = damage
        if self.code_tree == WORKTREE:
            found.update(self._with_imports_of_moved_files(found))
        return found

    def _with_imports_of_moved_files(self, found: Mapping[str, Footprint]) -> dict[str, Footprint]:
        """A fixture whose file is gone keeps what that file imported at HEAD, since `mv` may give it another."""
        root = self.project.git.root
        gone = {file for file in declaring_files(found.values()) if not (root / file).exists()}
        graph, moved = ImportGraph(self.project, self.project.git.head), {}
        for fixture, footprint in found.items():
            if files := gone.intersection(footprint.declaration.files):
                imported = (Dependency(Kind.FILE, file) for file in graph.reached_from(files))
                moved[fixture] = footprint._replace(dependencies=footprint.dependencies.union(imported))
        return moved

    def file_of(self, key: Key) -> str:
        """The one that declares it. Without a footprint, the name of its fixture."""
        footprint = self.footprints.get(key.fixture)
        return min(footprint.declaration.files if footprint else (), default=key.fixture)

    def declared_keys_of(self, fixtures: Iterable[str]) -> list[Key]:
        """By their footprints, without the work of following imports."""
        lines = self.footprint_files.lines
        return [Key(key) for fixture in fixtures for key in footprints.values(lines.get(fixture, ()), "key")]

    def expect_objects(self, names: Iterable[str]) -> None:
        """Say which will be asked for, and in what order, so that one call of git can read many."""
        if self.tree != WORKTREE:
            paths = list(map(self.project.object_path, names))
            for start in range(0, len(paths), OBJECTS_READ_AT_ONCE):
                batch = paths[start : start + OBJECTS_READ_AT_ONCE]
                self._expected |= dict.fromkeys(batch, batch)

    def object(self, name: str) -> bytes:
        """The object's bytes in this tree, checked against its name."""
        path = self.project.object_path(name)
        if path in self._expected and path not in self._read_ahead:
            self._read_ahead = self._trees.read(self.tree, self._expected[path])
        data = self._read_ahead.get(path) or self._trees.read(self.tree, [path]).get(path)
        if data is None and self.tree == INDEX and (self.project.git.root / path).exists():
            raise Damage(
                f"{path} is not part of the commit. Run `git add -f {self.project.from_here(path)}`."
            )
        if data and self.tree != WORKTREE and headers.lfs_target(data) == name:
            data = self._from_lfs(name) or data
        if data is None or sha256(data) != name:
            raise _damage(data, path)
        return data

    def _from_lfs(self, name: str) -> bytes | None:
        path = self.project.object_path(name)
        on_disk = read_if_present(self.project.git.root / path)
        if on_disk and sha256(on_disk) == name:
            return on_disk
        with suppress(BaselineError):
            return self._trees.read_as_checked_out(self.tree, path)
        return None

    def has_object(self, name: str) -> bool:
        try:
            return bool(self.object(name))
        except Damage:
            return False

    def object_from_anywhere(self, name: str) -> bytes:
        """As `object`, but a sound copy from the working tree, the index or history will do."""
        for store in self._places_to_look(name):
            with suppress(Damage):
                return store.object(name)
        return self.object(name)

    def _places_to_look(self, name: str) -> Iterator["Store"]:
        project = self.project
        yield from (self, Store(project, INDEX))
        if (project.git.root / project.object_path(name)).exists():
            yield Store(project, WORKTREE)
        for commit in project.history.log("--all", "--diff-filter=AM", changing=[project.object_path(name)]):
            yield Store.in_history(project, commit.id)


def _damage(data: bytes | None, path: str) -> Damage:
    cure = "`baselinekit record --all` restores it from git history, or measures it again."
    if data is None:
        return Damage(f"{path} is missing. {cure}")
    if headers.lfs_target(data):
        return Damage(f"{path} is a Git LFS pointer, not the object. Install git-lfs and run `git lfs pull`.")
    if headers.is_truncated(data):
        return Damage(f"{path} is truncated, at {len(data)} bytes. {cure}")
    return Damage(f"{path} is corrupt: its sha256 is {sha256(data)}. {cure}")
