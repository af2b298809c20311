"""What a baseline had to judge a key by, and a measurement lacks."""

from collections.abc import Callable

from baselinekit.model.comparison import Comparison
from baselinekit.model.measurements import Measured
from baselinekit.model.refs import Ref
from baselinekit.model.shadows import NoShadow
from baselinekit.store import headers
from baselinekit.wording import first_few

ReadObject = Callable[[str], bytes]

# These say nothing of the code.
_OF_THE_MACHINE = (NoShadow.OUT_OF_MEMORY, NoShadow.DEVICE_LACKS_FLOAT64, NoShadow.NOT_IN_BUNDLE)


def has_lost_shadow(ref: Ref, measured: Measured) -> bool:
    """Unless the old code has none here either."""
    if not (ref.shadow and measured.no_shadow) or measured.lacks_shadow_for(*_OF_THE_MACHINE):
        return False
    return measured.of_old_code is None or measured.of_old_code.shadow is not None


def has_other_ties(ref: Ref, measured: Measured) -> bool:
    """Whether the shadows may differ only because an earlier release left ties to float64's rounding."""
    shadow = measured.shadow
    return bool(
        ref.shadow and shadow and shadow.precision.has_settled_ties and shadow.sha256 != ref.shadow.sha256
    )


def what_is_lost(
    ref: Ref, measured: Measured, comparison: Comparison | None, stored: ReadObject, read: ReadObject
) -> str:
    """In words. Empty if nothing is."""
    if has_lost_shadow(ref, measured):
        return f"it had a shadow, and now has none: {measured.no_shadow}"
    if not (comparison and ref.shadow and measured.shadow):
        return ""
    # A test's shadow leaves out the outputs that it cannot follow.
    lost = {drift.name for drift in comparison.tensors if drift.moved and drift.passed}
    lost &= {*headers.names(stored(ref.shadow.sha256))} - {*headers.names(read(measured.shadow.sha256))}
    lost &= {*headers.names(read(measured.sha256))}
    if old := measured.of_old_code:
        lost &= {*headers.names(read(old.shadow.sha256))} if old.shadow else set()
    return f"{first_few(sorted(lost))} had a shadow, and now has none" if lost else ""
