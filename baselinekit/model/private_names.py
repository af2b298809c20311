"""Version 0.2.0 dropped an output whose name held a secret, and its refs list that name with a part hidden."""

import re
from collections.abc import Iterable

HIDDEN = "(private)"


def is_among(name: str, dropped: Iterable[str]) -> bool:
    return any(
        re.fullmatch(".+".join(map(re.escape, each.split(HIDDEN))), name, re.DOTALL) for each in dropped
    )
