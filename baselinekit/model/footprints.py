"""What a fixture declares, and what it reads."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from baselinekit.model.dependencies import Dependency
from baselinekit.model.keys import Key


class Declaration(NamedTuple):
    """What a fixture says of itself."""

    fixture: str
    files: tuple[str, ...] = ()
    """The file that declares it. A footprint that was merged may name more than one."""
    keys: tuple[Key, ...] = ()
    tags: tuple[str, ...] = ()
    runs_in_hook: bool = True
    images: Mapping[str, str] = {}
    """The container images that it requires in place of the config's, by platform."""
    case_files: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()
    """Globs. Once stored, they are among the footprint's dependencies."""
    is_test: bool = False
    """This and the fields below come from its file alone. A stored footprint lacks them."""
    agree: tuple[tuple[str, ...], ...] = ()
    """Groups of variants that compute one function."""
    xfail: Mapping[Key, str] = {}
    has_private_ids: bool = False
    """Whether some of a test's parameters have no key, because their ids hold something private."""
    ranks: Mapping[Key, int] = {}
    """For the keys that have a process group."""

    def lines(self) -> set[str]:
        """As a footprint's file has it."""
        lines = {f"defined {file}" for file in self.files}
        lines |= {f"key {key}" for key in self.keys}
        lines |= {f"tag {tag}" for tag in self.tags}
        lines |= {f"image {platform} {image}".strip() for platform, image in self.images.items()}
        lines |= {f"cases {file}" for file in self.case_files}
        lines |= {f"glob {pattern}" for pattern in self.depends}
        if not self.runs_in_hook:
            lines.add("hook false")
        return lines

    @property
    def own_files(self) -> tuple[str, ...]:
        return self.files + self.case_files


class Footprint(NamedTuple):
    declaration: Declaration
    dependencies: frozenset[Dependency] = frozenset()
    left_out: Mapping[Key, str] = {}
    """The tests that `record` could give no baseline, each with the kind of its failure."""
    slow: frozenset[Key] = frozenset()
    """The tests that took too long for a hook."""

    def lines(self) -> set[str]:
        marks = {
            *(f"without {key} {why}" for key, why in self.left_out.items()),
            *(f"slow {key}" for key in self.slow),
        }
        return self.declaration.lines() | set(map(str, self.dependencies)) | marks

    @property
    def python_sources(self) -> frozenset[str]:
        return frozenset(each.name for each in self.dependencies if each.is_python_source)


def declaring_files(footprints: Iterable[Footprint]) -> set[str]:
    return {file for footprint in footprints for file in footprint.declaration.files}


def declared_keys(footprints: Iterable[Footprint]) -> set[Key]:
    return {key for footprint in footprints for key in footprint.declaration.keys}
