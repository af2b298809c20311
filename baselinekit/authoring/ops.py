"""Fixtures made from a case file."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from baselinekit import casefiles
from baselinekit.authoring.declare import Function, Options, register
from baselinekit.casefiles import Input, OpCase
from baselinekit.errors import BaselineError
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from baselinekit.authoring.case import Case
    from baselinekit.verdict.tensors import Tensor


def op_cases(
    file: "str | os.PathLike[str]",
    *,
    arrays: Literal["torch", "numpy"] = "torch",
    **options: "Unpack[Options]",
) -> Callable[[Function], Function]:
    """Declare a fixture `<op>/<case name>` for each case in a JSON file, from a function `(case, inputs)`.

    `inputs` holds the case's seeded inputs by name. `case.params` holds its `vars`, its `attrs` and one point
    of the file's `tunableSpace`; the function runs once for each point. It returns the outputs by name, or
    in the file's order.

    Args:
        file: Found beside the calling file, or else from the project's root.
        arrays: Whether inputs are torch tensors on `case.device`, or NumPy arrays.
        options: As for `fixture`.
    """
    beside = Path(sys._getframe(1).f_code.co_filename).parent / file
    with tracer.paused():
        path = beside if beside.is_file() else Path(file).absolute()
        if not path.is_file():
            raise BaselineError(
                f"there is no case file {file}, beside the fixture file or in the project's root."
            )
        with open(path, "rb") as opened:
            data = opened.read(casefiles.MAX_BYTES + 1)
        cases = casefiles.parse(data, os.path.relpath(path))
    tracer.note_path(Event.CASE_FILE_PARSED, path)
    if arrays not in ("torch", "numpy"):
        raise BaselineError(f"arrays must be 'torch' or 'numpy', not {arrays!r}.")

    def decorate(function: Function) -> Function:
        tags = options.get("tags", ())
        if isinstance(tags, str):
            tags = [tags]
        for name, op in cases.items():
            given = {**options, "tags": (*tags, *op.tags)}
            register(
                name,
                _as_fixture_function(function, op, arrays),
                given,
                op=op,
                case_file=os.path.abspath(path),
            )
        return function

    return decorate


def _as_fixture_function(
    function: Callable[..., object], op: OpCase, arrays: str
) -> Callable[["Case"], object]:
    def run(case: "Case") -> object:
        inputs = {name: _draw(case, spec, arrays) for name, spec in op.inputs.items()}
        result = case.timed(lambda: function(case, inputs))
        if isinstance(result, Mapping) or result is None or not op.outputs:
            return result
        listed = result if isinstance(result, (tuple, list)) else [result]
        if len(listed) != len(op.outputs):
            raise BaselineError(
                f"it returned {len(listed)} outputs, and its case lists {', '.join(op.outputs)}."
            )
        return dict(zip(op.outputs, listed, strict=True))

    return run


def _draw(case: "Case", spec: Input, arrays: str) -> Any:
    native = spec.dtype if not spec.dtype.startswith(("bfloat", "float8")) else "float32"
    if spec.dist == "randint":
        values = case.draw.integers(spec.min, spec.max + 1, spec.shape, seed=spec.seed).astype(native)
    elif spec.dist == "normal":
        values = case.draw.normal(spec.shape, spec.offset, spec.scale, seed=spec.seed, dtype=native)
    else:
        low, high = spec.offset - spec.scale, spec.offset + spec.scale
        values = case.draw.uniform(spec.shape, low, high, seed=spec.seed, dtype=native)
    if arrays == "torch":
        return case.tensor(values, spec.dtype)
    if native != spec.dtype:
        raise BaselineError(f"NumPy has no {spec.dtype}. Use arrays='torch' for this case file.")
    return values


def check_outputs(op: OpCase, tensors: Mapping[str, "Tensor"], file: str) -> None:
    for name, output in op.outputs.items():
        expected = f"{output.dtype}{list(output.shape)}"
        returned = tensors[name].describe() if name in tensors else "nothing"
        if returned != expected:
            raise BaselineError(
                f"{os.path.relpath(file)}, case {op.fixture.rpartition('/')[2]}, field outputs.{name}: "
                f"expected {expected}, and the function returned {returned}. Mend the function or the case."
            )
