"""Running our code when a function is called or a module is imported, until that is undone."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_INHERITED = object()


class Patches(ExitStack):
    """Changes to other people's modules and classes. Closing it undoes them, the latest first."""

    def replace(self, owner: Any, name: str, value: object) -> None:
        original = vars(owner).get(name, _INHERITED)
        setattr(owner, name, value)
        if original is _INHERITED:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, original)

    def call_before(self, owner: Any, name: str, observer: Callable[..., object]) -> None:
        """Have `observer` see the arguments of each call to `owner.name`."""
        original = getattr(owner, name)

        @wraps(original, updated=())
        def observed(*args: Any, **kwargs: Any) -> Any:
            observer(*args, **kwargs)
            return original(*args, **kwargs)

        self.replace(owner, name, observed)

    def add_finder(self, finder: Any) -> None:
        """Have each import ask `finder` first."""
        sys.meta_path.insert(0, finder)
        self.callback(_remove_finder, finder)

    def when_imported(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        """Call back as soon as the module is there, which may be now."""
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self.add_finder(_CallbackFinder(name, callback))


def _remove_finder(finder: object) -> None:
    sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]


def ask_later_finders(
    finder: object, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """What an import would find without `finder`."""
    finders: list[Any] = list(sys.meta_path)
    for other in finders[finders.index(finder) + 1 :]:
        if hasattr(other, "find_spec") and (spec := other.find_spec(name, path, target)):
            return spec  # type: ignore[no-any-return]
    return None


class _CallbackFinder:
    def __init__(self, module: str, callback: Callable[[ModuleType], None]) -> None:
        self._module = module
        self._callback = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._module:
            return None
        spec = ask_later_finders(self, name, path, target)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call_back(module: ModuleType) -> None:
                execute(module)
                self._callback(module)

            spec.loader.exec_module = execute_and_call_back  # type: ignore[method-assign]
        return spec
