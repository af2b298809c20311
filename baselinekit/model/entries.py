from typing import NamedTuple

from baselinekit.model.keys import Key
from baselinekit.model.verdict import Verdict


class Entry(NamedTuple):
    """What a review block says of one key."""

    key: Key
    verdict: Verdict
    sha256: str | None
    reason: str | None = None
    measured: str | None = None
    """Where and how."""
    drift: str | None = None
