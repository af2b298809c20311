"""Which keys a command is about."""

from collections.abc import Mapping
from typing import NamedTuple

from baselinekit.files import sha256
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key


class Touched(NamedTuple):
    """What a change to the repository may have moved."""

    fixtures: Mapping[str, tuple[str, ...]] = {}
    """Each fixture, and the paths that touch it."""
    fixture_files: frozenset[str] = frozenset()
    """Those that may now declare other keys."""

    @property
    def paths(self) -> set[str]:
        return set(self.fixture_files).union(*set(self.fixtures.values()))

    @property
    def is_empty(self) -> bool:
        return not self.fixtures and not self.fixture_files


class Shard(NamedTuple):
    number: int
    """From 1."""
    total: int

    def holds(self, key: Key, declaration: Declaration) -> bool:
        """The tests of a file stay together."""
        return (
            int(sha256(declaration.files[0] if declaration.is_test else key), 16) % self.total
            == self.number - 1
        )


class Choice(NamedTuple):
    """Every key, less those that any of these fields leaves out."""

    patterns: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    shard: Shard | None = None
    touched: Touched | None = None
    excepted: tuple[str, ...] = ()
    keys: frozenset[Key] | None = None
    """Just these, as a bundle holds them or pytest runs them."""
    in_hook: bool = False
    """Whether to leave unmeasured the fixtures that are too heavy for a commit."""
    failed_last_time: frozenset[Key] = frozenset()
    """These run first."""
    checks_logic: bool = False
    """Whether to run, on the CPU, the shadows of the keys whose platform is not here."""
    retries_tests: bool = False
    """Whether to run the tests that are left out."""
    is_recording: bool = False
    is_forced: bool = False
    """Whether each key is measured as a new one would be, whatever its baseline says of its outputs."""

    def admits(self, key: Key, declaration: Declaration) -> bool:
        if self.keys is not None and key not in self.keys:
            return False
        if self.excepted and key.matches(self.excepted):
            return False
        if self.tags and set(self.tags).isdisjoint(declaration.tags):
            return False
        if self.platforms and key.platform not in self.platforms:
            return False
        if self.shard and not self.shard.holds(key, declaration):
            return False
        return key.matches(self.patterns)

    @property
    def may_be_empty(self) -> bool:
        """Whether it can hold nothing for this machine by chance, as a range or a shard can."""
        return self.touched is not None or self.shard is not None or self.keys is not None
