"""All the state of a key's run, from its first import to its answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from baselinekit.model.editions import EditionInUse, Feature
from baselinekit.model.owners import Owners
from baselinekit.tracing.patching import Patches
from baselinekit.worker.sources import package_of, with_parents

if TYPE_CHECKING:
    from baselinekit.authoring.declare import Fixture
    from baselinekit.worker.kernels.launches import Launch, Trace
    from baselinekit.worker.tests.named import Named


class Kept(NamedTuple):
    """What is known of an unedited test's outputs, besides their values."""

    owners: Owners
    in_full_detail: frozenset[str]
    """The outputs that get more room in the object than the rest."""
    has_called_a_module: bool


class Relay(ABC):
    """Takes what an instrument has noted in a rank to the process that answers for the key."""

    @abstractmethod
    def pack(self, outputs: Mapping[str, Any]) -> Any:
        """In the rank, as it ends. The result is pickled."""

    @abstractmethod
    def unpack(self, packed: Any, outputs: Mapping[str, Any]) -> None:
        """`outputs` are the copies of the rank's that have arrived."""

    def tells_apart(self, one: Any, other: Any) -> bool:
        """Whether two ranks' outputs differ although they have the same bits."""
        return False


class KeyContext(Patches):
    """Whatever is patched or set for a key goes through it, and is undone when the `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        self.of_key = Patches()
        """For what is to be undone before the next key of the same file, should one run in this process."""
        self.edition = EditionInUse()
        self.determinism = "error"
        """torch's mode for operations that have no deterministic form: `error`, `warn` or `default`."""
        self.earlier_compilations = 0
        """torch counts them for the whole process."""

        # What importing the project leaves.
        self.fixtures: list[Fixture] = []
        self.roots_of_state: list[object] = []
        """The fixtures' functions, what they are given and pytest's plugins, which no module need hold."""
        self.converters: dict[type | str, Callable[[Any], object]] = {}
        self.references: dict[str, Callable[..., Any]] = {}
        """By the name of a custom operation."""
        self.project_sources: list[bytes] = []
        self.named_packages: set[str] = set()
        """The top-level packages that the project's loaded files import, or use through our functions."""
        self.named_modules: set[str] = set()
        """All that those files import, with the packages above them."""

        # What running the key leaves, besides its outputs.
        self.warnings: list[str] = []
        self.captured_layers: set[str] = set()
        self.kept: Kept | None = None
        self.dict_keys: set[str] = set()
        """Those that name outputs of an unedited test."""
        self.has_failed_as_a_test = False
        self.named_outputs: Named | None = None
        """What the `baseline` fixture gives to the test that is being measured."""

        # Its ranks, if it or its test starts any.
        self.folder_of_ranks: Path | None = None
        """One that they all can write to, from the start of the first."""
        self.is_forking_a_rank = False
        self.rank: int | None = None
        """The one that this process is."""
        self.relays: list[Relay] = []
        self.imported_by_ranks: list[str] = []
        """The modules of torch that only they have."""
        self.messages_in_flight: list[object] = []
        """Twins that a shadow sends and receives. Nobody waits for them, so they have to be kept alive."""

        # What instruments ask of the run.
        self.keeps_outputs_whole = False
        """Not sketched, nor joined as the second edition does."""
        self.ignores_failed_tests = False
        self.rounds_assigned_numbers = False
        self.earlier_names: Callable[[Any], dict[str, str] | None] | None = None
        """Tells what a model's weights were called in the recorded code."""
        self.run_kernel: Callable[[Launch, Trace], None] | None = None
        """Takes the place of each launch of a Triton kernel."""
        self.on_launch: Callable[[Launch, Trace], None] | None = None
        self.traces_kernels = False
        """Whether `on_launch` wants the values of each line."""

    def __enter__(self) -> "KeyContext":
        self.converters |= current().converters  # A package that was preloaded may have registered some.
        self.references |= current().references
        _entered.append(self)
        self.callback(_entered.pop)
        return self

    def note_named(self, modules: Collection[str]) -> None:
        self.named_packages.update(map(package_of, modules))
        self.named_modules |= with_parents(modules)

    @contextmanager
    def one_key(self) -> Iterator[None]:
        """Afterwards it is as importing the project left it."""
        loaded = {
            name: copy(value) if type(value) in (list, set, dict) else value
            for name, value in vars(self).items()
        }
        try:
            with self.of_key:
                yield
        finally:
            vars(self).update(loaded)

    @contextmanager
    def in_edition(self, number: int) -> Iterator[EditionInUse]:
        outer, self.edition = self.edition, EditionInUse(number)
        try:
            yield self.edition
        finally:
            self.edition = outer


# Not a context variable, which the threads that a fixture starts would not inherit.
_entered = [KeyContext()]
"""The first serves a program that uses the public API outside any key."""


def current() -> KeyContext:
    return _entered[-1]


def edition_has(feature: Feature) -> bool:
    return current().edition.has(feature)
