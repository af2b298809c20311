"""What is asked of a process, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, ClassVar

from baselinekit.model.dependencies import Dependency
from baselinekit.model.editions import CURRENT, FIRST
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key
from baselinekit.model.shadows import NoShadow, Shadow, WhyNoShadow
from baselinekit.model.tolerance import Tolerances

KEPT_FIELD = "kept"
"""In the provenance of a key whose outputs nobody has chosen."""
DROPPED_FIELD = "dropped"
"""In that of an unedited test whose object is not as its process wrote it: the outputs that are not kept at all."""
HIDDEN_KEYS_FIELD = "hidden_keys"
"""In that of an unedited test whose outputs are named by the checks of dicts' keys."""
LAYERS_FIELD = "layers"
"""In that of a key whose `layers` all come from `capture`, and are not its own outputs of that name."""
RANKS_FIELD = "ranks"
"""In that of a key that has a process group: its size."""
ALONE_FIELD = "runs_alone"
"""In that of a key that `record` has seen give other bits in company."""

ANY_OBJECT, NO_OBJECT = "any", "none"
"""For a job to expect. With the first, whoever asks for the job checks its answer."""


class Instrument(Enum):
    """What watches or alters a key's run. Each names its class in `worker/instruments/`."""

    SHADOW = "shadow.instrument:ShadowRun"
    """The answer's own object is then the replay."""
    JITTERED_SHADOW = "shadow.instrument:JitteredShadowRun"
    """Under other kernels, and with a replay that is wrong on purpose."""
    ROUNDED_ASSIGNMENTS = "shadow.instrument:RoundedAssignments"
    """The shadows in refs of format 2 have `x[0] = 0.1` rounded to the dtype of `x`. This makes one to match."""
    ON_CPU = "shadow.instrument:OnTheCpu"
    """The key gets the CPU in place of its platform's device."""
    OPERATIONS = "operations.instrument:AllOperations"
    """It logs each operation, and keeps the outputs whole."""
    FIRST_OPERATIONS = "operations.instrument:FirstOperations"
    LINES = "lines:Lines"


@dataclass(frozen=True)
class ImportJob:
    """Import a fixture file to learn what it declares."""

    file: str
    expected_sources: frozenset[str] = frozenset()
    """The project's files that it will probably import, which tell what to preload."""
    instruments: ClassVar[tuple[Instrument, ...]] = ()
    first_modules: ClassVar[tuple[str, ...]] = ()


@dataclass(frozen=True)
class MeasureJob:
    key: Key
    file: str
    expected_sources: frozenset[str] = frozenset()
    edition: int = CURRENT
    dropped: tuple[str, ...] = ()
    """The outputs that its baseline lacks, such as those that did not repeat where it was recorded."""
    hides_keys: bool | None = None
    """Whether the keys of dicts are to name no output. With None, that is so if it reads anything private."""
    is_screened: bool = field(default=False, compare=False)
    """Whether the object that it expects is not one that a process writes, so that only the command can tell."""
    instruments: tuple[Instrument, ...] = ()
    log_file: str = ""
    """Where `Instrument.OPERATIONS` leaves its log."""
    earlier_log_file: str = ""
    """That of the run whose weights this one is to have."""
    ranks: int = field(default=0, compare=False)
    """How many the key is declared to have, for the runner to make room."""
    first_modules: tuple[str, ...] = field(default=(), compare=False)
    """As its fixture declares them."""
    expected: str = field(default="", compare=False)
    """With one, it may run in company, where its answer counts only if it names this object."""
    runs_alone: bool = field(default=False, compare=False)
    """Whether its baseline says that no run of it may be in company."""

    def expecting(self, name: str) -> "MeasureJob":
        return replace(self, expected="" if self.runs_alone else name)

    def following(self, first: "Measured") -> "MeasureJob":
        """For another run whose outputs are to go by the same names."""
        return replace(
            self,
            dropped=first.dropped,
            hides_keys=HIDDEN_KEYS_FIELD in first.provenance,
            is_screened=DROPPED_FIELD in first.provenance,
        )

    def has_moved(self, answer: "Answer") -> bool:
        """Whether a real run has plainly given other bits than its baseline."""
        is_plain = bool(self.expected) and not (self.instruments or self.is_screened)
        return is_plain and isinstance(answer, Measured) and self.expected != answer.sha256

    def expects(self, answer: "Answer") -> bool:
        if isinstance(answer, Measured):
            return not answer.points and self.expected in (ANY_OBJECT, *answer.objects)
        has_no_key = isinstance(answer, Unmeasured) and (answer.has_nothing_to_keep or answer.is_skipped)
        return has_no_key and self.expected == NO_OBJECT


@dataclass(frozen=True)
class TimeJob:
    key: Key
    file: str
    expected_sources: frozenset[str]
    edition: int
    seconds: float
    """How long to time each step for."""
    instruments: ClassVar[tuple[Instrument, ...]] = ()
    first_modules: ClassVar[tuple[str, ...]] = ()


Job = ImportJob | MeasureJob | TimeJob


def processes_of(job: Job) -> int:
    return max(job.ranks, 1) if isinstance(job, MeasureJob) else 1


def is_of_hooks(job: Job) -> bool:
    """Whether it is of a kind that each commit may ask for."""
    return job.instruments in ((), (Instrument.SHADOW,))


def is_widened(job: Job) -> bool:
    return Instrument.SHADOW in job.instruments or Instrument.JITTERED_SHADOW in job.instruments


@dataclass(frozen=True)
class FilesRead:
    """What a process was seen to read and run."""

    dependencies: frozenset[Dependency] = frozenset()
    functions: Mapping[str, list[int]] = field(default_factory=dict)
    """For each Python file whose calls were all seen, the first lines of the functions that ran."""
    is_complete: bool = True
    """False if a subprocess may have read more."""
    strays: frozenset[str] = frozenset()
    """Paths that it reached in a working tree that was not being measured, where they are not as in the checkout."""
    made: frozenset[str] = frozenset()
    """The files that it wrote in the repository, by their names there."""
    caches_outside: frozenset[str] = frozenset()
    """The files elsewhere that the project looked for and then wrote."""
    has_connected: bool = False
    """To a server, from which it may have read anything."""
    of_company: frozenset[Dependency] = frozenset()
    """What only earlier keys of its process read. An installed package may have kept that for this one."""

    def sharing(self, known: dict[object, Any]) -> "FilesRead":
        """With the parts that others have in `known`, so that thousands of keys do not each hold their own."""
        functions = (
            known.setdefault((file, *lines), (file, lines)) for file, lines in self.functions.items()
        )
        return replace(
            self,
            dependencies=known.setdefault(self.dependencies, self.dependencies),
            functions=dict(functions),
        )

    def after(self, earlier: "FilesRead") -> "FilesRead":
        """For a key that ran in the same process as the `earlier` one."""
        return FilesRead(
            self.dependencies,
            functions={file: lines for file, lines in self.functions.items() if file in earlier.functions},
            is_complete=self.is_complete and earlier.is_complete,
            strays=self.strays,
            made=self.made,
            caches_outside=self.caches_outside,
            has_connected=self.has_connected or earlier.has_connected,
            of_company=(earlier.dependencies | earlier.of_company) - self.dependencies,
        )


@dataclass(frozen=True)
class Imported:
    """A fixture file was imported."""

    declarations: tuple[Declaration, ...]
    files_read: FilesRead = FilesRead()
    is_skipped: bool = False
    """Whether pytest skipped the whole file, so that its tests are unknown here."""


@dataclass(frozen=True)
class Measured:
    """A key ran, and its outputs are the object `sha256`."""

    sha256: str
    points: Mapping[str, str] = field(default_factory=dict)
    """The objects of those tuning points that gave other bits than the first."""
    tolerance: Tolerances = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    files_read: FilesRead = FilesRead()
    shadow: Shadow | None = None
    no_shadow: WhyNoShadow | None = None
    """Why it can have none. Both are None until a shadow is asked for."""
    has_compiled_code: bool = False
    has_failed_as_a_test: bool = False
    """Only a shadow goes on to give the outputs of such a test."""
    editions: tuple[int, int] = (FIRST, CURRENT)
    """The oldest and the newest edition that give these outputs."""
    had_no_key_before: bool = False
    """Whether it is a test of which the second edition would keep nothing."""
    unguarded: tuple[str, ...] = ()
    """What it would keep in the current edition, and does not in this one."""
    dict_keys: tuple[str, ...] = ()
    """Those that name outputs of an unedited test."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """Those of an unedited test, whose object has only their checks. They are for the terminal alone."""
    has_read_private: bool = False
    """Whether it is an unedited test that read something which no other clone has."""
    warnings: tuple[str, ...] = ()
    of_old_code: "Measured | None" = None
    """What the code that its baseline is of gives here. It is asked only where that could excuse a difference."""
    repeated: bool = False
    """Whether a second run, from a fresh parent, agreed."""
    had_company: bool = False
    """Whether other keys ran before it in its process, or beside it on its accelerator."""
    differs_in_company: bool = False
    """Whether it gave what its job expects only once it ran alone."""
    ran_now: bool = True
    """False if it comes from the memo or a bundle."""
    run_id: str = ""
    """That of the bundle which brought it."""
    seconds: float = field(default=0.0, compare=False)
    lines: Mapping[str, list[int]] = field(default_factory=dict)
    """Those that ran, by file, if the job has `Instrument.LINES`."""

    @property
    def has_unseen_kernels(self) -> bool:
        """Whether its shadow may stand for other code than ran."""
        return self.has_compiled_code or bool(self.shadow and self.shadow.precision.kernels)

    def lacks_shadow_for(self, *kinds: NoShadow) -> bool:
        return self.no_shadow is not None and self.no_shadow.kind in kinds

    def is_that_of(self, edition: int) -> bool:
        return self.editions[0] <= edition <= self.editions[1]

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(self.provenance.get(DROPPED_FIELD, ()))

    @property
    def objects(self) -> list[str]:
        shadows = [self.shadow.sha256] if self.shadow else []
        return list(dict.fromkeys(filter(None, [self.sha256, *self.points.values(), *shadows])))


Measurement = Measured | Failed | Unmeasured
"""What one run of one key gave: its outputs, or why there are none."""


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    amount: float
    """How much of it one step does."""


@dataclass(frozen=True)
class Timing:
    point: str
    """The point of the tuning space, or empty."""
    seconds: tuple[float, ...]
    metrics: tuple[Metric, ...]
    params: Mapping[str, Any]


@dataclass(frozen=True)
class Timed:
    timings: tuple[Timing, ...]
    environment: Mapping[str, str]


Answer = Imported | Measured | Timed | Failed | Unmeasured
