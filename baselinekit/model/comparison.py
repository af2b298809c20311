"""What a comparison found. Needs no NumPy, so that results can be reported without it."""

import math
import os
from dataclasses import dataclass, replace

from baselinekit.model.names_of_outputs import is_gradient, is_of_a_call
from baselinekit.model.shadows import Cause, JudgedBy
from baselinekit.wording import counted

SHOWN_CHARACTERS = 40
OTHER_TEXT = "has other text"
"""The note for an output of which only checks are there to compare."""


@dataclass(frozen=True)
class Drift:
    """How one output differs from its baseline."""

    name: str
    passed: bool = True
    moved: bool = False
    """Whether any bit differs."""
    note: str = ""
    """A difference that is no distance: another shape, a missing tensor, a NaN."""
    note_without_text: str = ""
    """Set if the note quotes an output's text."""
    error: float = 0.0
    """The largest absolute error. For a sketch, what the error must at least be."""
    bound: float = 0.0
    relative_error: float = 0.0
    """`error` over the baseline's largest magnitude."""
    ulps: float = 0.0
    share: float = 0.0
    """The share of elements (for a sketch, of blocks) that are out of tolerance."""
    index: tuple[int, ...] | None = None
    before: float | None = None
    after: float | None = None
    finite: bool = True
    report_only: bool = False
    is_only_of_signs: bool = False
    """Whether the magnitudes are as they were."""
    sketch: bool = False
    smallest_visible: float | None = None
    """For a sketch, the smallest error of a single element that it sees."""

    @property
    def severity(self) -> float:
        if self.note or (self.error and not self.bound):
            return math.inf
        return self.error / self.bound if self.error else 0.0

    def in_public(self) -> "Drift":
        return replace(self, note=self.note_without_text or self.note)

    def summary(self) -> str:
        if self.note:
            return f"{self.name} {self.note}"
        if self.index == () and self.before is not None and self.after is not None:
            return f"{self.name} {transition(self.before, self.after)}"
        if self.is_only_of_signs and not self.passed:
            return f"{self.name} differs only in signs"
        if not self.error:
            return f"{self.name} has other bits" + (", by less than its sketch measures" * self.sketch)
        if self.passed or not self.bound:
            return f"{self.name} off by {number(self.error)}"
        return f"{self.name} off by {number(self.error)}, {times(self.severity)} the bound"


@dataclass(frozen=True)
class Comparison:
    """The outcome of comparing two sets of outputs."""

    tensors: tuple[Drift, ...]
    first_divergence: str | None = None
    """The first captured layer whose output is out of tolerance."""
    hint: str | None = None
    """What the shadows show, or else what the size of the error suggests. It never passes anything."""
    notes: tuple[str, ...] = ()
    cause: Cause | None = None
    """None without shadows."""
    headline: str = ""
    """The cause in words."""
    judged_by: JudgedBy = JudgedBy.RULE

    @property
    def passed(self) -> bool:
        return all(drift.passed for drift in self.tensors)

    @property
    def moved(self) -> bool:
        """Whether any bit differs."""
        return any(drift.moved for drift in self.tensors)

    def in_public(self) -> "Comparison":
        """The same, without quoting the text of any output."""
        return replace(self, tensors=tuple(drift.in_public() for drift in self.tensors))

    def worst(self) -> list[Drift]:
        """The outputs that moved: the loss, then failures before the rest, results first and the worst first."""
        moved = [drift for drift in self.tensors if drift.moved]
        return sorted(
            moved,
            key=lambda drift: (
                drift.name != "loss",
                drift.passed,
                is_gradient(drift.name) or drift.name.startswith("layers."),
                drift.is_only_of_signs,
                not is_of_a_call(drift.name),
                -drift.severity,
            ),
        )

    def summary(self) -> str:
        """Such as `loss 565.8 -> 560.0; logits off by 6.2e-4, 20x the bound`. Empty if no bit moved."""
        worst = self.worst()
        parts = [drift.summary() for drift in worst[:2]]
        if len(worst) > 2:
            parts.append(f"{counted(len(worst) - 2, 'more output')} moved")
        if self.first_divergence:
            parts.append(f"first at the layer {self.first_divergence}")
        return "; ".join(parts)


def number(value: float) -> str:
    return f"{value:.1e}".replace("e+00", "").replace("e-0", "e-").replace("e+0", "e") if value else "0"


def times(factor: float) -> str:
    rounded = float(f"{factor:.2g}")
    return f"{rounded:,.0f}x" if 10 <= rounded < 1e9 else f"{rounded:g}x"


def transition(before: float, after: float) -> str:
    """Both values, with as many digits as it takes to tell them apart."""
    digits = next((n for n in range(4, 17) if f"{before:.{n}g}" != f"{after:.{n}g}"), 17)
    return f"{before:.{digits}g} -> {after:.{digits}g}"


def first_other_character(old: str, new: str) -> int:
    return len(os.path.commonprefix([old, new]))  # noqa: RUF071 (these are no paths)


def was_and_is(old: str, new: str) -> str:
    first = first_other_character(old, new)
    return f"was {excerpt(old, first)}, is {excerpt(new, first)}"


def excerpt(text: str, around: int) -> str:
    start = max(0, around - SHOWN_CHARACTERS // 2) if len(text) > SHOWN_CHARACTERS else 0
    end = max(start, around) + SHOWN_CHARACTERS
    return f"{'...' if start else ''}{text[start:end]!r}{'...' if end < len(text) else ''}"
