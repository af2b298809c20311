"""Python files that would take an import over from another: a package from a module, or an earlier root.

The other may be the project's, or an installed or standard one.
"""

import os
import posixpath
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder

from baselinekit.checkout import Checkout

_ENDINGS = (".py", ".pyc", ".so")


def _stems_of_same_module(path: str, roots: Sequence[str]) -> set[str]:
    """Each place, without its ending, where a module of the same name as `path` could be."""
    stem = path.removesuffix(".py").removesuffix("/__init__")
    names = [stem.removeprefix(root + "/") for root in roots if root == "." or stem.startswith(root + "/")]
    return {posixpath.normpath(f"{root}/{name}") for root in roots for name in names}


def that_could_hide(path: str, roots: Sequence[str]) -> set[str]:
    """The files whose presence decides whether an import leads to `path`."""
    files = set()
    while path:
        for stem in _stems_of_same_module(path, roots):
            files |= {f"{stem}.py", f"{stem}/__init__.py"}
        path = posixpath.dirname(path)
    return files


def hidden_by(new_file: str, files: Iterable[str], roots: Sequence[str]) -> list[str]:
    """Those of `files` whose import a new Python file may take over."""
    starts = tuple(
        stem + ending for stem in _stems_of_same_module(new_file, roots) for ending in (".py", "/")
    )
    return [file for file in files if file.startswith(starts) and file.endswith(".py")]


class InstalledModules:
    """The modules that a project's file can hide. Footprints do not name them, and we need import none."""

    def __init__(self, checkout: Checkout) -> None:
        self._root = checkout.root
        self._roots = checkout.import_roots
        trees = (checkout.root, checkout.worktree)
        own = {os.path.normpath(tree / root) for tree in trees for root in self._roots}
        self._path = [folder for folder in sys.path if os.path.abspath(folder) not in own]
        self._spec = cache(self._find_spec)

    def may_be_hidden_by(self, path: str) -> bool:
        """Any folder but a package may be put on the import path, as pytest does with those of tests."""
        if not path.endswith(_ENDINGS) and not os.path.islink(self._root / path):
            return False
        parts = path.split("/")
        for depth in range(len(parts)):
            folder = "/".join(parts[:depth]) or "."
            may_be_on_path = folder in self._roots or not (self._root / folder / "__init__.py").exists()
            if may_be_on_path and self._has("/".join(parts[depth:])):
                return True
        return False

    def hiding_files_in(self, folder: str) -> list[str]:
        return sorted(filter(self._has, self._candidates_in(str(self._root / folder))))

    def _candidates_in(self, folder: str) -> Iterator[str]:
        for entry in os.scandir(folder) if os.path.isdir(folder) else ():
            if not entry.is_dir():
                if entry.name.endswith(_ENDINGS):
                    yield entry.name
            elif os.path.exists(f"{entry.path}/__init__.py"):
                yield f"{entry.name}/__init__.py"
            elif self._folders_of_namespace(entry.name):
                for parent, _, names in os.walk(entry.path):
                    below = os.path.relpath(parent, folder)
                    yield from (f"{below}/{name}" for name in names if name.endswith(".py"))

    def _has(self, file: str) -> bool:
        """Whether the module is installed that `file` would be, given from a folder on the import path."""
        top, _, rest = file.removesuffix("/__init__.py").partition("/")
        if not rest:
            name = top.partition(".")[0]
            return name in sys.stdlib_module_names or self._spec(name) is not None
        stem = rest.removesuffix(".py")
        folders = self._folders_of_namespace(top)
        return any(os.path.exists(f"{folder}/{stem}{end}") for folder in folders for end in (".py", "/"))

    def _folders_of_namespace(self, name: str) -> list[str]:
        """Such as `google`, to which the project can add a part."""
        spec = self._spec(name)
        return list(spec.submodule_search_locations or ()) if spec and not spec.origin else []

    def _find_spec(self, name: str) -> ModuleSpec | None:
        if not name.isidentifier() or name.startswith("__"):
            return None
        # An editable install may have a finder of its own.
        editable = (each for each in sys.meta_path if "editable" in each.__module__)
        found = (finder.find_spec(name, None) for finder in editable)
        return PathFinder.find_spec(name, self._path) or next(filter(None, found), None)
