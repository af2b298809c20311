"""What is asked of a key's process, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from baselinekit import tolerance
from baselinekit.config import Config
from baselinekit.environment import Environment
from baselinekit.tolerance import Tolerances

Fact = tuple[str, str]
"""A kind and a value, such as `("file", "models/t5.py")`."""


@dataclass(frozen=True)
class Job:
    task: Literal["discover", "measure", "time"]
    file: str
    key: str = ""
    seconds: float = 0.0
    """How long to time each step for."""
    uses: frozenset[str] = frozenset()
    """Project files that the job is expected to import."""
    declares: bool = False
    """Whether a key's measurement is also to say what its file declares."""

    @property
    def name(self) -> str:
        return self.key or self.file


@dataclass(frozen=True)
class Declaration:
    """What a fixture says of itself: its file, keys, tags and `depends`, as footprint facts."""

    name: str
    facts: frozenset[Fact]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "facts": sorted(self.facts)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Declaration":
        return cls(data["name"], _facts(data["facts"]))


@dataclass(frozen=True)
class Trace:
    """What a process depended on.

    The kinds of input are `file`, `folder` (listed), `probe` (tested for existence), `glob`, `cases`,
    `variable` (`*` for all) and `outside` (a file outside the repository).
    """

    inputs: frozenset[Fact] = frozenset()
    ran: Mapping[str, list[int]] = field(default_factory=dict)
    """For each Python file whose calls were all seen, the first lines of the functions that ran."""
    complete: bool = True
    """False if a subprocess may have read more."""
    escaped: tuple[str, ...] = ()
    """Files that were read from the working tree although a snapshot was being measured."""

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "inputs": sorted(self.inputs)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Trace":
        return cls(_facts(data["inputs"]), data["ran"], data["complete"], tuple(data["escaped"]))


@dataclass(frozen=True)
class Timing:
    point: str
    """The point of the tuning space, or empty."""
    seconds: list[float]
    metrics: list[tuple[str, str, float]]
    """A name, a unit, and the amount that one step does."""
    params: dict[str, Any]


@dataclass(frozen=True)
class Measurement:
    folder: Path = Path()
    """Holds each object under its sha256."""
    error: str = ""
    unavailable: str = ""
    sha256: str = ""
    points: Mapping[str, str] = field(default_factory=dict)
    """The objects of those tuning points that gave other bits than the first."""
    tolerance: Tolerances = field(default_factory=dict)
    environment: Environment = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    trace: Trace = Trace()
    declarations: tuple[Declaration, ...] = ()
    timings: tuple[Timing, ...] = ()
    repeated: bool = False
    ran: bool = True
    """False if it comes from the memo or a bundle."""
    run_id: str = ""

    @property
    def ok(self) -> bool:
        return not self.error and not self.unavailable

    @property
    def objects(self) -> list[str]:
        return [name for name in dict.fromkeys([self.sha256, *self.points.values()]) if name]

    def read(self, sha256: str = "") -> bytes:
        return (self.folder / (sha256 or self.sha256)).read_bytes()

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: value for name, value in vars(self).items() if name not in ("folder", "ran")},
            "tolerance": tolerance.to_json(self.tolerance),
            "trace": self.trace.to_json(),
            "declarations": [declaration.to_json() for declaration in self.declarations],
            "timings": [vars(timing) for timing in self.timings],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any], folder: Path, *, ran: bool = True) -> "Measurement":
        parsed = {
            "tolerance": tolerance.from_json(data["tolerance"]),
            "trace": Trace.from_json(data["trace"]),
            "declarations": tuple(map(Declaration.from_json, data["declarations"])),
            "timings": tuple(Timing(**timing) for timing in data["timings"]),
        }
        fields: dict[str, Any] = {**data, **parsed}
        return cls(folder=folder, ran=ran, **fields)


def _facts(pairs: list[list[str]]) -> frozenset[Fact]:
    return frozenset((str(kind), str(value)) for kind, value in pairs)


@dataclass(frozen=True)
class Request:
    """A job, with all that its process needs to know of the project."""

    job: Job
    config: Config
    root: str
    """The checkout to measure."""
    origin: str
    """The working tree, which differs from `root` when that is a snapshot."""
    prefix: str
    import_roots: tuple[str, ...]
    cache: str
    scratch: str
    variables: Mapping[str, str]
