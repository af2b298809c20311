"""Saying why a fixture failed, in the user's own frames."""

import traceback
from dataclasses import replace

from baselinekit.errors import BaselineError, NotFinite
from baselinekit.model.failures import Failed, FailureKind
from baselinekit.model.shadows import NoShadow, WhyNoShadow
from baselinekit.tracing.places import Places
from baselinekit.worker.torch_errors import is_out_of_memory, lacks_deterministic_form

SHOWN_FRAMES = 4


class CannotVouch(Exception):
    """The shadow does not stand for the real run."""

    def __init__(self, kind: NoShadow, detail: str = "", *, error: str = "") -> None:
        self.why = WhyNoShadow(kind, detail, error)
        super().__init__(str(self.why))


class Unavailable(Exception):
    """Says why the platform is not here."""


class Skipped(Exception):
    """Says why pytest skipped a test, or its whole file."""


class NothingToKeep(Exception):
    """The test passed, and called no module."""


def failure_of(error: BaseException, places: Places) -> Failed:
    failed = _without_frames(error)
    lines, place = [], ""
    for frame in traceback.extract_tb(error.__traceback__):
        if file := places.in_repository(frame.filename):
            place = f"{file}:{frame.lineno} in {frame.name}"
            lines.append(f"  at {place}: {frame.line}")
    text = "\n".join([failed.error, *lines[-SHOWN_FRAMES:]]).replace(places.root, "")
    return replace(failed, error=text, place=place)


def _without_frames(error: BaseException) -> Failed:
    text, name = str(error).strip()[:1500], type(error).__name__
    if isinstance(error, BaselineError):
        return Failed(
            text, kind=FailureKind.NOT_FINITE if isinstance(error, NotFinite) else FailureKind.OTHER
        )
    if is_out_of_memory(error):
        advice = "Shrink the fixture, or lower --jobs."
        return Failed(
            f"it ran out of memory: {text.partition('. GPU')[0]}\n{advice}", kind=FailureKind.OUT_OF_MEMORY
        )
    said = f"it raised {name}: {text}".removesuffix(": ")
    if lacks_deterministic_form(error):
        said = f"{said.partition(', but you')[0]}.\nPass deterministic=False to the fixture to allow it."
    return Failed(said, kind=FailureKind.RAISED, exception=name)
