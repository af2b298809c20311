"""Masks, huge values and float64 widen no bound, in whole tensors or in sketches."""

import numpy as np
import pytest

from baselinekit import Tolerance, compare_outputs
from baselinekit.authoring.draws import Draws
from baselinekit.authoring.outputs import flatten
from baselinekit.model.tolerance import Terms
from baselinekit.store import objects
from baselinekit.verdict.rule import compare
from baselinekit.verdict.sketches import within_budget
from baselinekit.verdict.strength import weaknesses

SIZES = pytest.mark.parametrize("size", [8, 1024], ids=["whole", "sketch"])


def stored(values, table=None):
    kept = within_budget(flatten(values, "float32", allow_nonfinite=False), table)
    return objects.decode(b"".join(objects.encode(kept)))


def passes(old, new, table=None):
    return compare(stored(old, table), stored(new, table), Terms(table or {})).passed


@SIZES
@pytest.mark.parametrize(
    ("mask", "dtype"), [(-1e4, "f4"), (-1e9, "f4"), (1e9, "f4"), (-65504, "f2"), (-3e38, "f4")]
)
def test_a_mask_hides_nothing_and_is_guarded_itself(size, mask, dtype):
    scores = Draws().normal((size, size))

    def masked(values, fill=mask, k=0):
        return np.where(np.tri(size, k=k), values, fill).astype(dtype)

    assert passes(masked(scores), masked(scores * (1 + 1e-6)))
    assert not passes(masked(scores), masked(scores + 1))
    assert not passes(masked(scores), masked(scores, k=1))
    assert not passes(masked(scores), masked(scores, mask / 2))


def test_the_peak_of_a_spectrum_is_no_mask():
    spectrum = np.array([123456.7, 1e-3, 2e-3], "f4")
    assert passes(spectrum, spectrum + np.float32(1e-2))


@SIZES
def test_huge_values_count_and_leave_the_others_their_own_bound(size):
    values = Draws().normal((size, size), dtype="float64")
    values[0, 0] = 2.5e40
    for index, factor in [((0, 0), 1000), ((1, 1), -100)]:
        edited = values.copy()
        edited[index] *= factor
        assert not passes(values, edited)


def test_a_sketch_under_rtol_sees_small_values_and_passes_what_the_tensor_passes():
    table = {"*": Tolerance(rtol=1e-3)}
    values = (Draws().normal((512, 1024)) * np.logspace(-4, 2, 512)[:, None]).astype("float32")
    assert stored(values, table).tensors["output"].sketch
    assert passes(values, values * Draws().uniform(values.shape, 1 - 9e-4, 1 + 9e-4), table)
    doubled = values.copy()
    doubled[1] *= 2
    assert not passes(values, doubled, table)


def test_record_is_warned_of_a_sketch_that_sees_only_gross_errors():
    values = Draws().normal((1024, 1024))
    assert not weaknesses(stored(values), {})
    assert "sees only gross errors" in weaknesses(stored(values), {"*": Tolerance(atol=0.5)})[0]


def test_float64_arrays_get_a_tighter_bound_and_lone_or_widened_values_do_not():
    roots = np.sqrt(np.arange(1.0, 65.0))
    assert not compare_outputs(roots, roots * 1.000001).passed
    assert compare_outputs(roots, roots * (1 + 1e-14)).passed
    assert compare_outputs(0.1, 0.1 * 1.000001).passed
    widened = roots.astype("f4").astype("f8")
    assert compare_outputs(widened, widened * 1.000001).passed


def test_a_key_gets_float64s_bound_only_if_nothing_coarser_is_near(empty):
    empty.fixture("fine", "return np.sqrt(np.arange(1.0, 65.0)) * 1.0")
    empty.fixture("mixed", "return case.draw.normal(64).astype(float) / 3 * 1.0").kit("record")
    for name in ("fine", "mixed"):
        empty.replace(f"baselines/fixtures/{name}.py", "* 1.0", "* 1.000001")
    assert empty.verdicts("verify", code=1) == {
        "cpu/fine/default": "changed",
        "cpu/mixed/default": "unchanged",
    }


def test_a_late_difference_in_a_long_text_is_shown():
    summary = compare_outputs(
        *(f"{'The ferry left. ' * 40}It carried {load}." for load in ("sheep", "coal"))
    ).summary()
    assert "sheep" in summary
    assert "coal" in summary
