"""The instruments that log a key's operations."""

import pickle
from collections.abc import Callable
from contextlib import suppress

import torch

from baselinekit.authoring.leaves import leaves
from baselinekit.errors import BaselineError
from baselinekit.files import write_atomically
from baselinekit.model.measurements import Measured, MeasureJob, is_widened
from baselinekit.tracing import tracer
from baselinekit.worker.context import KeyContext
from baselinekit.worker.instruments import Attached
from baselinekit.worker.instruments.operations.logger import OperationLogger
from baselinekit.worker.instruments.operations.transplanting import Transplant
from baselinekit.worker.measuring import KeyRun
from baselinekit.worker.process import JobProcess


class _Logging(Attached):
    is_brief: bool

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context, self._process = context, process
        logger = OperationLogger(
            process.places, is_widened=is_widened(process.assignment.job), is_brief=self.is_brief
        )
        self._logger: OperationLogger = context.enter_context(logger)

    def _note_outputs(self, result: object) -> None:
        tensors = (value for _, value in leaves(result, convert=False) if isinstance(value, torch.Tensor))
        self._logger.log.outputs |= self._logger.positions_of(tensors)


class AllOperations(_Logging):
    """The key runs with the weights of an earlier run, if its job names that one's log."""

    is_brief = False

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        job = self._process.assignment.job
        assert isinstance(job, MeasureJob)
        transplant = Transplant(self._logger.log, job.earlier_log_file, is_widened=is_widened(job))
        self._logger.before_draw = transplant.before_draw
        self._context.earlier_names = transplant.earlier_names
        self._context.keeps_outputs_whole = True
        run.on_result = self._note_outputs
        with torch.nn.modules.module.register_module_forward_pre_hook(transplant.before_call):
            measured = inner()
        transplant.leave(job.log_file)
        return measured


class FirstOperations(_Logging):
    """`record` keeps these in the clone, for the day when a library has changed and cannot be run again."""

    is_brief = True

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        run.on_result = self._note_outputs
        measured = inner()
        assert measured.shadow
        file = self._process.assignment.checkout.caches.operation_log_of(measured.shadow.sha256)
        with tracer.paused(), suppress(BaselineError):
            write_atomically(file, pickle.dumps(self._logger.log), durable=False)
        return measured
