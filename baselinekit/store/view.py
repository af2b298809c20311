"""The store as one tree has it: a revision, the index or the working tree."""

import re
from collections.abc import Iterable
from functools import cached_property

from baselinekit.errors import BaselineError, Damage, some, suggestion
from baselinekit.files import read_if_present, sha256
from baselinekit.git import INDEX, WORKTREE
from baselinekit.keys import selected
from baselinekit.project import Project
from baselinekit.store import footprints, refs
from baselinekit.store.footprints import Footprint
from baselinekit.store.refs import Ref


class Store:
    def __init__(self, project: Project, tree: str) -> None:
        self.project = project
        self.tree = tree
        self.damaged: dict[str, Damage] = {}
        """The refs and footprints that could not be read so far, by path."""

    @cached_property
    def keys(self) -> list[str]:
        """Every key that has a ref, tombstones included."""
        paths = self.project.git.paths(self.tree, self.project.refs)
        return [key for path in paths if (key := self.project.key_at(path))]

    def refs(self, keys: Iterable[str] | None = None) -> dict[str, Ref]:
        paths = {self.project.ref_path(key): key for key in (self.keys if keys is None else keys)}
        found = {}
        for path, data in self.project.git.read(self.tree, paths).items():
            try:
                found[paths[path]] = refs.decode(data, path)
            except Damage as damage:
                self.damaged[path] = damage
        return found

    def baseline(self, key: str) -> Ref:
        """The ref of a key that must have a baseline."""
        ref = self.refs([key]).get(key)
        if damage := self.damaged.get(self.project.ref_path(key)):
            raise damage
        if ref is None:
            meant = [other for other in self.keys if selected(other, [key])]
            cure = f"Name one key: {some(meant)}." if meant else suggestion(key, self.keys)
            raise BaselineError(f"{key} has no baseline{' of its own' * bool(meant)}. {cure}")
        if ref.sha256 is None:
            raise BaselineError(
                f"{key} was removed ({ref.reason}). `baselinekit log {key}` shows its history."
            )
        return ref

    @cached_property
    def footprints(self) -> dict[str, Footprint]:
        git, found = self.project.git, {}
        paths = filter(self.project.fixture_at, git.paths(self.tree, self.project.footprints))
        for path, data in git.read(self.tree, paths).items():
            try:
                found[str(self.project.fixture_at(path))] = footprints.decode(data, path)
            except Damage as damage:
                self.damaged[path] = damage
        return found

    def object(self, name: str) -> bytes:
        """The object's bytes, checked against its name."""
        git, path = self.project.git, self.project.object_path(name)
        data = git.read(self.tree, [path]).get(path)
        if self.tree != WORKTREE and data and lfs_target(data) == name:
            on_disk = read_if_present(git.root / path) or b""
            data = on_disk if sha256(on_disk) == name else git.smudged(self.tree, path) or data
        if data is None and self.tree == INDEX and (git.root / path).exists():
            raise Damage(
                f"{path} is not part of the commit. Run `git add -f {self.project.from_here(path)}`."
            )
        return checked(data, name, path)

    def has(self, name: str) -> bool:
        try:
            return bool(self.object(name))
        except Damage:
            return False

    def recovered(self, name: str) -> bytes:
        """As `object`, but a copy from elsewhere will do."""
        return self.salvage(name) or Store.object(self, name)

    def salvage(self, name: str) -> bytes | None:
        """A sound copy of the object from the working tree, the index or anywhere in history."""
        git, path = self.project.git, self.project.object_path(name)

        def trees() -> Iterable[str]:
            yield from (self.tree, WORKTREE, INDEX)
            yield from (commit.id for commit in git.log("--all", "--diff-filter=AM", paths=[path]))

        for tree in trees():
            try:
                return Store(self.project, tree).object(name)
            except Damage:
                continue
        return None


def lfs_target(data: bytes) -> str | None:
    pointer = re.match(rb"version https://git-lfs\S+\s+oid sha256:([0-9a-f]{64})", data[:200])
    return pointer[1].decode() if pointer else None


def checked(data: bytes | None, name: str, path: str) -> bytes:
    if data is not None and sha256(data) == name:
        return data
    cure = "`baselinekit record --all` restores it from git history, or measures it again."
    if data is None:
        raise Damage(f"{path} is missing. {cure}")
    if lfs_target(data):
        raise Damage(f"{path} is a Git LFS pointer, not the object. Install git-lfs and run `git lfs pull`.")
    start = 8 + int.from_bytes(data[:8], "little")
    ends = [int(end) for end in re.findall(rb'"data_offsets":\[\d+,(\d{1,18})\]', data[:start])]
    if len(data) < 9 or (data[8:9] == b"{" and start < 1 << 27 and len(data) < start + max(ends, default=0)):
        raise Damage(f"{path} is truncated, at {len(data)} bytes. {cure}")
    raise Damage(f"{path} is corrupt: its sha256 is {sha256(data)}. {cure}")
