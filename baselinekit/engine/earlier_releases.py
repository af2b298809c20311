"""When a ref of an earlier release is no baseline as it stands.

There is one way to measure, today's. Where that may give other values than an earlier release did for the same code,
the baseline is what the ref's own commit computes today. This is kept as narrow as is known to be enough, because a
commit that is run today cannot show what a new library or other data has done since.
"""

from collections import defaultdict

from baselinekit import environment
from baselinekit.engine.judge import Objects, compare_objects
from baselinekit.engine.shadows import first_difference
from baselinekit.model.measurements import Measured
from baselinekit.model.provenance import Release
from baselinekit.model.refs import Ref
from baselinekit.store import headers


def may_be_measured_otherwise(ref: Ref, today: Measured, objects: Objects) -> bool:
    """Whether the release alone could be why `today` has other bits than the ref."""
    release = ref.provenance.measured_by
    if release is None or today.provenance.measured_by or today.sha256 == ref.sha256:
        return False
    # Each ran a test in a session of its own, and named its outputs after the project's code.
    if today.is_test or ref.provenance.is_unedited_test:
        return True
    # The third draws dropout's masks in the same way on every machine.
    if release < Release.THIRD and (today.has_drawn or today.has_compiled_code):
        return True
    if release is not Release.FIRST:
        return False
    # The second has other weights and losses, and keeps labels, masks and finer sketches.
    forms = headers.forms(objects.stored(str(ref.sha256))), headers.forms(objects.measured(today.sha256))
    return today.has_used_model_helpers or forms[0] != forms[1]


def has_outdated_shadow(ref: Ref, today: Measured) -> bool:
    """One of format 2 lacks the evidence to judge precision by. A later one left ties to float64's rounding."""
    if not (ref.provenance.measured_by and ref.shadow) or today.provenance.measured_by:
        return False
    has_other_shadow = today.shadow is not None and today.shadow.sha256 != ref.shadow.sha256
    if ref.lacks_evidence:
        return has_other_shadow or today.sha256 != ref.sha256
    return has_other_shadow and today.shadow is not None and today.shadow.precision.has_settled_ties


def stands_in(ref: Ref, old: Measured, objects: Objects) -> bool:
    """Whether what the ref's own commit gives today, which is `old`, is the baseline to judge by."""
    if may_be_measured_otherwise(ref, old, objects):
        may_have_other_inputs = old.has_read_private or not environment.has_same_packages(
            ref.environment, old.environment
        )
        if ref.provenance.measured_by is Release.THIRD and old.is_test and may_have_other_inputs:
            return _gives_the_stored_values(ref, old, objects)
        return True
    if not (ref.provenance.measured_by and ref.shadow):
        return False
    # Only its shadow is out of date, so the commit must still give the stored values.
    stored, now = objects.stored(str(ref.sha256)), objects.measured(old.sha256)
    if stored == now or compare_objects(stored, now, ref.terms(same_machine=False)).passed:
        return ref.lacks_evidence or bool(old.shadow and old.shadow.precision.has_settled_ties)
    if not (ref.lacks_evidence and old.shadow):
        return False
    return not first_difference(ref.shadow.sha256, old.shadow.sha256, old.sha256, objects.either)


def _gives_the_stored_values(ref: Ref, old: Measured, objects: Objects) -> bool:
    """Under whatever names. Otherwise the commit would hide what other data or another library has done since."""
    from baselinekit.store.objects import decode
    from baselinekit.verdict.limits import limits
    from baselinekit.verdict.rule import compare_tensors

    stored, now = decode(objects.stored(str(ref.sha256))), decode(objects.measured(old.sha256))
    allowed, by_form = limits(stored, ref.terms(same_machine=False)), defaultdict(list)
    for tensor in now.tensors.values():
        by_form[tensor.describe()].append(tensor)
    for name, tensor in stored.tensors.items():
        drifts = [compare_tensors(name, tensor, other, allowed[name]) for other in by_form[tensor.describe()]]
        comparable = [drift for drift in drifts if "float" in tensor.dtype and "sketch of" not in drift.note]
        if comparable and not any(drift.passed for drift in comparable):
            return False
    return True
