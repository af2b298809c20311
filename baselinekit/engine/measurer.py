"""The one way in which anything runs."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from baselinekit.checkout import Checkout
from baselinekit.model.failures import Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key
from baselinekit.model.measurements import ImportJob, MeasureJob, TimeJob
from baselinekit.model.sides import Side

AnyJob = TypeVar("AnyJob", ImportJob, MeasureJob, TimeJob)


class Measurer(Protocol):
    """Where declarations and measurements come from: processes, or bundles."""

    side: Side
    """The one that the command is about, which the other attributes describe."""

    @property
    def checkout(self) -> Checkout: ...

    @property
    def fixture_files(self) -> Sequence[str]: ...

    def why_absent(self, platform: str) -> str:
        """Empty unless the platform is certainly not here."""

    def why_not_here(self, key: Key, declaration: Declaration) -> Unmeasured | None:
        """None unless the key certainly cannot be measured."""

    def measure(self, side: Side, jobs: Sequence[AnyJob]) -> Mapping[AnyJob, Any]:
        """Each job's answer is `Imported`, `Measured` or `Timed`, or else `Failed` or `Unmeasured`."""

    def read_object(self, sha256: str) -> bytes:
        """An object that one of its measurements names."""
