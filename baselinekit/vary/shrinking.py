"""Making a witness as small as it can be while it shows the same difference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from baselinekit.model.programs import Name, Program
from baselinekit.vary import edits, scripts
from baselinekit.vary.differences import Difference
from baselinekit.vary.edits import Edit
from baselinekit.vary.search import Finding, Tried, Try, size_of
from baselinekit.vary.variations import Variation

MOST_ROUNDS = 10
_MOST_CANDIDATES = 24


def shrunk(findings: Sequence[Finding], try_them: Try, has_time: Callable[[], bool]) -> list[Finding]:
    """All at once, since a round takes about as long for a few variations as for one."""
    best = list(findings)
    open_ones = {number for number, finding in enumerate(findings) if not finding.difference.is_a_hang}
    for round_number in range(MOST_ROUNDS):
        if not open_ones or (round_number > 1 and not has_time()):
            break
        owners = {
            candidate: number for number in sorted(open_ones) for candidate in _candidates(best[number])
        }

        def is_the_same(tried: Tried, difference: Difference, owners: dict[Variation, int] = owners) -> bool:
            wanted = findings[owners[tried.variation]].difference
            return (difference.kind, difference.mark) == (wanted.kind, wanted.mark)

        open_ones = set()
        for tried in try_them(list(owners), is_the_same):
            number = owners[tried.variation]
            if tried.differences and _cost(tried.variation) < _cost(best[number].variation):
                best[number] = Finding(tried.variation, tried.differences[0])
                open_ones.add(number)
    return best


def _cost(variation: Variation) -> tuple[int, float]:
    """The edits that a report names count first, since they say what it takes."""
    program = variation.program
    digits = sum(array.values.size for array in program.arrays.values() if not _is_round(array.values))
    return sum(bool(edit.words) for edit in variation.edits), 10 * (size_of(program) + digits) + len(
        scripts.runnable(program).source
    )


def _is_round(values: Any) -> bool:
    return values.dtype.kind != "f" or bool(np.array_equal(values, _rounded(values), equal_nan=True))


def _rounded(values: Any) -> Any:
    """To two digits of the largest."""
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    return (
        np.round(values.astype(float), 1 - int(np.floor(np.log10(largest)))).astype(values.dtype)
        if largest
        else values
    )


def _candidates(finding: Finding) -> list[Variation]:
    """Values that differ on an ordinary input must not end as a degenerate one, where they may for another cause."""
    variation, is_of_values = finding.variation, finding.difference.drift is not None
    named = [edit for edit in variation.edits if edit.words and not (is_of_values and edit is edits.NOISE)]
    fewer = [
        replace(variation, edits=tuple(edit for edit in variation.edits if edit is not dropped))
        for dropped in named
    ]
    steps = _steps(variation.program, least=3 if is_of_values else 1)
    smaller = [variation.with_edits(_unnamed(step)) for step in steps]
    return [each for each in (*fewer, *smaller) if _cost(each) < _cost(variation)][:_MOST_CANDIDATES]


def _unnamed(step: Callable[[Program], Program]) -> Edit:
    return Edit("", lambda program, _: step(program))


def _steps(program: Program, least: int) -> Iterator[Callable[[Program], Program]]:
    """`least` bounds the sizes of the last two axes."""
    sizes = sorted(edits.sizes_in(program), reverse=True)
    for limit in (max(2, least), 4):
        yield partial(_with_sizes_up_to, limit, [size for size in sizes if size > 3])
    yield _with_fewer_digits
    yield from (partial(_up_to, count) for count in range(1, len(program.statements)))
    for size in sizes[:3]:
        for new in dict.fromkeys(max(new, least) for new in (1, 2, size // 2)):
            yield partial(edits.with_size, old=size, new=new)
    shape = max((array.values.shape for array in program.arrays.values()), key=len, default=())
    yield from (
        partial(edits.with_axis, axis=axis - len(shape), old=size, new=1 if axis < len(shape) - 2 else least)
        for axis, size in enumerate(shape)
    )
    for position, statement in enumerate(program.statements):
        yield partial(_without_statement, position)
        yield from (partial(_without_argument, position, name) for name in statement.kwargs)


def _with_sizes_up_to(limit: int, sizes: Sequence[int], program: Program) -> Program:
    for size in reversed(sizes):
        program = edits.with_size(program, size, min(size, limit))
    return program


def _with_fewer_digits(program: Program) -> Program:
    arrays = {
        name: replace(array, values=_rounded(array.values)) if array.is_float else array
        for name, array in program.arrays.items()
    }
    return replace(program, arrays=arrays)


def _up_to(count: int, program: Program) -> Program:
    return replace(program, statements=program.statements[:count])


def _without_statement(position: int, program: Program) -> Program:
    target = program.statements[position].target if position < len(program.statements) else None
    later = program.statements[position + 1 :]
    names = {value.name for statement in later for value in statement.values() if isinstance(value, Name)}
    if target and not target.suffix and target.name in names:
        return program
    return replace(program, statements=(*program.statements[:position], *later))


def _without_argument(position: int, name: str, program: Program) -> Program:
    statements = [
        replace(statement, kwargs={key: value for key, value in statement.kwargs.items() if key != name})
        if number == position
        else statement
        for number, statement in enumerate(program.statements)
    ]
    return replace(program, statements=tuple(statements))
