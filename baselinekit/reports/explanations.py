"""What `explain` prints."""

from collections.abc import Iterator
from typing import Any

from baselinekit.model.listings import Explanation
from baselinekit.wording import first_few


def as_json(explanation: Explanation) -> dict[str, Any]:
    causes = {
        name: {"drift": effect.summary(), "first_divergence": effect.first_divergence}
        for name, effect in explanation.causes.items()
    }
    return {**vars(explanation), "cause": " and ".join(causes) or None, "causes": causes}


def lines(explanation: Explanation) -> Iterator[str]:
    causes = explanation.causes
    yield f"{explanation.key} was recorded in {explanation.commit[:12]} ({explanation.subject})."
    if not causes:
        yield "Nothing moved: the working tree gives the baseline's bits."
    elif explanation.within_tolerance:
        yield "It is within tolerance, and its bits moved."
    if effect := causes.get("nondeterminism"):
        yield f"Nondeterminism moved it: two runs of one revision differ ({effect.summary()})."
    if effect := causes.get("code"):
        yield f"The code moved it: that commit and the working tree differ on this machine ({effect.summary()})."
        yield f"  Changed since: {first_few(explanation.files, 10) or 'nothing in its footprint'}"
    if effect := causes.get("environment"):
        yield f"The environment moved it: that very commit gives other values on this machine ({effect.summary()})."
        unknown = "nothing that the ref names. Look at ignored files, and at the packages that others import."
        yield f"  What differs: {'; '.join(explanation.environment_changes) or unknown}"
