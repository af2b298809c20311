"""The shape of a case file. Tables that go by name are checked one entry at a time, so that errors name it."""

import math
import re
from typing import Annotated, Any, Literal, NamedTuple, NoReturn, TypeVar, get_args

import msgspec
from msgspec import Meta

from baselinekit.errors import BaselineError
from baselinekit.wording import suggestion

Value = TypeVar("Value")
Float = Literal["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
Dtype = Literal[Float, "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
Shape = Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(max_length=16)]
Number = Annotated[float, Meta(gt=-1e300, lt=1e300)]
_MAX_ELEMENTS = 1 << 32


class _Annotated(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    notes: Any = None
    description: Any = None
    schema: Any = msgspec.field(default=None, name="$schema")


class Output(msgspec.Struct, frozen=True):
    shape: Shape
    dtype: Dtype


class Input(_Annotated, frozen=True):
    shape: Shape
    dtype: Dtype
    dist: Literal["normal", "uniform", "randint"]
    seed: Annotated[int, Meta(ge=0)]
    scale: Number = 1.0
    offset: Number = 0.0
    min: int = 0
    max: int = 0


class Metric(msgspec.Struct, frozen=True):
    type: str
    value: str | int | float


class Bench(msgspec.Struct, frozen=True):
    metrics: list[Metric] = []


class Case(_Annotated, frozen=True):
    name: str
    inputs: dict[str, Any]
    outputs: dict[str, Any] = {}
    preset: str | list[str] = []
    provenance: dict[str, Any] = {}
    vars: dict[str, Any] = {}
    attrs: dict[str, Any] = {}
    bench: Bench = Bench()


class File(_Annotated, frozen=True):
    op: str
    cases: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    tunable_space: dict[str, Any] = msgspec.field(default_factory=dict, name="tunableSpace")
    provenance: Any = None


class Place(NamedTuple):
    """Where in a case file a value stands."""

    where: str
    field: str = ""

    def at(self, field: str) -> "Place":
        return Place(self.where, f"{self.field}.{field}".strip("."))

    def fail(self, problem: str) -> NoReturn:
        where = f"{self.where}, field {self.field}" if self.field else self.where
        raise BaselineError(f"{where}: {problem}") from None

    def read(self, value: object, kind: type[Value]) -> Value:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$")
            self._explain(problem, path.strip(".`"), value, kind)

    def _explain(self, problem: str, field: str, value: Any, kind: Any) -> NoReturn:
        types = (
            {each.encode_name: each.type for each in msgspec.structs.fields(kind)}
            if isinstance(kind, type)
            else {}
        )
        if unknown := re.fullmatch(r"(?s)Object contains unknown field `(.*)`", problem):
            self.at(unknown[1]).fail(f"unknown field. {suggestion(unknown[1], types)}")
        if problem.startswith("Invalid enum value"):
            self.at(field).fail(
                f"{value[field]!r} is not known. {suggestion(value[field], get_args(types[field]))}"
            )
        self.at(field).fail(f"{problem[0].lower()}{problem[1:]}.")


def read_output(value: object, place: Place) -> Output:
    output = place.read(value, Output)
    _check_size(output.shape, place)
    return output


def read_input(value: Any, place: Place) -> Input:
    given = place.read(value, Input)
    _check_size(given.shape, place)
    is_integer = given.dist == "randint"
    for field in ("scale", "offset") if is_integer else ("min", "max"):
        if field in value:
            place.at(field).fail(f"a {given.dist} input has no such field. Drop it.")
    if is_integer:
        least, most = _range_of(given.dtype)
        if not least <= given.min <= most:
            place.at("min").fail(f"expected a whole number from {least} to {most}, found {given.min}.")
        if "max" not in value or not given.min <= given.max <= most:
            place.at("max").fail(
                f"expected a whole number from {given.min} to {most}, found {value.get('max', 'nothing')}."
            )
    elif given.dtype not in get_args(Float):
        place.at("dtype").fail(f"a {given.dist} input needs a float dtype, not {given.dtype}.")
    return given


def _check_size(shape: tuple[int, ...], place: Place) -> None:
    if math.prod(size or 1 for size in shape) > _MAX_ELEMENTS:
        place.at("shape").fail(f"expected at most 2^32 elements, found {list(shape)}.")


def _range_of(dtype: str) -> tuple[int, int]:
    """The whole numbers that can be drawn for it: within an int64, and for a float within float64's."""
    if dtype == "bool":
        return 0, 1
    bits = min(int(dtype.partition("int")[2] or 54), 63)
    return (0, 2**bits - 1) if dtype.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
