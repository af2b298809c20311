"""A pass that leaves a log."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from baselinekit.authoring.leaves import leaves
from baselinekit.errors import BaselineError
from baselinekit.files import write_atomically
from baselinekit.model.measurements import MeasureJob
from baselinekit.tracing import tracer
from baselinekit.worker import notes
from baselinekit.worker.instruments.operations.logger import OperationLogger
from baselinekit.worker.instruments.operations.transplanting import Transplant


@contextmanager
def following(logger: OperationLogger, job: MeasureJob) -> Iterator[None]:
    """Enter it for the key's own code."""
    transplant = Transplant(logger.log, job.earlier_log_file, is_widened=job.run.is_widened)
    logger.before_draw, notes.earlier_names = transplant.before_draw, transplant.earlier_names
    with torch.nn.modules.module.register_module_forward_pre_hook(transplant.before_call):
        yield
    transplant.leave(job.log_file)


def note_outputs(logger: OperationLogger, result: object) -> None:
    tensors = (value for _, value in leaves(result, convert=False) if isinstance(value, torch.Tensor))
    logger.log.outputs |= logger.positions_of(tensors)


def keep_in_clone(logger: OperationLogger, file: Path) -> None:
    with tracer.paused(), suppress(BaselineError):
        write_atomically(file, pickle.dumps(logger.log), durable=False)
