"""The files that touch every fixture: lock files, declared dependencies and our own config."""

import re

from baselinekit import config
from baselinekit.errors import BaselineError

_LOCK_FILE = (
    r"(^|/)((uv|poetry|pdm|pixi|Pipfile)\.lock|pylock[^/]*\.toml|(conda-lock|environment)\.ya?ml"
    r"|([^/]*(requirements|constraints)[^/]*|requirements/[^/]*)\.(txt|in|lock))$"
)


def is_lock_file(path: str) -> bool:
    return re.search(_LOCK_FILE, path) is not None


def differ(path: str, old: bytes, new: bytes) -> bool:
    """Whether two versions of a config file differ in our settings or in the project's dependencies."""
    try:
        return _what_counts(path, old) != _what_counts(path, new)
    except (BaselineError, AttributeError):
        return True


def _what_counts(path: str, data: bytes) -> object:
    document = config.parse_toml(data, path)
    if not path.endswith("pyproject.toml"):
        return document
    tool, package = document.get("tool", {}), document.get("project", {})
    return [
        tool.get("baselinekit") or None,
        tool.get("poetry", {}).get("dependencies"),
        package.get("dependencies"),
        package.get("optional-dependencies"),
        document.get("dependency-groups"),
    ]


def may_ignore_less(old: bytes, new: bytes) -> bool:
    """Whether an edit to a .gitignore may bring paths into git that no footprint names."""
    before, after = (
        {line.strip() for line in text.splitlines() if line[:1] not in b"#"} for text in (old, new)
    )
    return bool(before - after - {b""}) or any(line.startswith(b"!") for line in after - before)
