"""Python files that would take an import over from another: a package from a module, or an earlier root."""

import posixpath
from collections.abc import Sequence


def module_places(path: str, roots: Sequence[str]) -> set[str]:
    """Each place, without its ending, where a module of the same name as `path` could be."""
    stem = path.removesuffix(".py").removesuffix("/__init__")
    names = [stem.removeprefix(root + "/") for root in roots if root == "." or stem.startswith(root + "/")]
    return {posixpath.normpath(f"{root}/{name}") for root in roots for name in names}


def of(path: str, roots: Sequence[str]) -> set[str]:
    """The files whose presence decides whether an import leads to `path`."""
    found = set()
    while path:
        found |= {
            place + ending for place in module_places(path, roots) for ending in (".py", "/__init__.py")
        }
        path = posixpath.dirname(path)
    return found
