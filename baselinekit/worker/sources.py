"""What a source file is likely to import, told without parsing it."""

import re

_IMPORT = re.compile(rb"(?m)^[ \t]*(?:from[ \t]+(\w[\w.]*)|import[ \t]+(\w[\w., \t]*))")

named_by_project: set[str] = set()
"""The top-level packages that the project's loaded files import, or use through our functions."""


def modules_named_in(source: bytes) -> set[str]:
    lists = (one or several for one, several in _IMPORT.findall(source))
    return {part.split()[0].decode() for listed in lists for part in listed.split(b",") if part.strip()}
