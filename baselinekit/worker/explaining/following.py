"""A pass that leaves a trail."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from baselinekit.errors import BaselineError
from baselinekit.files import write_atomically
from baselinekit.model.measurements import MeasureJob
from baselinekit.tracing import tracer
from baselinekit.worker import notes
from baselinekit.worker.explaining.marking import Marking
from baselinekit.worker.explaining.transplanting import Transplant
from baselinekit.worker.leaves import leaves


@contextmanager
def following(marking: Marking, job: MeasureJob) -> Iterator[None]:
    """Enter it for the key's own code."""
    transplant = Transplant(marking.trail, job.earlier_trail_file, is_widened=job.run.is_widened)
    marking.before_draw, notes.earlier_names = transplant.before_draw, transplant.earlier_names
    with torch.nn.modules.module.register_module_forward_pre_hook(transplant.before_call):
        yield
    transplant.leave(job.trail_file)


def note_outputs(marking: Marking, result: object) -> None:
    tensors = (value for _, value in leaves(result, convert=False) if isinstance(value, torch.Tensor))
    marking.trail.outputs |= marking.marks_of(tensors)


def keep_in_clone(marking: Marking, file: Path) -> None:
    with tracer.paused(), suppress(BaselineError):
        write_atomically(file, pickle.dumps(marking.trail), durable=False)
