"""Looking at modules and classes without running their code, and noticing quickly that one of thousands has changed."""

import gc
import operator
import sys
from collections.abc import Callable, Sequence
from itertools import takewhile
from types import FunctionType, ModuleType
from typing import Any

ABSENT = object()
SCALARS = (bool, int, float, str)

Namespace = dict[Any, Any]
Matters = Callable[[object, object, object], bool]
"""Given a name, its old value and its new one. Either may be `ABSENT`."""


class Namespaces:
    def __init__(self, dicts: Sequence[Namespace], matters: Matters) -> None:
        self._dicts, self._matters = dicts, matters
        self._copies = [each.copy() for each in dicts]
        self._values = gc.get_referents(*dicts)

    def have_changed(self) -> bool:
        values = gc.get_referents(*self._dicts)
        if are_the_same(values, self._values):
            return False
        for at, (now, then) in enumerate(zip(self._dicts, self._copies, strict=True)):
            if are_the_same(gc.get_referents(now), gc.get_referents(then)):
                continue
            for name in now.keys() | then.keys():
                old, new = then.get(name, ABSENT), now.get(name, ABSENT)
                if not _is_as_good(old, new) and self._matters(name, old, new):
                    return True
            self._copies[at] = now.copy()
        self._values = values
        return False


def modules_after(name: str) -> list[str]:
    # From the end, since going through all of sys.modules would copy each page of the parent's that holds a name.
    newest_first = takewhile(lambda other: other != name, reversed(sys.modules))
    return list(newest_first)[::-1]


def variables_of(module: object) -> dict[str, Any]:
    """Without `getattr` or `vars`, which make a lazy module import more."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def file_of(module: object) -> str:
    file = variables_of(module).get("__file__")
    return file if isinstance(file, str) else ""


def are_the_same(these: Sequence[object], those: Sequence[object]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def namespace_of(kind: type) -> Namespace:
    """The dict itself, of which `vars` gives only a view."""
    namespace: Namespace = gc.get_referents(vars(kind))[0]
    return namespace


def is_noted_by_python(name: object, old: object) -> bool:
    """Such as `__warningregistry__` in a module, and `__slotnames__` in a class whose instance was copied."""
    if name == "tearDown_exceptions":  # unittest sets it anew whenever it has torn a class down.
        return True
    return old is ABSENT and name in ("__warningregistry__", "__slotnames__", "__annotations__")


def _is_as_good(old: object, new: object) -> bool:
    if type(old) is type(new) and type(old) in SCALARS:
        return repr(old) == repr(new)
    # torch wraps functions on first use, such as an optimiser's `step` for its profiler.
    if type(new) is FunctionType and str(new.__globals__.get("__name__")).startswith("torch."):
        wrapped = vars(new).get("__wrapped__")
        return old is new or (wrapped is not None and (old is wrapped or old is ABSENT))
    return old is new
