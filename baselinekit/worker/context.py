"""All the state of a key's run, from its first import to its answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselinekit.authoring import context as authoring
from baselinekit.authoring.named import Named
from baselinekit.tracing.patching import Patches

if TYPE_CHECKING:
    from baselinekit.worker.launches import Launch, Trace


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


class KeyContext(authoring.Context, Patches):
    """Whatever is patched or set for a key goes through it, and is undone when the `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        self.of_key = Patches()
        """For what is to be undone before the next key of the same file, should one run in this process."""
        self.before_answer = ExitStack()
        """For what has to happen even in a process that exits without undoing the rest."""
        self.callback(self.before_answer.close)
        self.determinism = "error"
        """torch's mode for operations that have no deterministic form: `error`, `warn` or `default`."""
        self.earlier_compilations = 0
        """torch counts them for the whole process."""

        # What importing the project leaves.
        self.roots_of_state: list[object] = []
        """The fixtures' functions, what they are given and pytest's plugins, which no module need hold."""
        self.runs_pytest = False
        self.project_sources: list[bytes] = []

        # What running the key leaves, besides its outputs.
        self.has_drawn = False
        """Whether it drew numbers that torch alone would draw otherwise on each machine, as for dropout."""
        self.in_full_detail: frozenset[str] | None = None
        """The outputs that get more room in the object than the rest. None unless it is an unedited test."""
        self.dict_keys: set[str] = set()
        """Those that name outputs of an unedited test."""
        self.texts: dict[str, str] = {}
        """Those of an unedited test, whose outputs have only their checks."""
        self.facts: list[tuple[str, str]] = []
        self.lines: dict[str, list[int]] = {}
        """These two are a variation's."""
        self.has_failed_as_a_test = False
        self.named_outputs: Named | None = None
        """What the `baseline` fixture gives to the test that is being measured."""

        # Its ranks, if it or its test starts any.
        self.folder_of_ranks: Path | None = None
        """One that they all can write to, from the start of the first."""
        self.is_forking_a_rank = False
        self.relays: list[Relay] = []
        self.imported_by_ranks: list[str] = []
        """The modules of torch that only they have."""
        self.messages_in_flight: list[object] = []
        """Twins that a shadow sends and receives. Nobody waits for them, so they have to be kept alive."""

        # What instruments ask of the run.
        self.keeps_outputs_whole = False
        """Rather than as sketches."""
        self.ignores_failed_tests = False
        self.is_recording_calls = False
        """Then fixtures are watched like tests, and no test keeps outputs."""
        self.before_shared_work: list[Callable[[Patches], None]] = []
        """Each arranges to forget what is noted of work that several tests share, whichever of them does it."""
        self.run_kernel: Callable[[Launch, Trace], None] | None = None
        """Takes the place of each launch of a Triton kernel."""
        self.on_launch: Callable[[Launch, Trace], None] | None = None
        self.traces_kernels = False
        """Whether `on_launch` wants the values of each line."""

    def __enter__(self) -> "KeyContext":
        self.enter_context(authoring.entered(self))
        return self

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


_OUTSIDE_ANY_KEY = KeyContext()


def current() -> KeyContext:
    context = authoring.current()
    return context if isinstance(context, KeyContext) else _OUTSIDE_ANY_KEY
