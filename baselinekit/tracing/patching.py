"""Running our code when a function is called or a module is imported."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def call_before(owner: Any, name: str, observer: Callable[..., object]) -> None:
    """Have `observer` see the arguments of each call to `owner.name`."""
    original = getattr(owner, name)

    @wraps(original, updated=())
    def observed(*args: Any, **kwargs: Any) -> Any:
        observer(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, observed)


is_own_fork = False
"""For handlers of forks, to which ours are no sign of a worker."""


@contextmanager
def own_fork() -> Iterator[None]:
    global is_own_fork
    is_own_fork = True
    try:
        yield
    finally:
        is_own_fork = False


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
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.callbacks:
            return None
        spec = ask_later_finders(self, name, path, target)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call_back(module: ModuleType) -> None:
                execute(module)
                for callback in self.callbacks[name]:
                    callback(module)

            spec.loader.exec_module = execute_and_call_back  # type: ignore[method-assign]
        return spec


_finder = _CallbackFinder()


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call back as soon as the module is there, which may be now."""
    if name in sys.modules:
        callback(sys.modules[name])
        return
    _finder.callbacks.setdefault(name, []).append(callback)
    sys.meta_path[:] = [_finder, *(other for other in sys.meta_path if other is not _finder)]
