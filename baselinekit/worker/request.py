"""What a job's process is given, and what it leaves in its scratch folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from baselinekit import encoding
from baselinekit.checkout import Checkout
from baselinekit.config import Config, Platform
from baselinekit.model.measurements import Answer, ImportJob, Job

_ANSWERS = {kind.__name__: kind for kind in get_args(Answer)}


def platform_for(config: Config, job: Job) -> Platform:
    return Platform("cpu") if isinstance(job, ImportJob) else config.platform(job.key.platform)


@dataclass(frozen=True, kw_only=True)
class Request:
    job: Job
    checkout: Checkout
    scratch: str
    """A folder for this job alone."""
    variables: Mapping[str, str]

    @property
    def config(self) -> Config:
        return self.checkout.config

    @property
    def answer_file(self) -> Path:
        return Path(self.scratch, "answer.json")

    def write_answer(self, answer: Answer, imported_modules: list[str]) -> None:
        """Each object that it names is in the scratch folder under its sha256."""
        document = {"kind": type(answer).__name__, "answer": answer, "imported_modules": imported_modules}
        self.answer_file.write_bytes(encoding.to_json(document))

    def read_answer(self) -> tuple[Answer, list[str]]:
        document = json.loads(self.answer_file.read_bytes())
        return encoding.convert(document["answer"], _ANSWERS[document["kind"]]), document["imported_modules"]
