"""The order in which two runs and their shadows are judged."""

import numpy as np
import pytest

from baselinekit import Tolerance
from baselinekit.authoring.outputs import flatten
from baselinekit.model.shadows import Choices, Precision
from baselinekit.model.tolerance import Terms
from baselinekit.verdict.precision import ShadowedRun
from baselinekit.verdict.shadows import compare_with_shadows

VALUES = np.linspace(1, 2, 32, dtype="float32")
PASSES, LOGIC, PRECISION = (
    (True, "rounding", "shadow"),
    (False, "logic", "shadow"),
    (False, "precision", "shadow"),
)


def side(real=0.0, shadow=0.0, *, elements=None, argmax=None, **others):
    """`real` and `shadow` shift the output `y`. `others` are pairs of a real output and its shadow."""
    runs = [
        flatten(
            {"y": VALUES + np.float32(shift), **{name: pair[at] for name, pair in others.items()}},
            "float32",
            allow_nonfinite=True,
        )
        for at, shift in enumerate((real, shadow))
    ]
    precision = Precision(
        errors={"y": abs(real - shadow)},
        elements=elements or {},
        choices={"argmax": argmax} if argmax else {},
        has_flipped=bool(argmax and argmax.flipped),
    )
    return ShadowedRun(*runs, precision)


def judged(old, new, **tolerance):
    comparison = compare_with_shadows(old, new, Terms(tolerance))
    return comparison.passed, comparison.cause, comparison.judged_by


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (side(), side(1e-6, 1e-6), LOGIC),
        (side(), side(1e-6), PASSES),
        (side(), side(2e-5), PRECISION),
        (side(0.02), side(-0.06), PASSES),
        (side(1e-2), side(), PRECISION),
        (side(1), side(-1.5), PASSES),  # It was mostly rounding already, so only its shadow counts.
        (side(0.1), side(-1.5), (False, None, "rule")),
        (side(token=(1, 1)), side(token=(2, 1)), (False, None, "rule")),
        (side(token=(1, 1)), side(token=(2, 2), argmax=Choices(1, 1, 1)), LOGIC),
        (side(zero=(0.0, 1e-17)), side(1e-6, zero=(0.0, 4e-17)), PASSES),
        (side(tiny=(1e-17, 1e-17)), side(tiny=(4e-17, 4e-17)), LOGIC),
    ],
)
def test_the_cause(old, new, expected):
    assert judged(old, new) == expected


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        (Choices(64, 0, 1), Choices(64, 1, 1), PASSES),
        (Choices(64, 0, 0), Choices(64, 1, 1), PRECISION),
        (Choices(999, 2, 50), Choices(999, 6, 70), PASSES),
        (Choices(999, 2, 50), Choices(999, 40, 300), PRECISION),
        (Choices(16, 0, 7), Choices(16, 4, 13), PRECISION),
        (Choices(128, 0, 6), Choices(128, 1, 50), PRECISION),
        (Choices(8, 2, 4), Choices(8, 8, 8), PRECISION),
    ],
)
def test_a_flipped_choice_is_rounding_only_if_it_was_a_near_tie_and_is_as_rare(before, now, expected):
    assert judged(side(token=(1, 1), argmax=before), side(token=(2, 1), argmax=now)) == expected


def test_an_operation_counts_only_if_it_has_moved_to_16_bits():
    old = side(elements={"float32": {"rsqrt": 8, "mul": 64}, "bfloat16": {"mul": 64}})
    lost_upcast = side(1e-6, elements={"float32": {"mul": 64}, "bfloat16": {"rsqrt": 8, "mul": 64}})
    fused = side(1e-6, elements={"bfloat16": {"native_layer_norm": 64, "mul": 96}})
    assert judged(old, lost_upcast) == PRECISION
    assert judged(old, fused) == PASSES


def test_an_output_that_is_not_judged_hides_nothing_of_the_others():
    old, new = side(note=("a", "a")), side(1e-2, note=("b", "b"))
    assert judged(old, new, note=Tolerance(report_only=True)) == PRECISION


def test_a_stated_tolerance_decides_both_ways():
    assert judged(side(), side(1e-3, 1e-3), y=Tolerance(atol=1e-2)) == (True, "logic", "tolerance")
    assert judged(side(), side(1e-6), y=Tolerance(exact=True)) == (False, "rounding", "tolerance")
