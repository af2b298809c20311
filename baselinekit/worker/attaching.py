"""Attaching an instrument, which watches or alters a key's run.

A new kind of run is a subclass of `Attached`, and its line in `Instrument`.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable

from baselinekit.model.measurements import Instrument, Measured
from baselinekit.worker.context import KeyContext
from baselinekit.worker.fixtures.measuring import KeyRun
from baselinekit.worker.process import JobProcess


class Attached(ABC):
    @abstractmethod
    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        """Attach to `context`, before any of the project is imported. The process may yet turn to another key."""

    @abstractmethod
    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        """Add to the answer of `inner`, which runs the key under the instruments that the job lists earlier."""


def attach(instrument: Instrument, context: KeyContext, process: JobProcess) -> Attached:
    kind: type[Attached] = pkgutil.resolve_name(f"baselinekit.worker.{instrument.value}")
    return kind(context, process)
