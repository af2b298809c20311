"""Telling the project's files from the machine's."""

import os
import sys
from functools import cache

from baselinekit import environment

STDLIB = os.path.dirname(os.__file__) + "/"
BASELINEKIT = os.path.dirname(os.path.dirname(__file__)) + "/"
_SYSTEM = (
    "/proc",
    "/sys",
    "/dev",
    "/etc",
    "/usr",
    "/lib",
    "/lib64",
    "/bin",
    "/sbin",
    "/run",
    "/System",
    "/Library",
)


def _as_prefixes(*folders: str) -> frozenset[str]:
    """Each folder as given and with its links resolved, ending in a slash."""
    return frozenset(
        path.rstrip("/") + "/" for folder in folders for path in (folder, os.path.realpath(folder))
    )


@cache
def _python_installation() -> frozenset[str]:
    return _as_prefixes(*environment.package_folders(), STDLIB, BASELINEKIT, sys.prefix, sys.base_prefix)


class Places:
    """All paths are absolute."""

    def __init__(self, *, root: str, worktree: str, scratch: str) -> None:
        self.root = root + "/"
        """The checkout that is being measured."""
        self.worktree = worktree + "/"
        installed = _python_installation() | _as_prefixes(scratch)
        # A virtual environment may lie in the repository, and the repository under /usr.
        self._never_the_projects = tuple(folder for folder in installed if not self.root.startswith(folder))
        self._system = (*installed, *(folder + "/" for folder in _SYSTEM))

    def in_repository(self, path: str) -> str | None:
        """The path's name in the repository, or None if it is not the project's."""
        path += "/"
        if path.startswith(self._never_the_projects) or "/.git/" in path:
            return None
        for root in (self.root, self.worktree):
            if path.startswith(root):
                return path[len(root) : -1] or "."
        return None

    def is_system(self, path: str) -> bool:
        """Whether the environment's fingerprint stands for this path, so that it need not be traced."""
        if self.in_repository(path):
            return False
        return f"{path}/".startswith(self._system) or "/.git/" in f"{path}/"

    def in_checkout(self, path: str) -> str:
        """The snapshot's copy of a path in the working tree. Any other path is kept."""
        if self.root == self.worktree or not f"{path}/".startswith(self.worktree):
            return path
        name = self.in_repository(path)
        return os.path.normpath(self.root + name) if name else path
