"""Watching test code that lies in the project's package, as a base class of tests or a plugin does.

It is known to be test code only once pytest has collected, when it has long been imported. So its functions get
the code that they would have had.
"""

import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType

from baselinekit.worker.suites.kept import hooks
from baselinekit.worker.suites.kept.sites import HOOKS


def watch(module: ModuleType, watched: CodeType) -> None:
    by_place = {(code.co_name, code.co_firstlineno): code for code in _outermost_functions(watched)}
    vars(module)[HOOKS] = hooks
    for function in _functions_among(vars(module).values(), module.__name__):
        old = function.__code__
        new = by_place.get((old.co_name, old.co_firstlineno))
        if new and old.co_filename == watched.co_filename and new.co_freevars == old.co_freevars:
            function.__code__ = new


def _outermost_functions(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from [inner] if inner.co_flags & inspect.CO_OPTIMIZED else _outermost_functions(inner)


def _functions_among(values: Iterable[object], module: str) -> Iterator[FunctionType]:
    for value in list(values):
        if isinstance(value, type) and value.__module__ == module:
            inner = (each for each in vars(value).values() if not isinstance(each, type))
            yield from _functions_among(inner, module)
            continue
        if isinstance(value, FunctionType):
            yield value
        # Decorators, `staticmethod` and pytest's fixtures all say what they wrap.
        if inspect.getattr_static(value, "__wrapped__", None) is not None and not isinstance(value, type):
            yield from _functions_among([value.__wrapped__], module)  # type: ignore[attr-defined]
