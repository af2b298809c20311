"""Path globs: `*` stays in a folder, `**` crosses folders, `{a,b}` is either, a folder covers its files."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from baselinekit.errors import BaselineError

_TOKENS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _translate(pattern: str) -> str:
    def piece(match: re.Match[str]) -> str:
        token = match[0]
        if len(token) > 1 and token[0] == "{":
            return "(?:" + "|".join(map(_translate, token[1:-1].split(","))) + ")"
        if len(token) > 1 and token[0] == "[":
            return token.replace("[!", "[^", 1)
        return _TOKENS.get(token) or re.escape(token)

    return re.sub(r"\*\*/?|\{[^{}]*\}|\[!?[\w.-]+\]|.", piece, pattern)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(_translate(pattern.rstrip("/")) + "(?:/.*)?", re.DOTALL)


def check(pattern: str, prefix: str, setting: str) -> None:
    """Refuse a glob, given from the project's folder `prefix`, that is malformed or leaves the repository."""
    try:
        _compiled(pattern)
    except re.error as error:
        raise BaselineError(f"{setting}: {pattern!r} is not a valid glob ({error.msg}).") from None
    if (
        not pattern
        or not pattern.isprintable()
        or pattern[0] == "/"
        or os.path.normpath(prefix + pattern).startswith("..")
    ):
        raise BaselineError(f"{setting}: {pattern!r} must be a relative path in the repository.")


def matches(pattern: str, path: str) -> bool:
    return _compiled(pattern).fullmatch(path) is not None


def fixed_folder(pattern: str) -> str:
    return re.split(r"[*?\[{]", pattern)[0].rpartition("/")[0]


def expand(root: Path, pattern: str) -> list[str]:
    """The matching files below `root`, outside git's own folder and virtual environments."""
    if not re.search(r"[*?\[{]", pattern) and (root / pattern).is_file():
        return [pattern]
    found = []
    for folder, names in folders_below(
        root / (pattern if (root / pattern).is_dir() else fixed_folder(pattern))
    ):
        prefix = os.path.relpath(folder, root) + "/"
        found += [path for name in names if matches(pattern, path := (prefix + name).removeprefix("./"))]
    return sorted(found)


def folders_below(start: Path) -> Iterator[tuple[str, list[str]]]:
    """Each with the names of its files. Links are followed."""
    for folder, subfolders, names in os.walk(start, followlinks=True):
        is_loop = os.path.islink(folder) and Path(folder).parent.resolve().is_relative_to(
            Path(folder).resolve()
        )
        if is_loop or "pyvenv.cfg" in names or "conda-meta" in subfolders:
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if name not in (".git", "__pycache__", "node_modules")]
        yield folder, names
