"""What a test passes to the `baseline` fixture."""

import copy
from collections.abc import Mapping

from baselinekit.authoring.leaves import leaves
from baselinekit.errors import BaselineError
from baselinekit.model.tolerance import Tolerance, Tolerances, normalise


class Named:
    """The value of the `baseline` fixture."""

    def __init__(self) -> None:
        self.outputs: dict[str, object] = {}
        self.tolerance: Tolerances = {}

    def __call__(
        self, outputs: object = None, /, *, tolerance: Tolerance | Tolerances | None = None, **named: object
    ) -> None:
        """Keep values as this test's baseline: whatever a fixture may return. It may be called several times.

        Args:
            outputs: A dict of values by name, or one value, which is called `output`.
            tolerance: As for `fixture`, for the values of this call.
            named: Values by name.
        """
        new = [*leaves(outputs), *leaves(named)]
        if not new:
            raise BaselineError(
                "baseline() was given nothing to keep. Name its values: baseline(logits=logits)."
            )
        for name, value in new:
            if name in self.outputs:
                raise BaselineError(
                    f"baseline() was given {name!r} twice. Give each value a name of its own."
                )
            # The test may go on to change it.
            self.outputs[name] = value.detach().clone() if hasattr(value, "detach") else copy.copy(value)
        if tolerance is not None:
            table = tolerance if isinstance(tolerance, Mapping) else {name: tolerance for name, _ in new}
            self.tolerance = {**self.tolerance, **normalise(table)}
