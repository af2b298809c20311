"""What a run read that no other clone has: variables, files that git does not track, and servers."""

import mmap
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from baselinekit import environment
from baselinekit.model.dependencies import Dependency, Kind, is_native_library
from baselinekit.model.measurements import FilesRead

_SET_BY_THE_SYSTEM = ("PATH", "HOME", "SHELL", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE", "VIRTUAL_ENV")
"""Nearly every run reads some of these."""
_SWITCHES = ("", "0", "1", "true", "false")
_WORD = re.compile(r"[^\W_]{4,}")
_OF_PYTEST = re.compile(r"True|False|None|default")
"""The words that an id has without their being written anywhere."""


class PrivateSources:
    def __init__(
        self,
        files_read: FilesRead,
        variables: Mapping[str, str],
        root: Path,
        is_tracked: Callable[[str], bool],
    ) -> None:
        self._files_read = files_read
        self._variables = variables
        self._root = root
        self.is_tracked = is_tracked
        self._is_private = cache(self._find_out_if_private)  # Thousands of ids have the same few words.

    @property
    def exist(self) -> bool:
        return bool(self._files_read.has_connected or self._private_variables or self._private_files)

    @cached_property
    def private_probes(self) -> set[Dependency]:
        probes = (each for each in self._files_read.dependencies if each.kind is Kind.PROBE)
        return {each for each in probes if not self.is_tracked(each.name) and self.may_have_given(each.name)}

    def may_have_given(self, name: str) -> bool:
        """For a parameter's id or a path. These have to be committed as they are, or not at all."""
        return any(map(self._is_private, _WORD.findall(name)))

    def _find_out_if_private(self, word: str) -> bool:
        is_there = any(word in value for value in self._private_values) or _is_in(self._private_files, word)
        return is_there and not self._is_public(word)

    def _is_public(self, word: str) -> bool:
        """pytest numbers the ids that it makes from an argument's name."""
        stem = word.rstrip("0123456789") if re.fullmatch(r"\D+\d{1,3}", word) else word
        return bool(_OF_PYTEST.fullmatch(word)) or _is_in(self._tracked_files, stem)

    @cached_property
    def _dependencies(self) -> frozenset[Dependency]:
        return self._files_read.dependencies | self._files_read.of_company

    @cached_property
    def _private_variables(self) -> dict[str, str]:
        read = {name for kind, name in self._dependencies if kind is Kind.VARIABLE}
        prefixes = tuple(name[:-1] for name in read if name.endswith("*"))
        return {
            name: value
            for name, value in self._variables.items()
            if (name in read or name.startswith(prefixes)) and _may_be_private(name, value)
        }

    @cached_property
    def _private_values(self) -> list[str]:
        """A package that was preloaded may have read a secret unseen."""
        secrets = (value for name, value in self._variables.items() if environment.names_a_secret(name))
        return [*self._private_variables.values(), *secrets]

    @cached_property
    def _private_files(self) -> list[Path]:
        """A listed folder is one too, for the names in it."""
        return [
            self._root / name
            for kind, name in self._dependencies
            if (kind is Kind.OUTSIDE or (kind in (Kind.FILE, Kind.FOLDER) and not self.is_tracked(name)))
            and not is_native_library(name)
        ]

    @cached_property
    def _tracked_files(self) -> list[Path]:
        names = (name for kind, name in self._dependencies if kind in (Kind.FILE, Kind.FOLDER))
        return [self._root / name for name in names if self.is_tracked(name)]


def _may_be_private(variable: str, value: str) -> bool:
    is_a_setting = variable in _SET_BY_THE_SYSTEM or environment.may_be_read_natively(variable)
    return value.lower() not in _SWITCHES and (environment.names_a_secret(variable) or not is_a_setting)


def _is_in(paths: Iterable[Path], word: str) -> bool:
    """In the name or the contents of one of these files, or among the names in one of these folders."""
    return any(word in path.name or _holds(path, word) for path in paths)


def _holds(path: Path, word: str) -> bool:
    with suppress(OSError, ValueError):  # An empty file cannot be mapped.
        if path.is_dir():
            return any(word in name for name in os.listdir(path))
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return any(contents.find(word.encode(encoding)) >= 0 for encoding in ("utf-8", "utf-16-le"))
    return False
