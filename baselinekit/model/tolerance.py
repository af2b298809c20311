"""Overrides of the comparison rule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from baselinekit.errors import BaselineError


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """How far an output may move before it is `changed`. Give one of the following.

    Args:
        atol, rtol: Allow `atol + rtol * |baseline|` for each element, as NumPy does. The one left out is 0.
            Integers may move by `atol` alone.
        k: Keep the default rule, `k * eps * scale`, with this `k`.
        exact: Require equal bits wherever the environment is the recorded one. Elsewhere the usual
            rule applies, or the `k`, `atol` and `rtol` given beside it.
        report_only: Show a difference, and never judge it.
    """

    # `int` keeps a whole number whole when it is read back from JSON, and so a ref's bytes as they are.
    atol: int | float | None = None
    rtol: int | float | None = None
    k: int | float | None = None
    exact: bool = False
    report_only: bool = False

    def __post_init__(self) -> None:
        for name in ("atol", "rtol", "k"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, (int, float)) and 0 <= value < math.inf):
                raise BaselineError(f"Tolerance({name}={value!r}): expected a finite number, zero or more.")
        for name in ("exact", "report_only"):
            if getattr(self, name) not in (True, False):
                raise BaselineError(f"Tolerance({name}={getattr(self, name)!r}): expected True or False.")
            object.__setattr__(self, name, bool(getattr(self, name)))
        if self.k is not None and self.is_elementwise:
            raise BaselineError("Tolerance takes either k or atol/rtol. Drop one of them.")
        if self.report_only and (self.exact or self.k is not None or self.is_elementwise):
            raise BaselineError("Tolerance(report_only=True) judges nothing. Drop its other arguments.")

    @property
    def is_elementwise(self) -> bool:
        return self.atol is not None or self.rtol is not None


Tolerances = Mapping[str, Tolerance]
"""Overrides by output name, group (`grads`) or glob. `*` is the whole fixture."""


@dataclass(frozen=True)
class Terms:
    """All that a comparison goes by, besides the outputs."""

    tolerance: Tolerances = field(default_factory=dict)
    same_machine: bool = True
    in_float64: bool = False
    """Whether the baseline is known to have been computed in float64 throughout."""
    on_accelerator: bool = False
    """Whether the hardware may round more coarsely than the code says, as with TF32."""
    repeats_exactly: bool = False
    """Whether the same code would give the baseline's bits here. In 16 bits the rule then allows one step."""
    layers_are_captured: bool = False
    """Then they only locate a change."""


def is_stated(rule: Tolerance, *, same_machine: bool) -> bool:
    """Whether it replaces the default here, which a bare `exact` does only on the recorded machine."""
    return rule != Tolerance() and (same_machine or rule != Tolerance(exact=True))


def normalise(given: object) -> Tolerances:
    """What a fixture gave as `tolerance`, as a table."""
    if given is None:
        return {}
    table = {"*": given} if isinstance(given, Tolerance) else given
    if not isinstance(table, Mapping) or not all(
        isinstance(name, str) and isinstance(value, Tolerance) for name, value in table.items()
    ):
        raise BaselineError(
            f"tolerance={given!r}: expected a baselinekit.Tolerance, or a dict of them by output name."
        )
    return {} if table == {"*": Tolerance()} else dict(table)


def covers(pattern: str, name: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, pattern + ".*")


def tolerance_for(name: str, table: Tolerances) -> Tolerance:
    """The override with the longest pattern that covers `name`."""
    patterns = [pattern for pattern in table if covers(pattern, name)]
    best = max(patterns, key=lambda pattern: (len(pattern.replace("*", "")), pattern), default=None)
    return Tolerance() if best is None else table[best]


def to_json(table: Tolerances) -> dict[str, dict[str, Any]]:
    return {
        name: {
            option: value for option, value in vars(rule).items() if value is not None and value is not False
        }
        for name, rule in table.items()
    }


def from_json(data: Mapping[str, Mapping[str, Any]]) -> Tolerances:
    return {name: Tolerance(**fields) for name, fields in data.items()}


def describe(table: Tolerances) -> str:
    rules = [
        f"{name}: " + (" ".join(f"{option}={value}" for option, value in fields.items()) or "default")
        for name, fields in sorted(to_json(table).items())
    ]
    return ", ".join(rules) or "default"


def describe_change(old: Tolerances, new: Tolerances) -> str:
    return "" if old == new else f"tolerance {describe(old)} -> {describe(new)}"
