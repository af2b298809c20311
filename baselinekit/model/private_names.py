"""How a ref names an output that was dropped, when the name itself is what is private."""

import re
from collections.abc import Iterable

HIDDEN = "(private)"


def hiding(secret: str, name: str) -> str:
    """Hides everything from the dotted part in which the secret begins."""
    start, dot, _ = name[: name.index(secret)].rpartition(".")
    return start + dot + HIDDEN


def is_among(name: str, dropped: Iterable[str]) -> bool:
    return any(
        re.fullmatch(".+".join(map(re.escape, each.split(HIDDEN))), name, re.DOTALL) for each in dropped
    )
