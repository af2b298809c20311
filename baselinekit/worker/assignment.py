"""What a job's process is given, and what it leaves in its scratch folder."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, get_args

from baselinekit import encoding
from baselinekit.checkout import Checkout
from baselinekit.config import Config, Platform
from baselinekit.files import unwatched
from baselinekit.model.failures import Failed
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Answer, FilesRead, ImportJob, Instrument, Job
from baselinekit.model.routes import Route

_ANSWERS = {kind.__name__: kind for kind in get_args(Answer)}


def platform_for(config: Config, job: Job) -> Platform:
    if isinstance(job, ImportJob):
        return Platform("cpu")
    platform = config.platform(job.key.platform)
    return platform._replace(device="cpu", available="") if Instrument.ON_CPU in job.instruments else platform


@dataclass(frozen=True, kw_only=True)
class Sharing:
    """How a job shares work with others."""

    family: str = ""
    """Jobs share templates only if this is the same, and not empty."""
    preloads: Sequence[str] = ()
    """The modules that may be imported before anything of the project's."""
    stays_warm: bool = False
    """Whether later commands may use what it leaves behind."""
    may_start_warm: bool = False
    """Whether it may use what earlier commands left, which is only as sound as tracing is."""
    company: str = ""
    """Jobs may run in turn in one process if this is the same, and not empty."""
    followers: int = 0
    """How many such jobs are waiting for a process."""


class Order(Enum):
    FORWARDS = auto()
    BACKWARDS = auto()
    WHOLE = auto()
    """Forwards, and with every test that comes before one that is asked for."""


class Batch(NamedTuple):
    """Tests of one file that are to run in one pytest session."""

    keys: tuple[Key, ...]
    order: Order
    claims_file: str
    """One for all the processes that share these tests."""
    passed_over: frozenset[Key] = frozenset()
    """Those that have crashed or hung."""


@dataclass(frozen=True, kw_only=True)
class TestAnswer:
    key: Key
    answer: Answer
    is_out_of_order: bool

    def to_text(self) -> str:
        return encoding.to_json({**vars(self), "kind": type(self.answer).__name__}).decode()

    @classmethod
    def from_text(cls, text: str) -> "TestAnswer":
        document = json.loads(text)
        return cls(
            key=Key(document["key"]), answer=_answer_in(document), is_out_of_order=document["is_out_of_order"]
        )


def _answer_in(document: Mapping[str, Any]) -> Answer:
    answer: Answer = encoding.convert(document["answer"], _ANSWERS[document["kind"]])
    return answer


@dataclass(frozen=True, kw_only=True)
class Assignment:
    job: Job
    batch: Batch | None = None
    """For a test. The job then stands for each of these."""
    checkout: Checkout
    scratch: str
    """A folder for this job alone."""
    variables: Mapping[str, str]
    route: Route
    sharing: Sharing
    sees_calls: bool = True
    most_seconds: float = math.inf
    """For the key's run, whatever its timeout."""

    @property
    def config(self) -> Config:
        return self.checkout.config

    @property
    def platform(self) -> Platform:
        return platform_for(self.config, self.job)

    @property
    def key(self) -> Key:
        assert not isinstance(self.job, ImportJob)
        return self.job.key

    @property
    def answer_file(self) -> Path:
        return Path(self.scratch, "answer.json")

    def write_answer(self, answer: Answer, modules_of_torch: Sequence[str]) -> None:
        """Each object that it names is in the scratch folder under its sha256."""
        document = {"kind": type(answer).__name__, "answer": answer, "modules_of_torch": modules_of_torch}
        with open(self.answer_file, "wb", opener=unwatched) as file:
            file.write(encoding.to_json(document))

    def read_answer(self) -> tuple[Answer, list[str]]:
        """With the modules of torch that the job had to import itself."""
        document = json.loads(self.answer_file.read_bytes())
        return _answer_in(document), document["modules_of_torch"]


class Ending(NamedTuple):
    """What the parent tells a command of each job."""

    scratch: str
    files_read_or_crash: FilesRead | Failed
    started_warm: bool = False
    had_company: bool = False
    running_test: Key | None = None
    """The one that a crash came in."""


class TestsEnded(NamedTuple):
    """What it tells of a batch as that goes on."""

    scratch: str
    tests: list[tuple[str, FilesRead]]
    """Each with the text of its `TestAnswer`."""
    started_warm: bool = False
