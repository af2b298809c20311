"""Reading the stored words for a failure, or for the lack of a shadow.

Release 0.1.0 stored the text of errors and skips, which may quote a password. It is read as their kind alone.
"""

import re
from functools import lru_cache

from baselinekit.model.failures import EXCEPTED, SKIPPED, FailureKind
from baselinekit.model.shadows import NoShadow, WhyNoShadow

_NO_LONGER_A_REASON = r"it runs (compiled code|the custom operation \S+), which cannot be widened"
_KINDS = "|".join([r"raised \w+", SKIPPED, EXCEPTED, *(kind.value for kind in FailureKind)])


def kind_of_failure(stored: str) -> str:
    if stored == "pytest expects it to fail":
        return SKIPPED
    if re.match(r"its result .* is (NaN|infinite)", stored):
        return FailureKind.NOT_FINITE.value
    match = re.match(rf"(?:it )?({_KINDS})", stored)
    return match[1] if match else FailureKind.OTHER.value


def why_no_shadow(stored: str) -> WhyNoShadow:
    why = as_it_was_written(stored)
    return WhyNoShadow(why.kind, kind_of_failure(why.detail)) if why.kind is NoShadow.FAILED else why


@lru_cache(maxsize=64)
def as_it_was_written(stored: str) -> WhyNoShadow:
    if re.fullmatch(_NO_LONGER_A_REASON, stored):
        return WhyNoShadow(NoShadow.NOT_TRIED)
    for kind in NoShadow:
        if match := re.fullmatch(re.escape(kind.value).replace(r"\{\}", "(.*)"), stored, re.DOTALL):
            return WhyNoShadow(kind, *match.groups())
    raise AssertionError("OTHER matches any text")
