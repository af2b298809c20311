"""Saying why a fixture failed, in the user's own frames."""

import traceback

from baselinekit.errors import BaselineError
from baselinekit.tracing.places import Places

SHOWN_FRAMES = 4


class CannotVouch(Exception):
    """Says why the shadow does not stand for the real run."""


class Unavailable(Exception):
    """Says why the platform is not here."""


class Skipped(Exception):
    """Says why pytest skipped a test, or its whole file."""


class NothingToKeep(Exception):
    """The test passed, and called no module."""


def describe(error: BaseException, places: Places) -> str:
    text = str(error).strip()[:1500]
    if isinstance(error, BaselineError):
        lines = [text]
    elif isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        lines = [
            f"it ran out of memory: {text.partition('. GPU')[0]}",
            "Shrink the fixture, or lower --jobs.",
        ]
    else:
        lines = [f"it raised {type(error).__name__}: {text}".removesuffix(": ")]
    if "does not have a deterministic implementation" in text:
        lines = [
            lines[0].partition(", but you")[0] + ".",
            "Pass deterministic=False to the fixture to allow it.",
        ]
    frames = []
    for frame in traceback.extract_tb(error.__traceback__):
        if file := places.in_repository(frame.filename):
            frames.append(f"  at {file}:{frame.lineno} in {frame.name}: {frame.line}")
    return "\n".join([*lines, *frames[-SHOWN_FRAMES:]]).replace(places.root, "")
