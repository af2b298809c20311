"""Seeing which of the project's lines a key runs."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import coverage

from baselinekit.model.measurements import Measured
from baselinekit.tracing import tracer
from baselinekit.worker.attaching import Attached
from baselinekit.worker.context import KeyContext, Relay
from baselinekit.worker.fixtures.measuring import KeyRun
from baselinekit.worker.process import JobProcess


class Lines(Attached, Relay):
    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._places = process.places
        # coverage.py's globs have no escapes, so any character stands for each that would be special.
        below_root = re.sub(r"[\[\]*]", "?", process.places.root) + "**"
        with tracer.paused():
            self._coverage = coverage.Coverage(data_file=None, config_file=False, include=[below_root])
            self._coverage.set_option("run:disable_warnings", ["no-data-collected", "already-imported"])
            self._coverage.start()
        context.callback(self._coverage.stop)
        context.relays.append(self)
        self._lines: dict[str, list[int]] = {}

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        measured = inner()
        self.unpack(self.pack({}), {})
        return replace(measured, lines=self._lines)

    def unpack(self, packed: dict[str, list[int]], outputs: Mapping[str, Any]) -> None:
        for name, lines in packed.items():
            self._lines[name] = sorted({*self._lines.get(name, ()), *lines})

    def pack(self, outputs: Mapping[str, Any]) -> dict[str, list[int]]:
        lines = {}
        with tracer.paused():
            self._coverage.stop()
            data = self._coverage.get_data()
            for path in data.measured_files():
                if (name := self._places.in_repository(path)) and os.path.isfile(path):
                    lines[name] = data.lines(path) or []
        return lines
