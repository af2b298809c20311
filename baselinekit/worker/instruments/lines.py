"""Seeing which of the project's lines a key runs."""

import glob

import coverage

from baselinekit.tracing import tracer
from baselinekit.tracing.places import Places


class Lines:
    def __init__(self, places: Places) -> None:
        self._places = places
        with tracer.paused():
            self._coverage = coverage.Coverage(
                data_file=None, config_file=False, include=[glob.escape(places.root) + "**"]
            )
            self._coverage.set_option("run:disable_warnings", ["no-data-collected", "already-imported"])
            self._coverage.start()

    def stop(self) -> dict[str, list[int]]:
        with tracer.paused():
            self._coverage.stop()
            data = self._coverage.get_data()
            names = {path: self._places.in_repository(path) for path in data.measured_files()}
            return {name: data.lines(path) or [] for path, name in names.items() if name}
