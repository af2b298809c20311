"""The order in which two runs and their shadows are judged."""

import numpy as np
import pytest

from baselinekit import Tolerance
from baselinekit.authoring.outputs import flatten
from baselinekit.compare.shadows import Side, compare_with_shadows
from baselinekit.model.shadows import Precision
from baselinekit.model.tolerance import Terms

VALUES = np.linspace(1, 2, 32, dtype="float32")


def side(real=0.0, shadow=0.0, distance=1e-7, *, elements=None, has_flipped=False, **others):
    """`others` are pairs of a real output and its shadow."""
    runs = [
        flatten(
            {"y": VALUES + np.float32(shift), **{name: pair[at] for name, pair in others.items()}},
            "float32",
            allow_nonfinite=True,
        )
        for at, shift in enumerate((real, shadow))
    ]
    return Side(*runs, Precision({"y": distance}, elements or {}, has_flipped))


def judged(old, new, **tolerance):
    comparison = compare_with_shadows(old, new, Terms(tolerance))
    return comparison.passed, comparison.cause, comparison.judged_by


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (side(), side(1e-6, 1e-6), (False, "logic", "shadow")),
        (side(), side(1e-6, 0, 1e-6), (True, "rounding", "shadow")),
        (side(), side(2e-5, 0, 1e-5), (False, "precision", "shadow")),
        (side(), side(1e-4, 0, 3e-6), (False, "precision", "shadow")),
        (side(0.1, 0, 0.05), side(-0.3, 0, 0.2), (True, "rounding", "shadow")),
        (side(1e-2, 0, 5e-3), side(), (False, "precision", "shadow")),
        (side(token=(1, 1)), side(token=(2, 1), has_flipped=True), (True, "rounding", "shadow")),
        (side(token=(1, 1)), side(token=(2, 1)), (False, None, "rule")),
        (side(token=(1, 1)), side(token=(2, 2), has_flipped=True), (False, "logic", "shadow")),
        (side(zero=(0.0, 1e-17)), side(1e-6, zero=(0.0, 4e-17)), (True, "rounding", "shadow")),
        (side(tiny=(1e-17, 1e-17)), side(tiny=(4e-17, 4e-17)), (False, "logic", "shadow")),
    ],
)
def test_the_cause(old, new, expected):
    assert judged(old, new) == expected


def test_an_operation_counts_only_if_it_has_moved_to_16_bits():
    old = side(elements={"float32": {"rsqrt": 8, "mul": 64}, "bfloat16": {"mul": 64}})
    lost_upcast = side(1e-6, elements={"float32": {"mul": 64}, "bfloat16": {"rsqrt": 8, "mul": 64}})
    fused = side(1e-6, elements={"bfloat16": {"native_layer_norm": 64, "mul": 96}})
    assert judged(old, lost_upcast) == (False, "precision", "shadow")
    assert judged(old, fused) == (True, "rounding", "shadow")


def test_an_output_that_is_not_judged_hides_nothing_of_the_others():
    old, new = side(note=("a", "a")), side(1e-2, 0, 5e-3, note=("b", "b"))
    assert judged(old, new, note=Tolerance(report_only=True)) == (False, "precision", "shadow")


def test_a_stated_tolerance_decides_both_ways():
    assert judged(side(), side(1e-3, 1e-3), y=Tolerance(atol=1e-2)) == (True, "logic", "tolerance")
    assert judged(side(), side(1e-6), y=Tolerance(exact=True)) == (False, "rounding", "tolerance")
