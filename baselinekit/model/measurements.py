"""What is asked of a process, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, ClassVar

from baselinekit.model.accounts import Unrecorded
from baselinekit.model.dependencies import Dependency
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key
from baselinekit.model.provenance import Provenance
from baselinekit.model.shadows import NoShadow, Shadow, WhyNoShadow
from baselinekit.model.tolerance import Tolerances

ReadObject = Callable[[str], bytes]
"""Gives an object by its sha256."""

ANY_OBJECT = "any"
"""For a job to expect, if whoever asks for it checks its answer."""


class Instrument(Enum):
    """What watches or alters a key's run. Each names its class in `worker/`."""

    SHADOW = "shadow.instrument:ShadowRun"
    """The answer's own object is then the replay."""
    JITTERED_SHADOW = "shadow.instrument:JitteredShadowRun"
    """Under other kernels, and with a replay that is wrong on purpose."""
    ON_CPU = "shadow.instrument:OnTheCpu"
    """The key gets the CPU in place of its platform's device."""
    OPERATIONS = "instruments.operations.instrument:AllOperations"
    """It logs each operation, and keeps the outputs whole."""
    FIRST_OPERATIONS = "instruments.operations.instrument:FirstOperations"
    LINES = "instruments.lines:Lines"
    CALLS = "variations.recorder:CallsMade"


@dataclass(frozen=True)
class ImportJob:
    """Import a fixture file to learn what it declares."""

    file: str
    expected_sources: frozenset[str] = frozenset()
    """The project's files that it will probably import, which tell what to preload."""
    instruments: ClassVar[tuple[Instrument, ...]] = ()
    is_fresh: ClassVar[bool] = False


@dataclass(frozen=True)
class MeasureJob:
    key: Key
    file: str
    expected_sources: frozenset[str] = frozenset()
    dropped: tuple[str, ...] = ()
    """The outputs that its baseline lacks, such as those that did not repeat where it was recorded."""
    hides_keys: bool | None = None
    """Whether the keys of dicts are to name no output. With None, that is so if it reads anything private."""
    in_order: bool = False
    """Whether a test is to run after all those before it in its file."""
    instruments: tuple[Instrument, ...] = ()
    is_fresh: bool = False
    """Whether it is to share nothing with other jobs' processes, have another hash seed, and run tests backwards."""
    log_file: str = ""
    """Where `Instrument.OPERATIONS` leaves its log."""
    earlier_log_file: str = ""
    """That of the run whose weights this one is to have."""
    ranks: int = field(default=0, compare=False)
    """How many the key is declared to have, for the runner to make room."""
    expected: str = field(default="", compare=False)
    """With one, it may run in company, where its answer counts only if it names this object."""
    runs_alone: bool = field(default=False, compare=False)
    """Whether its baseline says that no run of it may be in company."""

    def expecting(self, name: str) -> "MeasureJob":
        return replace(self, expected="" if self.runs_alone else name)

    def following(self, first: "Measured") -> "MeasureJob":
        """For another run whose outputs are to go by the same names."""
        return self._as(first.provenance, hides_keys=first.provenance.hides_keys)

    def held_to(self, sha256: str, baseline: Provenance) -> "MeasureJob":
        """For a run that is to be compared with a baseline."""
        job = self._as(baseline, hides_keys=baseline.hides_keys or None)
        return replace(job, runs_alone=baseline.runs_alone).expecting(sha256)

    def _as(self, other: Provenance, *, hides_keys: bool | None) -> "MeasureJob":
        return replace(self, dropped=other.dropped, hides_keys=hides_keys, in_order=other.runs_in_order)

    def has_moved(self, answer: "Answer") -> bool:
        """Whether a real run has plainly given other bits than its baseline."""
        is_plain = isinstance(answer, Measured) and not (self.instruments or self.dropped or self.hides_keys)
        return is_plain and bool(self.expected) and not self.expects(answer)

    def expects(self, answer: "Answer") -> bool:
        return (
            isinstance(answer, Measured)
            and not answer.points
            and self.expected in (ANY_OBJECT, *answer.objects)
        )


@dataclass(frozen=True)
class TimeJob:
    key: Key
    file: str
    expected_sources: frozenset[str]
    seconds: float
    """How long to time each step for."""
    instruments: ClassVar[tuple[Instrument, ...]] = ()
    is_fresh: ClassVar[bool] = False


Job = ImportJob | MeasureJob | TimeJob


def processes_of(job: Job) -> int:
    return max(job.ranks, 1) if isinstance(job, MeasureJob) else 1


def is_of_hooks(job: Job) -> bool:
    """Whether it is of a kind that each commit may ask for."""
    return job.instruments in ((), (Instrument.SHADOW,))


def is_of_variations(file: str) -> bool:
    """`compare` declares those in a file outside the repository."""
    return file.startswith("/")


def may_share_a_session(job: Job) -> bool:
    """Whether its instruments can tell one test from the next."""
    return Instrument.OPERATIONS not in job.instruments and Instrument.LINES not in job.instruments


def is_widened(job: Job) -> bool:
    return Instrument.SHADOW in job.instruments or Instrument.JITTERED_SHADOW in job.instruments


@dataclass(frozen=True)
class FilesRead:
    """What a process was seen to read and run."""

    dependencies: frozenset[Dependency] = frozenset()
    functions: Mapping[str, list[int]] = field(default_factory=dict)
    """For each Python file whose calls were all seen, the first lines of the functions that ran.

    A test has those of the tests that ran before it in its process too, since it may use what they have computed.
    """
    is_complete: bool = True
    """False if a subprocess may have read more."""
    strays: frozenset[str] = frozenset()
    """Paths that it reached in a working tree that was not being measured, where they are not as in the checkout."""
    made: frozenset[str] = frozenset()
    """The files that it wrote in the repository, by their names there."""
    caches_outside: frozenset[str] = frozenset()
    """The files elsewhere that the project looked for and then wrote."""
    only_by_filter: frozenset[str] = frozenset()
    """The paths that a machine without the filter of system calls, such as a Mac, may not see it read."""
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
            only_by_filter=self.only_by_filter,
            has_connected=self.has_connected or earlier.has_connected,
            of_company=(earlier.dependencies | earlier.of_company) - self.dependencies,
        )


@dataclass(frozen=True)
class Imported:
    """A fixture file was imported."""

    declarations: tuple[Declaration, ...]
    without_key: tuple[Unrecorded, ...] = ()
    """The tests in it that can have none."""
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
    provenance: Provenance = field(default_factory=Provenance)
    files_read: FilesRead = FilesRead()
    shadow: Shadow | None = None
    no_shadow: WhyNoShadow | None = None
    """Why it can have none. Both are None until a shadow is asked for."""
    has_compiled_code: bool = False
    has_drawn: bool = False
    """Whether it drew numbers that torch alone would draw otherwise on each machine, as for dropout."""
    has_used_model_helpers: bool = False
    """That is, `init_weights` or `capture`."""
    has_failed_as_a_test: bool = False
    """Only a shadow goes on to give the outputs of such a test."""
    dict_keys: tuple[str, ...] = ()
    """Those that name outputs of an unedited test."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """Those of an unedited test, whose object has only their checks. They are for the terminal alone."""
    has_read_private: bool = False
    """Whether it is an unedited test that read something which no other clone has."""
    warnings: tuple[str, ...] = ()
    old_run: "OldRun | None" = None
    """It is asked for only where the stored baseline is not enough to judge by."""
    bundled_edit: "BundledEdit | None" = None
    """Only in a bundle."""
    repeated: bool = False
    """Whether a second run, from a fresh parent, agreed."""
    is_test: bool = False
    own_functions: Mapping[str, list[int]] = field(default_factory=dict)
    """Those that were seen to run during a test itself. They say which tests to run first, and prove nothing."""
    is_out_of_order: bool = False
    """Whether other tests ran before it than under plain pytest."""
    had_company: bool = False
    """Whether other keys ran before it in its process, or beside it on its accelerator."""
    differs_in_company: bool = False
    """Whether it gave what its job expects only once it ran alone."""
    ran_now: bool = True
    """False if it comes from the memo or a bundle."""
    is_from_bundle: bool = False
    """Then nothing more can be asked of it."""
    run_id: str = ""
    """That of the bundle which brought it."""
    seconds: float = field(default=0.0, compare=False)
    lines: Mapping[str, list[int]] = field(default_factory=dict)
    """Those that ran, by file, if the job has `Instrument.LINES`. A variation has those of the changed files."""
    facts: tuple[tuple[str, str], ...] = ()
    """What a variation's values do not show, each as a kind of witness and an expression."""

    @property
    def has_unseen_kernels(self) -> bool:
        """Whether its shadow may stand for other code than ran."""
        return self.has_compiled_code or bool(self.shadow and self.shadow.precision.kernels)

    def old_run_for(self, baseline: str | None) -> "OldRun":
        return self.old_run if self.old_run and self.old_run.baseline == baseline else OldRun("")

    def lacks_shadow_for(self, *kinds: NoShadow) -> bool:
        return self.no_shadow is not None and self.no_shadow.kind in kinds

    @property
    def objects(self) -> list[str]:
        shadows = [self.shadow.sha256] if self.shadow else []
        return list(dict.fromkeys(filter(None, [self.sha256, *self.points.values(), *shadows])))


@dataclass(frozen=True)
class OldRun:
    """What the code that a baseline is of gives on this machine."""

    baseline: str
    """The sha256 of that baseline."""
    measured: Measured | None = None
    stands_in: bool = False
    """Whether it is the baseline to judge by, since an earlier release measured the stored one in another way."""
    why_none: str = ""
    """Set if such a stand-in or its shadow may be needed, and the baseline's own commit gave no outputs."""


@dataclass(frozen=True)
class BundledEdit:
    """What `verify` found of a key's old fixture. Whoever records from its bundle runs no code."""

    key: Key
    baseline: str | None
    is_gone: bool
    is_guess: bool
    moved_by_test: bool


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
