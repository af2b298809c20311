"""What a baseline had to judge a key by, and a measurement lacks."""

from baselinekit.model.comparison import Comparison
from baselinekit.model.measurements import Measured, ReadObject
from baselinekit.model.refs import Ref
from baselinekit.model.shadows import NoShadow
from baselinekit.store import headers
from baselinekit.wording import first_few

# These say nothing of the code.
_OF_THE_MACHINE = (NoShadow.OUT_OF_MEMORY, NoShadow.DEVICE_LACKS_FLOAT64, NoShadow.NOT_IN_BUNDLE)


def has_lost_shadow(ref: Ref, measured: Measured) -> bool:
    """Unless the old code has none here either."""
    if not (ref.shadow and measured.no_shadow) or measured.lacks_shadow_for(*_OF_THE_MACHINE):
        return False
    old = measured.old_run_for(ref.sha256).measured
    return old is None or old.shadow is not None


def what_is_lost(
    ref: Ref, measured: Measured, comparison: Comparison | None, stored: ReadObject, read: ReadObject
) -> str:
    """In words. Empty if nothing is."""
    if has_lost_shadow(ref, measured):
        return f"it had a shadow, and now has none: {measured.no_shadow}"
    has_moved = comparison and comparison.moved
    if has_moved and ref.shadow and ref.lacks_evidence and not measured.provenance.measured_by:
        return "an earlier release stored too little of its shadow to judge other bits by"
    if not (comparison and ref.shadow and measured.shadow):
        return ""
    # A test's shadow leaves out the outputs that it cannot follow.
    lost = {drift.name for drift in comparison.tensors if drift.moved and drift.passed}
    lost &= {*headers.names(stored(ref.shadow.sha256))} - {*headers.names(read(measured.shadow.sha256))}
    lost &= {*headers.names(read(measured.sha256))}
    if old := measured.old_run_for(ref.sha256).measured:
        lost &= {*headers.names(read(old.shadow.sha256))} if old.shadow else set()
    return f"{first_few(sorted(lost))} had a shadow, and now has none" if lost else ""
