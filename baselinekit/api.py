"""Reading and comparing baselines from Python."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from baselinekit.compare.drift import Comparison
from baselinekit.compare.rule import compare
from baselinekit.compare.tensors import Outputs
from baselinekit.fixtures.case import precision_of
from baselinekit.fixtures.outputs import flatten
from baselinekit.git import WORKTREE
from baselinekit.project import Project
from baselinekit.review.difference import load
from baselinekit.store.refs import Ref
from baselinekit.store.view import Store
from baselinekit.tolerance import Tolerance, Tolerances, normalise


def read_baseline(
    key: str, revision: str | None = None, *, path: "str | os.PathLike[str]" = "."
) -> "Baseline":
    """Read one key's baseline.

    Args:
        key: Such as `"cpu/control/wav2vec2/default"`.
        revision: Any git revision. The working tree by default.
        path: A folder in the project.

    Raises:
        BaselineError: If the key has no baseline there, or its object is damaged.
    """
    project = Project.find(Path(path))
    store = Store(project, project.git.resolve(revision) if revision else WORKTREE)
    ref = store.baseline(key)
    return Baseline(key, ref, load(store, str(ref.sha256)))


class Baseline(Mapping[str, Any]):
    """A key's outputs by their dotted names: NumPy arrays and strings.

    bfloat16 and float8 come as float32. A tensor that is kept as a sketch has no values to give: it is
    named in `sketches` and left out of the mapping, and `compare_outputs` still takes it into account.
    """

    def __init__(self, key: str, ref: Ref, outputs: Outputs) -> None:
        self.key = key
        self.sha256 = ref.sha256
        self.reason = ref.reason
        self.environment = ref.environment
        self.tolerance = ref.tolerance
        self.sketches = tuple(name for name, tensor in outputs.tensors.items() if tensor.sketch)
        self._outputs = outputs
        self._whole = {name: tensor for name, tensor in outputs.tensors.items() if not tensor.sketch}

    def __getitem__(self, name: str) -> Any:
        return self._whole[name].to_python()

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)


def compare_outputs(
    expected: object, actual: object, *, tolerance: Tolerance | Tolerances | None = None, dtype: object = None
) -> Comparison:
    """Compare two sets of outputs by the rule that the hook uses.

    Args:
        expected, actual: Whatever a fixture may return, or what `read_baseline` gives.
        tolerance: As for `fixture`. By default the baseline's own, if `expected` is one.
        dtype: The compute dtype, which sets the rule's constants. By default a baseline's, or else float32.

    Returns:
        An object with `passed`, `summary()`, `hint`, `first_divergence`, and a row of `tensors` for each output.
    """
    stored = [side for side in (expected, actual) if isinstance(side, Baseline)]
    precision = precision_of(dtype or (stored[0]._outputs.precision if stored else "float32"))
    old, new = (
        replace(side._outputs, precision=precision)
        if isinstance(side, Baseline)
        else flatten(side, precision, allow_nonfinite=True)
        for side in (expected, actual)
    )
    own = expected.tolerance if isinstance(expected, Baseline) else None
    return compare(old, new, normalise(own if tolerance is None else tolerance))
