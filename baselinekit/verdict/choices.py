"""Whether the choices that rounding has flipped were near ties by the baseline's own precision, and as rare."""

import math

from baselinekit.model.shadows import INTEGER_CASTS, READ_OUT, Choices, Precision

_BY_CHANCE = 2
"""So many more flips than expected are no surprise. One swap of two ranks counts as two."""
_NEAR_TIES_FOR_A_FLIP = 5
"""The same precision flips about one near tie in 25. This leaves room for a refactor that rounds more."""
_TIMES_AS_MANY = 3
_TIMES_AS_MANY_TIES = 4
_PERCENT_BY_CHANCE = 12


def unexplained_flips(old: Precision, new: Precision) -> str:
    """In words, for the kind that has the most beyond what the baseline allows. Empty if none has."""
    excesses = []
    for kind, now in new.choices.items():
        before = _counterpart(kind, old, new)
        growth = max(1.0, now.count / before.count) if before.count else 1.0
        excess = now.flipped - growth * _flips_allowed(before)
        has_more_ties = now.near_ties > growth * _TIMES_AS_MANY_TIES * (before.near_ties + _BY_CHANCE)
        # Exact ties count among the near ones, and can hide that the errors behind them have grown.
        has_more_ties |= read_out_growth(old, new) > _TIMES_AS_MANY_TIES
        is_unexplained = (
            excess > 0
            or now.flip_percent > _percent_allowed(before)
            or (has_more_ties and now.flipped > before.flipped)
        )
        if is_unexplained and kind != INTEGER_CASTS:
            excesses.append((excess, describe(kind, now, before.flipped)))
    return max(excesses, default=(0, ""))[1]


def read_out_growth(old: Precision, new: Precision) -> float:
    """How many times the error has grown in the floats that choices are made from."""
    return new.distances.get(READ_OUT, 0.0) / old.distances.get(READ_OUT, math.inf)


def _counterpart(kind: str, old: Precision, new: Precision) -> Choices:
    """A refactor may make the same choices by another operation, as `topk` does those of `argmax`."""
    gone = [each for name, each in old.choices.items() if name not in new.choices and name != INTEGER_CASTS]
    return sum(gone, old.choices.get(kind, Choices()))


def _flips_allowed(before: Choices) -> float:
    by_near_ties = min(before.near_ties, before.near_ties / _NEAR_TIES_FOR_A_FLIP + _BY_CHANCE)
    halfway_to_all = (before.flipped + before.count) / 2
    return max(by_near_ties, min(as_rare_as(before.flipped), halfway_to_all) if before.flipped else 0)


def _percent_allowed(before: Choices) -> float:
    """In one call, so that the near ties of other calls lend it nothing."""
    return max(_TIMES_AS_MANY * before.flip_percent, before.tie_percent / 2) + _PERCENT_BY_CHANCE


def as_rare_as(flips: int) -> int:
    """The most flips that are about as rare as these."""
    return _TIMES_AS_MANY * (flips + 1)


def lost_integers(old: Precision, new: Precision) -> str:
    """Empty unless more integers are cast to a float that cannot hold them, or are mixed up in one."""
    for kind in sorted(new.flips_of_whole_numbers & new.choices.keys()):
        flipped_before = _counterpart(kind, old, new).flipped
        if new.choices[kind].flipped > (as_rare_as(flipped_before) if flipped_before else 0):
            return describe(kind, new.choices[kind], flipped_before)
    before, now = (each.choices.get(INTEGER_CASTS, Choices()) for each in (old, new))
    if not now.flipped or (before.flipped and now.flipped <= as_rare_as(before.flipped)):
        return ""
    where = f" in `{now.function}`" if now.function else ""
    return (
        f"{now.flipped:,} of {now.count:,} integers{where} are now cast to a float that cannot hold them, and "
        f"{_number(before.flipped)} were before"
    )


def describe(kind: str, now: Choices, flipped_before: int) -> str:
    where = f" in `{now.function}`" if now.function else ""
    before = _number(flipped_before)
    share = f"{now.flipped:,} of {now.count:,} choices of `{kind}`{where}"
    return f"{share} now differ from float64's, and {before} did before"


def _number(count: int) -> str:
    return f"{count:,}" if count else "none"
