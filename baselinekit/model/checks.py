"""The checks that stand for an unedited test's text, so that none of it is committed."""

import re

from baselinekit.files import sha256

_DIGITS = 4
"""16 bits. They miss one change in 65,536, and are far too few to tell a secret from the guesses that share them."""
_CHECK = re.compile(rf"\(text [0-9a-f]{{{_DIGITS}}}\)")


def is_check(text: str) -> bool:
    return bool(_CHECK.fullmatch(text))


def check_of(text: str) -> str:
    """Such as `(text 3fa2)`. The check of a check is itself."""
    return text if is_check(text) else f"(text {sha256(text)[:_DIGITS]})"


def without_checks(name: str) -> str:
    return _CHECK.sub("", name)
