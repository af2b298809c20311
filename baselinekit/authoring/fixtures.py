"""A fixture, as it was declared."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from baselinekit.model.keys import Key
from baselinekit.model.tolerance import Tolerance, Tolerances

if TYPE_CHECKING:
    from baselinekit.casefiles import OpCase

GivenTolerance = Tolerance | Tolerances | None


@dataclass(frozen=True)
class Fixture:
    name: str
    function: Callable[..., object]
    module_file: str
    platforms: Sequence[str] = ("cpu",)
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: {"default": {}})
    exclude: Mapping[str, Sequence[str]] = field(default_factory=dict)
    tolerance: GivenTolerance | Callable[[Any], GivenTolerance] = None
    depends: Sequence[str] = ()
    tags: Sequence[str] = ()
    hook: bool = True
    timeout: float | None = None
    allow_nonfinite: bool = False
    deterministic: bool = True
    shadow: bool = True
    store: str = "auto"
    image: str | Mapping[str, str] = field(default_factory=dict)
    agree: bool | Sequence[Sequence[str]] = False
    xfail: str | Mapping[str, str] = field(default_factory=dict)
    ranks: int | Mapping[str, int] = field(default_factory=dict)
    op: "OpCase | None" = None
    case_file: str = ""
    allow_infinity: bool = False
    is_test: bool = False
    is_unedited_test: bool = False

    @property
    def keys(self) -> list[Key]:
        return [
            Key.of(platform, self.name, variant)
            for platform in self.platforms
            for variant in self.variants
            if variant not in self.exclude.get(platform, ())
        ]

    @property
    def groups_that_agree(self) -> tuple[tuple[str, ...], ...]:
        if isinstance(self.agree, bool):
            return (tuple(self.variants),) if self.agree else ()
        return tuple(map(tuple, self.agree))

    def known_failure(self, key: Key) -> str:
        if isinstance(self.xfail, str):
            return self.xfail
        return next((why for pattern, why in self.xfail.items() if names_key(pattern, key)), "")

    def ranks_of(self, key: Key) -> int:
        """0 if it has no process group."""
        if isinstance(self.ranks, int):
            return self.ranks
        return next((count for pattern, count in self.ranks.items() if names_key(pattern, key)), 0)


def names_key(pattern: str, key: Key) -> bool:
    return fnmatchcase(key.variant, pattern) or key.matches([pattern])
