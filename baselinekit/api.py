"""Reading and comparing baselines from Python."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from baselinekit.authoring.case import precision_of
from baselinekit.authoring.leaves import leaves
from baselinekit.authoring.outputs import flatten
from baselinekit.commands.show import open_baseline
from baselinekit.model.comparison import Comparison
from baselinekit.model.keys import Key
from baselinekit.model.refs import Ref
from baselinekit.model.tolerance import Terms, Tolerance, Tolerances, normalise
from baselinekit.project import Project
from baselinekit.verdict.across_dtypes import in_one_dtype
from baselinekit.verdict.rule import compare
from baselinekit.verdict.tensors import Outputs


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
    opened = open_baseline(Project.find(Path(path)), Key(key), revision)
    return Baseline(key, opened.ref, opened.outputs)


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
        self._ref = ref
        self._outputs = outputs
        self._whole = {name: tensor for name, tensor in outputs.tensors.items() if not tensor.sketch}

    def __getitem__(self, name: str) -> Any:
        return self._whole[name].to_python()

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)


def compare_outputs(
    expected: object, actual: object, tolerance: Tolerance | Tolerances | None = None, *, dtype: object = None
) -> Comparison:
    """Compare two sets of outputs by the rule that the hook uses.

    Floats of two dtypes are compared as the coarser allows. Against a baseline, that needs `dtype`.

    Args:
        expected, actual: Whatever a fixture may return, or what `read_baseline` gives.
        tolerance: As for `fixture`. By default the baseline's own, if `expected` is one.
        dtype: The compute dtype, which sets the rule's constants. By default a baseline's, or else float32,
            unless both sides hold nothing but float64 arrays.

    Returns:
        An object with `passed`, `summary()`, `hint`, `first_divergence`, and a row of `tensors` for each output.
    """
    stored = [side for side in (expected, actual) if isinstance(side, Baseline)]
    precision = precision_of(dtype or (stored[0]._outputs.precision if stored else "float32"))

    def as_outputs(side: object) -> Outputs:
        if isinstance(side, Baseline):
            return replace(side._outputs, precision=precision)
        return flatten(side, precision, allow_nonfinite=True)

    if tolerance is None and isinstance(expected, Baseline):
        tolerance = expected.tolerance
    old, new = as_outputs(expected), as_outputs(actual)
    # That a key's dtype is no longer its baseline's is a change, unless the caller says which to judge by.
    if dtype is not None or not isinstance(expected, Baseline) or isinstance(actual, Baseline):
        old, new = in_one_dtype(old, new)
    if stored:
        in_float64 = stored[0]._ref.terms().in_float64
    else:
        in_float64 = dtype is None and _are_float64_arrays(old) and _are_float64_arrays(new)
    on_accelerator = any(getattr(value, "is_cuda", False) for _, value in leaves(actual, convert=False))
    return compare(
        old, new, Terms(normalise(tolerance), in_float64=in_float64, on_accelerator=on_accelerator)
    )


def _are_float64_arrays(outputs: Outputs) -> bool:
    """A lone number says nothing, since `loss.item()` is a float64."""
    return outputs.has_only_float64 and all(tensor.shape for tensor in outputs.tensors.values())
