"""Running one key's fixture, for its outputs or for its time."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from baselinekit.compare import sketches
from baselinekit.config import Platform
from baselinekit.errors import BaselineError
from baselinekit.model import tolerance
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, Metric, Timed, Timing
from baselinekit.model.tolerance import Tolerances
from baselinekit.store import objects
from baselinekit.tracing import tracer
from baselinekit.tracing.journal import Event
from baselinekit.tracing.places import Places
from baselinekit.worker import devices, outputs, timing
from baselinekit.worker.case import Case, Timer
from baselinekit.worker.declare import Fixture, point_name
from baselinekit.worker.request import Request

Params = Mapping[str, Any]


class KeyRun:
    def __init__(
        self, key: Key, fixture: Fixture, platform: Platform, request: Request, places: Places
    ) -> None:
        self._key = key
        self._fixture = fixture
        self._device = platform.device
        self._request = request
        self._places = places
        self._params = {**(fixture.op.params if fixture.op else {}), **fixture.variants[key.variant]}
        self._points = fixture.op.points if fixture.op else ({},)
        """Those of the tuning space. A fixture that has none has one empty point."""
        self.timeout = fixture.timeout or request.config.timeout

    def measure(self, platform_facts: Mapping[str, str]) -> Measured:
        fixture = self._fixture
        if not fixture.deterministic:
            devices.set_determinism("warn")
        for pattern in fixture.depends:
            tracer.note(Event.GLOB_DECLARED, self._request.checkout.from_project(pattern))
        tracer.note_path(Event.CASE_USED, fixture.case_file or None)
        objects_by_point = {point_name(point): self._write_object(point) for point in self._points}
        first = next(iter(objects_by_point.values()))
        return Measured(
            first,
            points={point: name for point, name in objects_by_point.items() if name != first},
            tolerance=self._tolerance(),
            environment={**self._environment(), **platform_facts},
            provenance={**(fixture.op.provenance if fixture.op else {}), "timeout": self.timeout},
        )

    def time(self, seconds: float) -> Timed:
        devices.set_determinism("default")
        return Timed(tuple(self._time_point(point, seconds) for point in self._points), self._environment())

    def _case(self, point: Params, timer: Timer | None = None) -> Case:
        return Case(self._key, self._device, {**self._params, **point}, timer)

    def _call(self, case: Case) -> object:
        function = self._fixture.function
        devices.seed(self._device)
        result = function(case) if inspect.signature(function).parameters else function()
        devices.synchronise(self._device)
        return result

    def _write_object(self, point: Params) -> str:
        fixture, case = self._fixture, self._case(point)
        kept = outputs.flatten(self._call(case), case.precision, allow_nonfinite=fixture.allow_nonfinite)
        if fixture.op:
            from baselinekit.worker.ops import check_outputs

            check_outputs(fixture.op, kept.tensors, fixture.case_file)
        if fixture.store != "full":
            kept = sketches.within_budget(kept)
        megabytes = sum(tensor.raw.nbytes for tensor in kept.tensors.values()) / 1e6
        limit = self._request.config.max_object_mb
        if megabytes > limit:
            raise BaselineError(
                f'its object would take {megabytes:.1f} MB, past the limit of {limit:g} MB. Drop store="full" to '
                "keep sketches, return less, or raise max_object_mb in the config, with lfs = true for Git LFS."
            )
        with tracer.paused():
            return objects.write(kept, Path(self._request.scratch))

    def _tolerance(self) -> Tolerances:
        """One for all the tuning points, so its function gets the case without any."""
        given = self._fixture.tolerance
        if not callable(given):
            return tolerance.normalise(given)
        try:
            return tolerance.normalise(given(self._case({})))
        except KeyError as error:
            if error.args[:1] not in [(axis,) for axis in self._points[0]]:
                raise
            raise BaselineError(
                f"its tolerance function reads {error}, which belongs to a tuning point, and all points share one "
                "tolerance. If this worked before, baselinekit's upgrade is the cause: it used to pass the last "
                "point. Put that point's value in the function, and run `baselinekit verify`."
            ) from None

    def _environment(self) -> dict[str, str]:
        return devices.describe(self._device, self._request.config.threads, self._places)

    def _time_point(self, point: Params, seconds: float) -> Timing:
        samples: list[float] = []
        metrics = list(self._fixture.op.metrics if self._fixture.op else ())

        def timer(step: Callable[[], object], items: float | None) -> None:
            if samples:
                raise BaselineError("it calls case.timed twice. Time one step, and make the other a variant.")
            samples.extend(timing.samples(step, self._device, seconds))
            if items:
                metrics.append(Metric("items", "items/s", float(items)))

        self._call(self._case(point, timer))
        if not samples:  # It marks no step, so the whole fixture is one.
            timer(lambda: self._call(self._case(point)), None)
        return Timing(point_name(point), tuple(samples), tuple(metrics), {**self._params, **point})
