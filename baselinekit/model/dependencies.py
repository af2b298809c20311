"""What a process depended on."""

from enum import Enum
from typing import NamedTuple


class Kind(str, Enum):
    FILE = "file"
    """A file of the repository that was read."""
    FOLDER = "folder"
    """A folder that was listed."""
    PROBE = "probe"
    """A path whose existence was tested."""
    GLOB = "glob"
    """All the files that match."""
    CASE = "cases"
    """A case file, of which only the fixture's own case counts."""
    VARIABLE = "variable"
    """An environment variable, or `*` for all."""
    OUTSIDE = "outside"
    """A file or folder outside the repository, by its absolute path."""
    OUTSIDE_PROBE = "outside probe"
    """Likewise, of which only the existence was tested."""
    HIDING_MODULES = "hiding modules"
    """Which of the files exist that could take the import of this one over."""

    def __str__(self) -> str:
        return self.value


IN_FOOTPRINTS = (Kind.FILE, Kind.FOLDER, Kind.PROBE, Kind.GLOB)
"""The other kinds matter only to the memo."""


class Dependency(NamedTuple):
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def is_python_source(self) -> bool:
        return self.kind is Kind.FILE and self.name.endswith(".py")
