"""What a source file is likely to import, told without parsing it."""

import re

_IMPORT = re.compile(rb"(?m)^[ \t]*(?:from|import)[ \t]+(\w[\w.]*)")


def modules_named_in(source: bytes) -> set[str]:
    return {name.decode() for name in _IMPORT.findall(source)}
