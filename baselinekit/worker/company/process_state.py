"""What a key may leave behind outside the project's own modules."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Collection
from types import ModuleType

from baselinekit import environment
from baselinekit.tracing.places import Places
from baselinekit.worker import surroundings
from baselinekit.worker.namespaces import (
    ABSENT,
    SCALARS,
    Namespaces,
    file_of,
    is_noted_by_python,
    variables_of,
)
from baselinekit.worker.process import has_children
from baselinekit.worker.sources import package_of

_SET_FOR_EACH_JOB = {*environment.fresh_caches(""), "PYTEST_DEBUG_TEMPROOT"}


class ProcessState:
    def __init__(self, places: Places, named_packages: Collection[str]) -> None:
        self._places = places
        self._modules = set(sys.modules)
        self._import_path = list(sys.path)
        self._settings = _settings()
        self._is_busy = _is_busy()
        self._often_patched = Namespaces(surroundings.often_patched(), _is_no_import)
        modules = surroundings.of_installed(
            [name for name in sys.modules if package_of(name) in named_packages], places
        )
        values = gc.get_referents(*modules)
        self.of_packages = set(map(id, values))
        """All that the modules of installed packages hold."""
        tables = {id(each): each for each in values if type(each) is dict}
        self._packages = Namespaces([*modules, *tables.values()], _is_a_setting)

    def put_back(self) -> bool:
        """Undo what pytest does to imports as it sets a test up. Returns False if anything else has changed."""
        sys.path[:] = self._import_path
        if self._is_busy or _is_busy():
            return False
        for name in sys.modules.keys() - self._modules:
            file = file_of(sys.modules[name])
            if not file or self._places.is_system(file):
                self._modules.add(name)
            elif "." in name or not _is_empty(sys.modules[name]):
                return False
            else:  # Such as the package that holds the tests.
                del sys.modules[name]
        if _settings() != self._settings:
            return False
        return not (self._often_patched.have_changed() or self._packages.have_changed())


def _settings() -> object:
    variables = {name: value for name, value in os.environ.items() if name not in _SET_FOR_EACH_JOB}
    return variables, surroundings.settings()


def _is_empty(module: ModuleType) -> bool:
    return all(name.startswith("__") for name in variables_of(module))


def _is_busy() -> bool:
    # Python has a dummy for each thread of native code's that it has met, such as those of autograd on a GPU.
    threads = [each for each in threading.enumerate() if not each.name.startswith("Dummy-")]
    return len(threads) > 1 or has_children() or bool(signal.getitimer(signal.ITIMER_REAL)[0])


def _is_no_import(name: object, old: object, new: object) -> bool:
    return not (is_noted_by_python(name, old) or (old is ABSENT and isinstance(new, ModuleType)))


def _is_a_setting(name: object, old: object, new: object) -> bool:
    """A package that fills a cache, or imports something late, only adds names or replaces None."""
    return type(old) in SCALARS or callable(old) or (old is None and type(new) in SCALARS)
