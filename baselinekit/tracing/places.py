"""Telling the project's files from the machine's."""

import os
import sys
from collections.abc import Sequence
from functools import cache

from baselinekit import environment

STDLIB = os.path.dirname(os.__file__) + "/"
BASELINEKIT = os.path.dirname(os.path.dirname(__file__)) + "/"
_SYSTEM = ("/etc/", "/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/System/", "/Library/")
# What lies here is the kernel's word of the moment, or another file for each process. Devices are no files anyway.
_VOLATILE = ("/proc/", "/sys/", "/dev/fd/", "/dev/stdin/", "/dev/stdout/", "/dev/stderr/")


def _as_prefixes(*folders: str) -> frozenset[str]:
    """Each folder as given and with its links resolved, ending in a slash."""
    return frozenset(
        path.rstrip("/") + "/" for folder in folders for path in (folder, os.path.realpath(folder))
    )


@cache
def _python_installation() -> frozenset[str]:
    return _as_prefixes(*environment.package_folders(), STDLIB, BASELINEKIT, sys.prefix, sys.base_prefix)


@cache
def _packages_on_pythonpath() -> frozenset[str]:
    folders = environment.pythonpath(os.environ)
    return _as_prefixes(
        *(f"{folder}/{name}" for folder in folders for name in environment.installed_in(folder))
    )


class Places:
    """All paths are absolute."""

    def __init__(
        self, *, root: str, worktree: str, scratch: str, other_worktrees: Sequence[str] = ()
    ) -> None:
        self.root = root + "/"
        """The checkout that is being measured."""
        self.worktree = worktree + "/"
        self.is_a_copy = root != worktree
        # The longest first, since one working tree may lie in another.
        self._trees = sorted({self.root, self.worktree, *(f"{each}/" for each in other_worktrees)}, key=len)[
            ::-1
        ]
        self.scratch_folders: list[str] = []
        self._never_the_projects: tuple[str, ...] = ()
        self._installed_or_volatile = (*_packages_on_pythonpath(), *_VOLATILE)
        self._pass_over(_python_installation())
        self.add_scratch(scratch)

    def add_scratch(self, *folders: str) -> None:
        """A process also has those of its template, and of the jobs that it did before."""
        self.scratch_folders += folders
        self._pass_over(_as_prefixes(*folders))

    def _pass_over(self, prefixes: frozenset[str]) -> None:
        # A virtual environment may lie in the repository, and the repository under /usr.
        self._never_the_projects += tuple(folder for folder in prefixes if not self.root.startswith(folder))
        self._installed_or_volatile += tuple(prefixes)

    def tree_of(self, path: str) -> str | None:
        """The checkout or working tree that the path lies in, or None if it is not the project's."""
        path += "/"
        for tree in self._trees:
            if path.startswith(tree):
                return None if path.startswith(self._never_the_projects) or "/.git/" in path else tree
        return None

    def in_repository(self, path: str) -> str | None:
        """The path's name in the repository, or None if it is not the project's."""
        tree = self.tree_of(path)
        return tree and (path[len(tree) :].rstrip("/") or ".")

    def is_system(self, path: str) -> bool:
        """Whether it belongs to the machine, as installed packages do, so that the code in it is not followed."""
        return self.is_never_traced(path) or (f"{path}/".startswith(_SYSTEM) and not self.tree_of(path))

    def is_never_traced(self, path: str) -> bool:
        """Not even if the project itself reads it."""
        if self.tree_of(path):
            return False
        return f"{path}/".startswith(self._installed_or_volatile) or "/.git/" in f"{path}/"

    def in_checkout(self, path: str) -> str:
        """The checkout's copy of a path in a working tree. Any other path is kept."""
        tree = self.tree_of(path)
        if tree is None or tree == self.root:
            return path
        copy = os.path.normpath(self.root + path[len(tree) :])
        # Another working tree may have builds that this one lacks.
        return copy if tree == self.worktree or os.path.lexists(copy) else path
