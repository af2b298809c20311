"""The ways to vary one program: its sizes, its values, its options and its use."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from baselinekit.model.programs import Array, Code, Name, Parameter, Program, Statement
from baselinekit.vary.change import Change

MOST_ELEMENTS = 1 << 18
_MOST_SIZES = 4
_LARGEST_SMALL_SIZE = 32
_MOST_CHOICES = 6
_IS_NO_OPTION = re.compile(
    r"path|file|dir|folder|url|name$|device|seed|verbose|workers|download|pretrained|compile"
)
_IS_A_COUNT = re.compile(r"^n(um)?_|channels|features|size|heads|layers|width|depth|_dim$")
"""Nobody asks for none of these, or for fewer."""

Draws = np.random.Generator


class Edit(NamedTuple):
    words: str
    apply: Callable[[Program, Draws], Program]
    sets_values: bool = False


def _with_arrays(
    program: Program, change: Callable[[Array], Any], which: Callable[[str, Array], bool]
) -> Program:
    arrays = dict(program.arrays)
    for name, array in program.arrays.items():
        if which(name, array):
            with np.errstate(all="ignore"):
                arrays[name] = replace(array, values=np.asarray(change(array)).astype(array.values.dtype))
    return replace(program, arrays=arrays)


# Sizes


def _resized(values: Any, sizes: Sequence[int]) -> Any:
    """Its elements repeat, so labels and probabilities stay what they are."""
    if np.prod(sizes, dtype=float) > MOST_ELEMENTS or not values.size:
        return values
    for axis, size in enumerate(sizes):
        values = values.take(np.arange(size), axis, mode="wrap")
    return values


def with_size(program: Program, old: int, new: int, *, in_options: bool = True) -> Program:
    """In every argument that has it, which keeps most calls valid."""

    def resized(array: Array) -> Any:
        values = _resized(array.values, [new if size == old else size for size in array.values.shape])
        holds_labels = in_options and values.dtype.kind in "iu" and 0 < new <= values.max(initial=0) < old
        return values % new if holds_labels else values

    program = _with_arrays(program, resized, lambda *_: True)
    if not in_options:
        return program
    in_place_of_old = partial(_swapped, old, new)
    return replace(
        program, statements=tuple(statement.mapped(in_place_of_old) for statement in program.statements)
    )


def scaled_down(program: Program) -> Program:
    """Its large sizes keep their order, and stay multiples of 8, which most numbers of heads divide."""
    numbers = (
        value for statement in program.statements for value in statement.values() if type(value) is int
    )
    large = sorted(size for size in {*sizes_in(program), *numbers} if size > _LARGEST_SMALL_SIZE)
    for position, size in enumerate(large, 1):
        program = with_size(program, size, min(8 * position, _LARGEST_SMALL_SIZE))
    return program


def sorted_like(original: Program, program: Program) -> Program:
    """Whole numbers that a test passes in order, such as the graph of each node, usually have to be."""

    def was_sorted(name: str, _: Array) -> bool:
        values = original.arrays[name].values if name in original.arrays else np.zeros(0)
        is_list = values.dtype.kind in "iu" and values.ndim == 1 and values.size > 3
        return is_list and bool((values[1:] >= values[:-1]).all())

    return _with_arrays(
        program, lambda array: np.sort(array.values, axis=None).reshape(array.values.shape), was_sorted
    )


def _swapped(old: int, new: int, value: object) -> object:
    return new if type(value) is int and value == old else value


def with_axis(program: Program, axis: int, old: int, new: int, only: str = "") -> Program:
    def has_it(name: str, array: Array) -> bool:
        shape = array.values.shape
        return only in ("", name) and -len(shape) <= axis < len(shape) and shape[axis] == old

    def resized(array: Array) -> Any:
        sizes = list(array.values.shape)
        sizes[axis] = new
        return _resized(array.values, sizes)

    return _with_arrays(program, resized, has_it)


def sizes_in(program: Program) -> list[int]:
    return list(dict.fromkeys(size for array in program.arrays.values() for size in array.values.shape))


def _of_sizes(program: Program, change: Change) -> Iterator[Edit]:
    def edit(words: str, function: Callable[..., Program], *args: Any, **kwargs: Any) -> Edit:
        return Edit(words, lambda program, _: function(program, *args, **kwargs))

    shapes = {name: array.values.shape for name, array in program.arrays.items()}
    first = max(shapes.values(), key=len, default=())
    for axis in (0, -1, -2, 1)[: len(first)]:
        for new in dict.fromkeys(
            [1, (first[axis] + 1) | 1, 0, 2, *(constant + 1 for constant in change.constants)]
        ):
            yield edit(f"a size of {new} on axis {axis}", with_axis, axis, first[axis], new)
    for old in sizes_in(program)[:_MOST_SIZES]:
        for new in dict.fromkeys(
            [1, (old + 1) | 1, old + 1, 2 * old, *(constant + 1 for constant in change.constants[-2:])]
        ):
            yield edit(f"a size of {new} in place of {old}", with_size, old, new)
    for name, shape in list(shapes.items())[:3] if len(shapes) > 1 else ():
        for axis, new in ((0, 1), (0, shape[0] + 1), (-2, 5), (-1, 1)) if len(shape) > 1 else ():
            yield edit(
                f"a size of {new} on axis {axis} of {name} alone", with_axis, axis, shape[axis], new, name
            )
    reshapings: dict[str, Callable[[Array], Any]] = {
        "one more axis in front": lambda array: np.stack([array.values, np.flip(array.values)]),
        "one more axis at the end": lambda array: np.stack([array.values, np.roll(array.values, 1, 0)], -1),
        "one more axis of 1 in front": lambda array: array.values[None],
        "an axis fewer": lambda array: array.values[0],
    }
    for words, reshaped in reshapings.items() if first else ():
        yield edit(
            words, _with_arrays, reshaped, lambda _, array: array.values.size > 0 and array.values.ndim > 0
        )


# Values


def _span(values: Any) -> tuple[float, float]:
    """That of its finite values, unless they are all alike."""
    finite = values[np.isfinite(values)].astype(float)
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return (low, high) if high > low else (min(low, 0.0), max(high, 0.0) if low else 1.0)


def _noisy(array: Array, draws: Draws) -> Any:
    """Within the range that it has, which may be all that is valid."""
    values = array.values
    if not array.is_float:
        return draws.permutation(values.ravel()).reshape(values.shape)
    low, high = _span(values)
    return 0.7 * values + 0.3 * draws.uniform(low, high, values.shape)


def _tied(array: Array, draws: Draws) -> Any:
    low, high = _span(array.values)
    return draws.choice([low + 0.25 * (high - low), low + 0.75 * (high - low)], array.values.shape)


def _anew(array: Array, draws: Draws) -> Any:
    low, high = _span(array.values)
    return draws.uniform(low, high + (not array.is_float), array.values.shape)


_OF_FLOATS: Mapping[str, Callable[[Array, Draws], Any]] = {
    "ties": _tied,
    "some zeros": lambda array, draws: array.values * (draws.random(array.values.shape) < 0.5),
    "other values": _anew,
    "zeros": lambda array, _: np.zeros_like(array.values),
    "values of both signs": lambda array, draws: draws.standard_normal(array.values.shape),
    "a constant": lambda array, _: np.full_like(array.values, np.mean(_span(array.values))),
    "very small values": lambda array, draws: _noisy(array, draws) * 1e-7,
    "very large values": lambda array, draws: _noisy(array, draws) * 1e5,
    "large values": lambda array, draws: _noisy(array, draws) * 100,
    "an offset": lambda array, draws: _noisy(array, draws) + 1000,
}


def _of_floats(words: str, change: Callable[[Array, Draws], Any], only: str = "") -> Edit:
    def apply(program: Program, draws: Draws) -> Program:
        return _with_arrays(
            program,
            lambda array: change(array, draws),
            lambda name, array: array.is_float and only in ("", name),
        )

    return Edit(f"{words} in {only}" if only else words, apply, sets_values=True)


def _of_whole_numbers(words: str, change: Callable[[Array, Draws], Any]) -> Edit:
    def apply(program: Program, draws: Draws) -> Program:
        return _with_arrays(
            program, lambda array: change(array, draws), lambda _, array: array.values.dtype.kind in "biu"
        )

    return Edit(words, apply)


NOISE = _of_floats("noise", _noisy)


def _with_equal_arguments(program: Program, _: Draws) -> Program:
    firsts: dict[object, Any] = {}
    return _with_arrays(
        program,
        lambda array: firsts.setdefault((array.values.shape, array.dtype), array.values),
        lambda *_: True,
    )


def _in_dtype(dtype: str, program: Program, _: Draws) -> Program:
    """Modules follow, as they do in the test."""
    storage = "float32" if dtype == "bfloat16" else dtype
    with np.errstate(all="ignore"):
        arrays = {
            name: replace(array, values=array.values.astype(storage), dtype=dtype)
            if array.is_float and array.is_tensor
            else array
            for name, array in program.arrays.items()
        }
    program = replace(program, arrays=arrays)
    return _calling_on_modules(".to", (Code(f"torch.{dtype}"),), program) if "float" in dtype else program


def _one_in_dtype(name: str, dtype: str, program: Program, _: Draws) -> Program:
    if name not in program.arrays:
        return program
    with np.errstate(all="ignore"):
        array = replace(program.arrays[name], values=program.arrays[name].values.astype(dtype), dtype=dtype)
    return replace(program, arrays={**program.arrays, name: array})


def _of_values(program: Program) -> Iterator[Edit]:
    floats = [name for name, array in program.arrays.items() if array.is_float]
    if floats:
        yield from (_of_floats(words, change) for words, change in _OF_FLOATS.items())
        yield from (
            Edit(dtype, partial(_in_dtype, dtype), sets_values=True)
            for dtype in ("float64", "bfloat16", "float16", "int64", "uint8")
        )
    if len(program.arrays) > 1:
        yield Edit("equal arguments", _with_equal_arguments, sets_values=True)
        for name in dict.fromkeys([*floats[:3], *floats[-1:]]):
            yield from (
                _of_floats(words, _OF_FLOATS[words], name)
                for words in ("zeros", "some zeros", "ties", "values of both signs")
            )
        for name, array in list(program.arrays.items())[:4]:
            for dtype in ("int64", "bool", "float64") if array.is_float else ("int32",):
                yield Edit(f"{dtype} in {name}", partial(_one_in_dtype, name, dtype), sets_values=True)
    if len(floats) < len(program.arrays):
        yield _of_whole_numbers("other whole numbers", _anew)
        yield _of_whole_numbers(
            "the least whole number throughout",
            lambda array, _: np.full_like(array.values, _span(array.values)[0]),
        )
        yield _of_whole_numbers(
            "the greatest whole number throughout",
            lambda array, _: np.full_like(array.values, _span(array.values)[1]),
        )


# Options


def _choices_for(parameter: Parameter, now: Any, named: Mapping[str, list[object]]) -> list[object]:
    """Paths and other free text are never varied."""
    annotation = parameter.annotation
    choices = list(named.get(parameter.name, ())) if now is None or isinstance(now, str) else []
    for listed in re.findall(r"Literal(\[.*?\])", annotation):
        with suppress(ValueError, SyntaxError):
            choices += ast.literal_eval(listed)
    is_none = now is None
    if isinstance(now, bool) or (is_none and "bool" in annotation):
        choices += [True, False]
    elif isinstance(now, int) or (is_none and re.search(r"\bint\b", annotation)):
        choices += [1, 2] if is_none else [1, now + 1, 2, *[0.5] * ("float" in annotation)]
        choices += [] if _IS_A_COUNT.search(parameter.name) else [0, -1]
    elif isinstance(now, float) or (is_none and "float" in annotation):
        choices += [now / 2, 0.0, 1.0, now * 2] if now else [0.1, 0.5]
    elif isinstance(now, (tuple, list)) and now and all(type(item) is int for item in now):
        choices += [
            type(now)([now[0] + 2, *now[1:]]),
            type(now)([*now[:-1], now[-1] + 1]),
            type(now)([1] * len(now)),
        ]
    if parameter.default is not ... and parameter.default != now and not isinstance(now, Name):
        choices.append(parameter.default)
    others = {repr(choice): choice for choice in choices if repr(choice) != repr(now)}
    return list(others.values())[:_MOST_CHOICES]


def _with_option(callee: Name | Code, name: str, value: object, program: Program, _: Draws) -> Program:
    statements = (
        each.with_argument(name, value) if each.callee == callee else each for each in program.statements
    )
    return replace(program, statements=tuple(statements))


def _with_new_array(
    callee: Name | Code, name: str, like: str, axes: int, program: Program, draws: Draws
) -> Program:
    """Such as weights or a mask, for the first axes of another argument."""
    values = draws.random(program.arrays[like].values.shape[:axes], np.float32)
    array = Array(values > 0.3, "bool") if "mask" in name else Array(values, "float32")
    program = replace(program, arrays={**program.arrays, f"{name}_": array})
    return _with_option(callee, name, Name(f"{name}_"), program, draws)


def _of_options(program: Program, change: Change) -> Iterator[Edit]:
    for statement in {each.callee: each for each in program.statements}.values():
        arguments = statement.arguments
        like = next(
            (
                each.name
                for each in statement.values()
                if isinstance(each, Name) and each.name in program.arrays
            ),
            "",
        )
        for parameter in statement.parameters:
            name, now = parameter.name, arguments.get(parameter.name, parameter.default)
            if _IS_NO_OPTION.search(name):
                continue
            for choice in _choices_for(parameter, now, change.choices_in(statement.source_file)):
                shown = choice.text if isinstance(choice, Code) else repr(choice)
                yield Edit(f"{name}={shown}", partial(_with_option, statement.callee, name, choice))
            if now is None and like and re.search("mask|weight", name):
                for axes in range(1, program.arrays[like].values.ndim + 1):
                    yield Edit(f"{name} given", partial(_with_new_array, statement.callee, name, like, axes))


# Use


def _calling_on_modules(method: str, args: tuple[Any, ...], program: Program) -> Program:
    """Just before each is first given an array."""
    statements, waiting = [], set[str]()
    for statement in program.statements:
        names = {value.name for value in statement.values() if isinstance(value, Name)}
        for name in sorted(waiting & names) if names & program.arrays.keys() else ():
            statements.append(Statement(None, Name(name, method), args))
            waiting.remove(name)
        statements.append(statement)
        if statement.gives == "module" and statement.target and statement.is_call:
            waiting.add(statement.target.name)
    return replace(program, statements=tuple(statements))


def _called_again(between: str, program: Program, _: Draws) -> Program:
    """From its first call that takes an array, on the objects that it has made before that."""
    takes_arrays = [
        any(isinstance(value, Name) and value.name in program.arrays for value in each.values())
        for each in program.statements
    ]
    if not any(takes_arrays):
        return program
    start = takes_arrays.index(True)
    start += bool(program.statements[start].gives) and start + 1 < len(program.statements)
    modules = [each.target for each in program.statements[:start] if each.gives == "module" and each.target]
    switching = [Statement(None, replace(module, suffix=between)) for module in modules if between]
    # Only the second result is kept, so the first cannot hide it.
    firsts = [
        each if each.gives or (each.target and each.target.suffix) else replace(each, target=None)
        for each in program.statements[start:]
        if each.is_call or each.gives
    ]
    return replace(
        program, statements=(*program.statements[:start], *firsts, *switching, *program.statements[start:])
    )


def _with_late_gradient(program: Program, _: Draws) -> Program:
    setting = [each for each in program.statements if each.target and each.target.suffix == ".grad"]
    late = next(each for each in setting if each.target == setting[-1].target)
    return replace(program, statements=tuple(each for each in program.statements if each is not late))


GRADIENTS = Edit(
    "gradients", lambda program, _: replace(program, takes_gradients=not has_an_optimiser(program))
)


def has_an_optimiser(program: Program) -> bool:
    return any(statement.gives == "optimiser" for statement in program.statements)


def _of_use(program: Program) -> Iterator[Edit]:
    yield Edit("a second call", partial(_called_again, ""))
    if has_an_optimiser(program):
        yield Edit("a gradient that comes late", _with_late_gradient)
    if any(statement.gives == "module" for statement in program.statements):
        yield Edit("eval()", lambda program, _: _calling_on_modules(".eval", (), program))
        yield Edit("train()", lambda program, _: _calling_on_modules(".train", (), program))
        yield Edit("a second call after eval()", partial(_called_again, ".eval"))


def families(program: Program, change: Change) -> list[list[Edit]]:
    """The flags that the changed lines name come first among the options."""
    options = sorted(
        _of_options(program, change), key=lambda edit: edit.words.partition("=")[0] not in change.words
    )
    return [
        family
        for family in (
            list(_of_use(program)),
            list(_of_sizes(program, change)),
            list(_of_values(program)),
            options,
        )
        if family
    ]
