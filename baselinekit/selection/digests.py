"""The present state of the things that a measurement depended on, in this checkout."""

import os
import stat
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from baselinekit import globs
from baselinekit.checkout import Checkout
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, sha256, sha256_of_file, write_atomically
from baselinekit.model.dependencies import PYTEST_CONFIGS, Dependency, Kind, looked_for_by_pytest
from baselinekit.selection import hiding_modules, settings

LARGE_FILE_BYTES = 4 << 20
"""From this size, a file's hash is kept for as long as its times stay the same."""
_SET_BY_ACTIVATION = ("PATH", "VIRTUAL_ENV", "VIRTUAL_ENV_PROMPT", "PS1")
_NO_PATHS = (Kind.VARIABLE, Kind.NAMES_OF_VARIABLES, Kind.HIDING_MODULES, Kind.IMPORT_FOLDER)


class Digests:
    """Each thing is looked at once, so make a new one whenever files may have changed."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._root = checkout.root
        self.on_disk = cache(self._on_disk)
        self._expand = cache(lambda pattern: globs.expand(checkout.root, pattern))
        self._paths_of = cache(self._find_paths)
        self._installed = hiding_modules.InstalledModules(checkout)
        self._exists = cache(lambda path: os.path.exists(f"{checkout.root}/{path}"))

    def of(self, dependency: Dependency, *, fixture: str, variables: Mapping[str, str]) -> str:
        kind, name = dependency
        if kind is Kind.VARIABLE:
            return _of_variables(name, variables)
        if kind is Kind.NAMES_OF_VARIABLES:
            return sha256(repr(sorted(variables.keys() - _SET_BY_ACTIVATION)))
        if kind is Kind.CASE:
            from baselinekit import casefiles

            return casefiles.digest(read_if_present(self._root / name, casefiles.MAX_BYTES + 1), fixture)
        return self.on_disk(dependency)

    def has_any_changed(self, dependencies: frozenset[Dependency], moment_ns: int) -> bool:
        """Since that moment. Unlike the digests, this looks at the disk each time."""
        for path in self._paths_of(dependencies):
            try:
                if os.stat(path).st_ctime_ns >= moment_ns:
                    return True
            except OSError:
                continue
        return False

    def _find_paths(self, dependencies: frozenset[Dependency]) -> set[str]:
        paths: list[str] = []
        for kind, name in dependencies:
            if kind is Kind.PYTEST:
                paths += looked_for_by_pytest(name)
            elif kind is Kind.GLOB:
                paths += self._expand(name)
            elif kind is Kind.OUTSIDE_PROBE and os.path.isdir(name):
                continue  # Such as /tmp, which others write to.
            elif kind not in _NO_PATHS:
                paths.append(name)
        return {os.path.join(self._root, path) for path in paths}

    def _on_disk(self, dependency: Dependency) -> str:
        kind, name = dependency
        path = self._root / name
        try:
            if kind in (Kind.PROBE, Kind.OUTSIDE_PROBE):
                return _type_of(path)
            if kind is Kind.PYTEST:
                return sha256(repr(list(map(self._as_pytest_sees_it, looked_for_by_pytest(name)))))
            if kind is Kind.HIDING_MODULES:
                candidates = hiding_modules.that_could_hide(name, self._checkout.import_roots)
                return " ".join(sorted(filter(self._exists, candidates)))
            if kind is Kind.IMPORT_FOLDER:
                folders = [name] if name else self._checkout.import_roots
                return repr([self._installed.hiding_files_in(folder) for folder in folders])
            if kind is Kind.SIZE_AND_MODE:
                return f"{path.stat().st_size} {_mode_of(path)}"
            if kind is Kind.FOLDER:
                return sha256(repr(sorted(set(os.listdir(path)) - {"__pycache__", ".git"})))
            if kind is Kind.GLOB:
                return sha256(
                    repr([(file, self.on_disk(Dependency(Kind.FILE, file))) for file in self._expand(name)])
                )
            if kind in (Kind.OUTSIDE, Kind.SYSTEM_FILE):
                return _identity_and_times(path)
            if dependency.is_python_source:  # The memo keeps the source under this digest.
                return self._of_file(name)
            return f"{self._of_file(name)} {_mode_of(path)}"
        except OSError as error:
            return f"unreadable {error.errno}"

    def _as_pytest_sees_it(self, name: str) -> tuple[str, object]:
        path = self._root / name
        is_config = path.name in PYTEST_CONFIGS and path.is_file()
        return _type_of(path), is_config and settings.of_pytest(name, path.read_bytes())

    def _of_file(self, name: str) -> str:
        path = self._root / name
        # A copy's link to the same name in the working tree is ours, not the project's.
        if path.is_symlink() and Path(os.readlink(path)) != self._checkout.worktree / name:
            return f"link {os.readlink(path)} {self._hash(path) if path.is_file() else ''}"
        return self._hash(path)

    def _hash(self, path: Path) -> str:
        stats = path.stat()
        # A file that was written a moment ago can change again without its times showing it.
        if stats.st_size < LARGE_FILE_BYTES or time.time_ns() - stats.st_ctime_ns < 2e9:
            return sha256_of_file(path)
        kept = self._checkout.caches.memo / sha256(_identity_and_times(path))
        digest = (read_if_present(kept) or b"").decode(errors="replace")
        if len(digest) != 64:
            digest = sha256_of_file(path)
            with suppress(BaselineError):
                write_atomically(kept, digest.encode(), durable=False)
        return digest


def with_hiding_modules(dependencies: Collection[Dependency]) -> list[Dependency]:
    """Each imported file also depends on there being no other that would take its import over."""
    return sorted(
        {
            *dependencies,
            Dependency(Kind.IMPORT_FOLDER, ""),
            *(Dependency(Kind.HIDING_MODULES, each.name) for each in dependencies if each.is_python_source),
        }
    )


def _of_variables(name: str, variables: Mapping[str, str]) -> str:
    names = [name]
    if name.endswith("*"):
        names = [each for each in variables.keys() - _SET_BY_ACTIVATION if each.startswith(name[:-1])]
    return sha256(repr([(each, variables.get(each)) for each in sorted(names)]))


def _mode_of(path: Path) -> str:
    """All that git keeps of it."""
    return "executable" if path.exists() and path.stat().st_mode & stat.S_IXUSR else "plain"


def _type_of(path: Path) -> str:
    if path.is_dir():
        return "folder"
    return "file" if path.exists() else "absent"


def _identity_and_times(path: Path) -> str:
    stats = path.stat()
    return f"{stats.st_dev} {stats.st_ino} {stats.st_size} {stats.st_mtime_ns} {stats.st_ctime_ns}"
