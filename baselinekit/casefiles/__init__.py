"""Case files: a kernel's cases as JSON."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from baselinekit.casefiles import formulas, schema
from baselinekit.casefiles.schema import Input, Output, Place
from baselinekit.errors import BaselineError
from baselinekit.files import decode, sha256
from baselinekit.model.keys import check_name
from baselinekit.model.measurements import Metric

__all__ = ["Input", "OpCase", "digest", "parse"]

MAX_BYTES = 16 << 20
MAX_POINTS = 256
_UNITS = {"bandwidth": ("GB/s", 1e-9), "flops": ("GFLOP/s", 1e-9), "gflops": ("GFLOP/s", 1e-9)}

Points = tuple[Mapping[str, Any], ...]


@dataclass(frozen=True, kw_only=True)
class OpCase:
    fixture: str
    inputs: Mapping[str, Input]
    outputs: Mapping[str, Output]
    params: Mapping[str, Any]
    tags: tuple[str, ...]
    provenance: Mapping[str, Any]
    points: Points
    metrics: tuple[Metric, ...]
    digest: str


@lru_cache(maxsize=16)
def parse(data: bytes, file: str) -> dict[str, OpCase]:
    """The cases by the names of their fixtures."""
    top = Place(file)
    document = top.read(_json(data, file), schema.File)
    op = _name("fixture", document.op, top.at("op"))
    points = _points(document.tunable_space, top.at("tunableSpace"))
    cases: dict[str, OpCase] = {}
    for position, given in enumerate(document.cases):
        name = _name("fixture", given.get("name"), top.at(f"cases[{position}].name"))
        fixture, place = f"{op}/{name}", Place(f"{file}, case {name}")
        if fixture in cases:
            place.at("name").fail("another case has the same name. Rename one.")
        cases[fixture] = _case(fixture, given, points, place)
    return cases


def digest(data: bytes | None, fixture: str) -> str:
    """Changes only with this fixture's case, or with what all the cases share."""
    try:
        return parse(data or b"", "")[fixture].digest
    except (BaselineError, KeyError):
        return sha256(data or b"")


def _json(data: bytes, file: str) -> object:
    if len(data) > MAX_BYTES:
        raise BaselineError(f"{file} is larger than 16 MiB, the limit for a case file. Split it.")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table = dict(pairs)
        if len(table) < len(pairs):
            [(repeated, _)] = Counter(name for name, _ in pairs).most_common(1)
            raise BaselineError(f"{file}: the field {repeated!r} is given twice. Keep one.")
        return table

    try:
        return json.loads(decode(data, file), object_pairs_hook=without_repeats)
    except ValueError as error:
        raise BaselineError(f"{file} is not valid JSON: {error}. Mend that line.") from error
    except RecursionError as error:
        raise BaselineError(f"{file} is nested too deeply to read. Flatten it.") from error


def _name(kind: str, name: object, place: Place) -> str:
    try:
        check_name(kind, name)
    except BaselineError as error:
        place.fail(str(error))
    return str(name)


def _points(space: Mapping[str, Any], place: Place) -> Points:
    axes = {name: place.at(name).read(values, list[Any]) for name, values in space.items()}
    count = math.prod(map(len, axes.values()))
    if not 0 < count <= MAX_POINTS:
        place.fail(f"expected between 1 and {MAX_POINTS} points, found {count}.")
    return tuple(dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values()))


def _case(fixture: str, given: dict[str, Any], points: Points, place: Place) -> OpCase:
    case = place.read(given, schema.Case)
    params = {**case.vars, **case.attrs}
    presets = [case.preset] if isinstance(case.preset, str) else case.preset
    return OpCase(
        fixture=fixture,
        inputs={
            name: schema.read_input(each, place.at(f"inputs.{name}")) for name, each in case.inputs.items()
        },
        outputs={
            name: schema.read_output(each, place.at(f"outputs.{name}")) for name, each in case.outputs.items()
        },
        params=params,
        tags=tuple(_name("preset", preset, place.at("preset")) for preset in presets),
        # Python reads NaN, and would write it into a ref that no other JSON reader takes.
        provenance=json.loads(json.dumps(case.provenance), parse_constant=lambda _: None),
        points=points,
        metrics=tuple(
            _metric(metric, params, place.at(f"bench.metrics[{position}]"))
            for position, metric in enumerate(case.bench.metrics)
        ),
        # Inputs and outputs go by the file's order, which sorting the fields would hide.
        digest=sha256(json.dumps([given, [*case.inputs, *case.outputs], points], sort_keys=True)),
    )


def _metric(given: schema.Metric, params: Mapping[str, Any], place: Place) -> Metric:
    unit, factor = _UNITS.get(_name("metric", given.type, place.at("type")), ("1/s", 1.0))
    try:
        return Metric(given.type, unit, factor * formulas.evaluate(str(given.value).strip(), params))
    except formulas.FormulaError as error:
        place.at("value").fail(str(error))
