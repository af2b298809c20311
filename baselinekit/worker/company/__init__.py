"""Running several keys of one file in turn in one process, for as long as each leaves it as it was loaded."""

import gc
import os
import sys
from contextlib import suppress

from baselinekit.model.measurements import Answer, Measured, MeasureJob
from baselinekit.tracing import tracer
from baselinekit.worker.company.process_state import ProcessState
from baselinekit.worker.company.project_state import ProjectState
from baselinekit.worker.context import KeyContext
from baselinekit.worker.process import JobProcess

MOST_KEYS = 100
"""For one process, since installed packages may keep a little of each."""


class Company:
    """Make it when the file is loaded, and before its first key runs."""

    def __init__(self, context: KeyContext, process: JobProcess, running: tracer.Tracer) -> None:
        self._process, self._tracer = process, running
        self._keys = 0
        self._temporary_paths = list(running.temporary_paths)
        running.end_loading()
        self._states: list[ProcessState | ProjectState] = []
        gc.disable()
        with tracer.paused(), suppress(Exception):  # An object that cannot be looked at must not fail a key.
            outside = ProcessState(process.places, context.named_packages)
            self._states = [
                outside,
                ProjectState(process.places, context.roots_of_state, outside.of_packages),
            ]
        gc.freeze()
        gc.enable()
        running.begin_key()

    def may_go_on(self, answer: Answer) -> bool:
        """Call when a key has ended. Tells whether the next one would find all as this one did."""
        job, self._keys = self._process.assignment.job, self._keys + 1
        assert isinstance(job, MeasureJob)
        # Only the command can screen an object, and so tell whether such a key has moved.
        if not (job.expects(answer) or (job.is_screened and isinstance(answer, Measured))):
            return False  # The next may have moved too, and would then have to run twice.
        is_the_last = self._keys == MOST_KEYS or not self._process.assignment.sharing.followers
        if is_the_last or self._tracer.has_fed_a_compiler or not self._states:
            return False
        self._tracer.end_key()
        with tracer.paused(), suppress(Exception):
            shares_a_folder = any(map(os.path.lexists, self._temporary_paths))
            if self._process.may_be_copied() and not shares_a_folder:
                return all(each.put_back() for each in self._states)
        return False

    def wait_for_next_key(self) -> None:
        with tracer.paused():
            gc.collect()
            gc.freeze()
            if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                torch.cuda.empty_cache()
            self._process.wait_for_next_job()
        self._tracer.begin_key(self._process.assignment.scratch)
