"""Telling the environment variables that a process read from those that it only saw listed."""

import os
from collections.abc import Callable

from baselinekit.model.dependencies import ALL_VARIABLES
from baselinekit.tracing import callers
from baselinekit.tracing.callers import Caller
from baselinekit.tracing.events import Event
from baselinekit.tracing.places import Places


class VariablesRead:
    def __init__(self, places: Places, note: Callable[[Event, str], None]) -> None:
        self._places, self._note = places, note
        self._to_be_copied: list[str] = []
        """What a copy of the latest listing would still read, from last to first."""
        self._copier = ""
        """The installed package whose import made that listing, if one did."""

    def on_listing(self) -> None:
        self._to_be_copied = list(os.environ)[::-1]
        self._copier = callers.package_being_imported(self._places)
        if self._copier:  # It is looking for its own settings, as fsspec does for `FSSPEC_*`.
            self._note(Event.VARIABLE_READ, f"{self._copier.upper()}*")
        elif callers.caller(self._places) is Caller.PROJECT:
            self._note(Event.VARIABLES_LISTED, "")

    def on_read(self, name: str) -> None:
        if self._to_be_copied[-1:] != [name]:
            self._to_be_copied.clear()
            self._note(Event.VARIABLE_READ, name)
            return
        self._to_be_copied.pop()
        if self._copier and self._copier == callers.package_being_imported(self._places):
            return
        self._note(Event.VARIABLE_READ, name)
        if not self._to_be_copied:  # It has read them all, and would have read a new one too.
            self._note(Event.VARIABLE_READ, ALL_VARIABLES)
