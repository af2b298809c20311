"""Case files: a kernel's cases as JSON."""

import ast
import itertools
import json
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

from baselinekit import keys
from baselinekit.errors import BaselineError, suggestion
from baselinekit.files import decode, sha256

MAX_BYTES = 16 << 20
MAX_ELEMENTS = 1 << 32
MAX_POINTS = 256
MAX_FORMULA = 500
FLOATS = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
INTEGERS = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_UNITS = {"bandwidth": ("GB/s", 1e-9), "flops": ("GFLOP/s", 1e-9), "gflops": ("GFLOP/s", 1e-9)}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str
    dist: str
    seed: int
    scale: float
    offset: float
    min: int
    max: int


@dataclass(frozen=True)
class OpCase:
    fixture: str
    inputs: Mapping[str, Input]
    outputs: Mapping[str, tuple[tuple[int, ...], str]]
    params: Mapping[str, Any]
    tags: tuple[str, ...]
    provenance: Mapping[str, Any]
    points: tuple[Mapping[str, Any], ...]
    metrics: tuple[tuple[str, str, float], ...]
    digest: str


@dataclass(frozen=True)
class _Field:
    """A value and its place in the file, for errors that name it."""

    value: Any
    where: str
    path: str = ""

    def fail(self, problem: str) -> NoReturn:
        raise BaselineError(f"{self.where}{f', field {self.path}' if self.path else ''}: {problem}")

    def expect(self, good: bool, expected: str) -> Any:
        if not good:
            self.fail(
                f"expected {expected}, found {'nothing' if self.value is None else repr(self.value)[:80]}."
            )
        return self.value

    def table(self, *known: str) -> dict[str, Any]:
        found: dict[str, Any] = self.expect(isinstance(self.value, dict), "an object")
        for name in found.keys() - {*known, "notes", "description", "$schema"} if known else ():
            self.get(name).fail(f"unknown field. {suggestion(name, known)}")
        return found

    def get(self, name: str, default: Any = None) -> "_Field":
        return _Field(self.table().get(name, default), self.where, f"{self.path}.{name}".lstrip("."))

    def items(self) -> list["_Field"]:
        listed = self.expect(isinstance(self.value, list), "a list")
        return [_Field(item, self.where, f"{self.path}[{at}]") for at, item in enumerate(listed)]

    def choice(self, known: tuple[str, ...]) -> str:
        if self.expect(isinstance(self.value, str), f"one of {', '.join(known)}") not in known:
            self.fail(f"{self.value!r} is not known. {suggestion(self.value, known)}")
        return str(self.value)

    def number(self) -> float:
        return float(self.expect(type(self.value) in (int, float) and abs(self.value) < 1e300, "a number"))

    def whole(self, low: int, high: int) -> int:
        good = type(self.value) is int and low <= self.value <= high
        return int(self.expect(good, f"a whole number from {low} to {high}"))

    def shape(self) -> tuple[int, ...]:
        sizes = self.value
        good = isinstance(sizes, list) and len(sizes) <= 16 and all(type(n) is int and n >= 0 for n in sizes)
        self.expect(good, "a list of up to 16 whole numbers, none negative")
        return tuple(self.expect(math.prod(n or 1 for n in sizes) <= MAX_ELEMENTS, "at most 2^32 elements"))

    def name(self, kind: str = "fixture") -> str:
        try:
            keys.check_name(kind, self.expect(isinstance(self.value, str), "a name"))
        except BaselineError as error:
            self.fail(str(error).rpartition(f"{self.path}: ")[2])
        return str(self.value)


@lru_cache(maxsize=16)
def parse(data: bytes, file: str) -> dict[str, OpCase]:
    """The cases by the names of their fixtures."""
    if len(data) > MAX_BYTES:
        raise BaselineError(f"{file} is larger than 16 MiB, the limit for a case file. Split it.")

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(table := dict(pairs)) < len(pairs):
            names = [name for name, _ in pairs]
            raise BaselineError(
                f"{file}: the field {max(table, key=names.count)!r} is given twice. Keep one."
            )
        return table

    try:
        top = _Field(json.loads(decode(data, file), object_pairs_hook=unique), file)
    except ValueError as error:
        raise BaselineError(f"{file} is not valid JSON: {error}. Mend that line.") from error
    except RecursionError as error:
        raise BaselineError(f"{file} is nested too deeply to read. Flatten it.") from error
    top.table("op", "tunableSpace", "cases", "provenance")
    op, space = top.get("op").name(), top.get("tunableSpace", {})
    axes = {name: [item.value for item in space.get(name).items()] for name in space.table()}
    space.expect(0 < math.prod(map(len, axes.values())) <= MAX_POINTS, f"between 1 and {MAX_POINTS} points")
    points = tuple(dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values()))
    cases: dict[str, OpCase] = {}
    top.get("cases").expect(bool(top.get("cases").items()), "at least one case")
    for item in top.get("cases").items():
        name = item.get("name").name()
        case = _Field(item.value, f"{file}, case {name}")
        if f"{op}/{name}" in cases:
            case.get("name").fail("another case has the same name. Rename one.")
        cases[f"{op}/{name}"] = _case(f"{op}/{name}", case, points)
    return cases


def digest(data: bytes | None, fixture: str) -> str:
    """Changes only with this fixture's case, or with what all the cases share."""
    try:
        return parse(data or b"", "")[fixture].digest
    except (BaselineError, KeyError):
        return sha256(data or b"")


def _case(fixture: str, case: _Field, points: tuple[Mapping[str, Any], ...]) -> OpCase:
    case.table("name", "preset", "provenance", "vars", "attrs", "inputs", "outputs", "bench")
    params = {**case.get("vars", {}).table(), **case.get("attrs", {}).table()}
    inputs, outputs, preset = case.get("inputs"), case.get("outputs", {}), case.get("preset", [])
    presets = [preset] if isinstance(preset.value, str) else preset.items()
    metrics = []
    for metric in case.get("bench", {}).get("metrics", []).items():
        kind = metric.get("type").name("metric")
        unit, factor = _UNITS.get(kind, ("1/s", 1.0))
        metrics.append((kind, unit, factor * _evaluate(metric.get("value"), params)))
    return OpCase(
        fixture,
        inputs={name: _input(inputs.get(name)) for name in inputs.table()},
        outputs={
            name: (
                outputs.get(name).get("shape").shape(),
                outputs.get(name).get("dtype").choice(FLOATS + INTEGERS),
            )
            for name in outputs.table()
        },
        params=params,
        tags=tuple(item.name("preset") for item in presets),
        provenance=case.get("provenance", {}).table(),
        points=points,
        metrics=tuple(metrics),
        # Inputs and outputs go by the file's order, which sorting the fields would hide.
        digest=sha256(json.dumps([case.value, [*inputs.value, *outputs.value], points], sort_keys=True)),
    )


def _input(field: _Field) -> Input:
    dist = field.get("dist").choice(("normal", "uniform", "randint"))
    field.table(
        "shape", "dtype", "dist", "seed", *(("min", "max") if dist == "randint" else ("scale", "offset"))
    )
    dtype = field.get("dtype").choice(FLOATS + INTEGERS if dist == "randint" else FLOATS)
    low = high = 0
    if dist == "randint":
        bits = 1 if dtype == "bool" else min(int(dtype.partition("int")[2] or 54), 63)
        least, most = (
            (0, 2**bits - 1) if dtype[0] == "u" or bits == 1 else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        )
        low = field.get("min", 0).whole(least, most)
        high = field.get("max").whole(low, most)
    seed = field.get("seed").whole(0, 2**63)
    scale, offset = field.get("scale", 1).number(), field.get("offset", 0).number()
    return Input(field.get("shape").shape(), dtype, dist, seed, scale, offset, low, high)


def _evaluate(field: _Field, args: Mapping[str, Any]) -> float:
    def value(node: ast.expr) -> float:
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return float(number)
            case ast.Attribute(value=ast.Name(id="args"), attr=name):
                if type(args.get(name)) not in (int, float):
                    field.fail(f"args.{name} is no number in vars or attrs. {suggestion(name, args)}")
                return float(args[name])
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return float(_OPERATORS[type(op)](value(left), value(right)))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return float(_OPERATORS[type(op)](value(operand)))
        raise ValueError(f"it holds {ast.unparse(node)}")

    text = str(field.value).strip()
    field.expect(len(text) <= MAX_FORMULA, f"a formula of at most {MAX_FORMULA} characters")
    try:
        return value(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError) as error:
        field.fail(f"{text!r} is not arithmetic ({error}). Use numbers, args.NAME and + - * / // % **.")
