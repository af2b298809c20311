"""Why a run gave no outputs.

The text of an error or a skip may quote a password, so it is only ever shown on the terminal. Whatever is
committed or posted has the kind alone.
"""

from dataclasses import dataclass
from enum import Enum

SKIPPED = "pytest skipped it"
EXCEPTED = "not recorded yet"
"""Of a test that `record --except` has passed over."""


class FailureKind(str, Enum):
    RAISED = "raised"
    OUT_OF_MEMORY = "ran out of memory"
    TIMED_OUT = "timed out"
    CRASHED = "crashed"
    NOT_FINITE = "gave NaN or infinity"
    NOT_REPEATABLE = "does not repeat"
    OTHER = "failed"


@dataclass(frozen=True)
class Failed:
    """It raised, crashed or hung, or is declared wrongly."""

    error: str
    ran_now: bool = True
    kind: FailureKind = FailureKind.OTHER
    exception: str = ""
    """The name of the class that it raised."""
    place: str = ""
    """The project's innermost frame, such as `model.py:7 in forward`."""

    @property
    def in_public(self) -> str:
        """Such as `raised ConnectionError`."""
        return f"{self.kind.value} {self.exception}".strip()


@dataclass(frozen=True)
class Unmeasured:
    """It cannot run here."""

    why: str
    is_skipped: bool = False
    """By pytest."""
    lacks_platform: bool = False
    """As only the key's own process could tell."""
    lacks_device: bool = False
    """As could be told without running anything."""
    has_nothing_to_keep: bool = False
    """Such a test has no key."""
    is_due_to_the_change: bool = False
    """Whether the code that its baseline is of does run here."""
    is_out_of_time: bool = False
    """Whether the hook did not wait for it."""
    warnings: tuple[str, ...] = ()
    """About what such a test gave, and could not be kept."""

    @property
    def in_public(self) -> str:
        return SKIPPED if self.is_skipped else self.why


OUT_OF_TIME = Unmeasured("the hook's time ran out (hook_budget in the config)", is_out_of_time=True)
PUT_BACK = Unmeasured("other jobs went first", is_out_of_time=True)
"""Such a job may be asked for again."""
SHADOW_TOO_SLOW = Unmeasured(
    "its shadow is too slow for a hook (hook_seconds in the config)", is_out_of_time=True
)


def why_no_outputs(measurement: Failed | Unmeasured) -> str:
    """For the terminal."""
    return measurement.error if isinstance(measurement, Failed) else measurement.why
