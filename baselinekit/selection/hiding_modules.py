"""Python files that would take an import over from another: a package from a module, or an earlier root."""

import posixpath
from collections.abc import Iterable, Sequence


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
