"""The instruments that log a key's operations."""

import os
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from baselinekit.authoring.leaves import leaves
from baselinekit.errors import BaselineError
from baselinekit.files import write_atomically
from baselinekit.model.measurements import Measured, MeasureJob, is_widened
from baselinekit.model.operation_logs import OperationLog
from baselinekit.tracing import tracer
from baselinekit.worker.attaching import Attached
from baselinekit.worker.context import KeyContext, Relay
from baselinekit.worker.fixtures.measuring import KeyRun
from baselinekit.worker.instruments.operations.logger import OperationLogger
from baselinekit.worker.instruments.operations.transplanting import Transplant
from baselinekit.worker.process import JobProcess


class _Logging(Attached):
    is_brief: bool

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context, self._process = context, process
        logger = OperationLogger(
            process.places, is_widened=is_widened(process.assignment.job), is_brief=self.is_brief
        )
        self._logger: OperationLogger = context.enter_context(logger)
        context.on_launch, context.traces_kernels = logger.on_launch, not self.is_brief

    def _note_outputs(self, result: object) -> None:
        tensors = (value for _, value in leaves(result, convert=False) if isinstance(value, torch.Tensor))
        self._logger.log.outputs |= self._logger.positions_of(tensors)


class AllOperations(_Logging, Relay):
    """The key runs with the weights of an earlier run, if its job names that one's log."""

    is_brief = False

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        job = self._process.assignment.job
        assert isinstance(job, MeasureJob)
        self._logger.log.rank = self._context.rank
        earlier_file = job.earlier_log_file and self._file_of_rank(job.earlier_log_file)
        with tracer.paused():  # The earlier run may have had fewer ranks.
            earlier_file = earlier_file if os.path.exists(earlier_file) else job.earlier_log_file
        self._transplant = transplant = Transplant(self._logger.log, earlier_file, is_widened=is_widened(job))
        self._log_file = job.log_file
        self._context.relays.append(self)
        self._logger.before_draw = transplant.before_draw
        self._context.earlier_names = transplant.earlier_names
        self._context.keeps_outputs_whole = True
        run.on_result = self._note_outputs
        with torch.nn.modules.module.register_module_forward_pre_hook(transplant.before_call):
            measured = inner()
        transplant.leave(job.log_file)
        return measured

    def _file_of_rank(self, file: str) -> str:
        return f"{file}.rank{self._context.rank}" if self._context.rank else file

    def pack(self, outputs: Mapping[str, Any]) -> OperationLog:
        self._note_outputs(outputs)
        if self._context.rank:
            self._transplant.leave(self._file_of_rank(self._log_file))
        return replace(self._logger.log, rank=self._context.rank, of_other_ranks=[])

    def unpack(self, packed: OperationLog, outputs: Mapping[str, Any]) -> None:
        self._logger.log.of_other_ranks.append(packed)


class FirstOperations(_Logging):
    """`record` keeps these in the clone, for the day when a library has changed and cannot be run again."""

    is_brief = True

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        self._logger.restore_later(self._context.of_key)
        run.on_result = self._note_outputs
        measured = inner()
        if not measured.shadow:
            return measured
        file = self._process.assignment.checkout.caches.operation_log_of(measured.shadow.sha256)
        with tracer.paused(), suppress(BaselineError):
            write_atomically(file, pickle.dumps(self._logger.log), durable=False)
        return measured
