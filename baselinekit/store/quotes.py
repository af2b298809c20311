"""Release 0.1.0 stored the text of errors and skips, which may quote a password. It is read as their kind alone."""

import re

from baselinekit.model.failures import SKIPPED, FailureKind
from baselinekit.model.shadows import NoShadow, WhyNoShadow

_KINDS = "|".join([r"raised \w+", SKIPPED, *(kind.value for kind in FailureKind)])


def kind_of_failure(stored: str) -> str:
    if stored == "pytest expects it to fail":
        return SKIPPED
    if re.match(r"its result .* is (NaN|infinite)", stored):
        return FailureKind.NOT_FINITE.value
    match = re.match(rf"(?:it )?({_KINDS})", stored)
    return match[1] if match else FailureKind.OTHER.value


def why_no_shadow(stored: str) -> WhyNoShadow:
    why = WhyNoShadow.from_text(stored)
    return WhyNoShadow(why.kind, kind_of_failure(why.detail)) if why.kind is NoShadow.FAILED else why
