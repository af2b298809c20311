"""What is known of a place in a test's source."""

from enum import Enum
from functools import cache
from typing import Any, NamedTuple

HOOKS = "_@baselinekit"
"""The name under which test code has the module `hooks`. No code can spell it."""


class Kind(Enum):
    CALL = "call"
    """Or an operator."""
    READ = "read"
    """Of an attribute, an item or a global name."""
    LINK = "link"
    """A read that another step goes on from, as `optimiser.param_groups[0]` is in `optimiser.param_groups[0]["lr"]`."""
    CALLBACK = "callback"


class Site(NamedTuple):
    kind: Kind
    words: str
    """What its values are called, such as `net.encode()`."""
    subject: str = ""
    """The words for what is called or read from, such as `net`."""
    operands: tuple[str, ...] = ()
    source: str = ""
    """For a bare name, the module that the file imports it from."""


@cache
def site_of(fields: tuple[Any, ...]) -> Site:
    return Site(Kind(fields[0]), *fields[1:])
