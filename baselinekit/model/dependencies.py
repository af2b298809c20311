"""What a process depended on."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Kind(str, Enum):
    FILE = "file"
    """A file of the repository that was read."""
    FOLDER = "folder"
    """A folder that was listed."""
    PROBE = "probe"
    """A path whose existence was tested. In a footprint it stands for the last two kinds too."""
    GLOB = "glob"
    """All the files that match."""
    PYTEST = "pytest"
    """A folder in which pytest looked for its files. Of a config file, only pytest's settings count."""
    CASE = "cases"
    """A case file, of which only the fixture's own case counts."""
    VARIABLE = "variable"
    """An environment variable. `NAME*` stands for all whose names begin so."""
    NAMES_OF_VARIABLES = "names of variables"
    """Which ones are set, whatever their values."""
    OUTSIDE = "outside"
    """A file or folder outside the repository, by its absolute path."""
    OUTSIDE_PROBE = "outside probe"
    """Likewise, of which only the existence was tested."""
    SYSTEM_FILE = "system file"
    """One in a folder such as /usr or /etc that a library read."""
    HIDING_MODULES = "hiding modules"
    """Which of the files exist that could take the import of this one over."""
    IMPORT_FOLDER = "import folder"
    """Which modules in this folder have the name of an installed one. An empty name is for the import roots."""
    # A footprint has each of these two as a probe.
    SIZE_AND_MODE = "size and mode"
    """Those of a file, which need not have been read."""
    TEXT = "text"
    """A Python file whose comments and line numbers count too."""

    def __str__(self) -> str:
        return self.value


ALL_VARIABLES = "*"

IN_FOOTPRINTS = (Kind.FILE, Kind.FOLDER, Kind.PROBE, Kind.GLOB, Kind.PYTEST)
"""The other kinds matter only to the memo."""

PYTEST_MODULES = ("conftest.py", "__init__.py")
PYTEST_CONFIGS = (
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)


def is_native_library(path: str) -> bool:
    return path.endswith((".so", ".dylib")) or ".so." in path


def looked_for_by_pytest(folder: str, names: Iterable[str] = PYTEST_MODULES + PYTEST_CONFIGS) -> list[str]:
    return [name if folder == "." else f"{folder}/{name}" for name in names]


class Dependency(NamedTuple):
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def is_python_source(self) -> bool:
        return self.kind is Kind.FILE and self.name.endswith(".py")
