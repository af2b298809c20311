import tracemalloc

import numpy as np
import pytest

from baselinekit.authoring.draws import Draws
from baselinekit.authoring.outputs import flatten
from baselinekit.model.tolerance import Terms
from baselinekit.store import objects
from baselinekit.verdict.rule import compare
from baselinekit.verdict.sketches import within_budget

SHAPE = (8, 512, 1536)


def whole(outputs):
    return flatten(outputs, "float32", allow_nonfinite=True)


def stored(outputs):
    return b"".join(objects.encode(within_budget(whole(outputs))))


@pytest.fixture(scope="module")
def large():
    values = Draws().normal(SHAPE)
    return values, objects.decode(stored(values))


def drift(large, values):
    return compare(large[1], objects.decode(stored(values)), Terms()).tensors[0]


def test_25_megabytes_take_under_256_kibibytes_and_little_memory(large):
    tracemalloc.start()
    size = len(stored(large[0]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < 256 * 1024
    assert peak < large[0].nbytes / 2


@pytest.mark.parametrize("noise", ["signs", "offset", "scale"])
def test_noise_that_the_full_tensor_passes_passes(large, noise):
    values = large[0]
    bound = np.float32(0.98 * 256 * 2.0**-23 * np.abs(values).max())
    shape = {
        "signs": np.sign(Draws().normal(SHAPE, seed=1)),
        "offset": 1,
        "scale": values / np.abs(values).max(),
    }[noise]
    noisy = values + bound * shape
    assert compare(whole(values), whole(noisy), Terms()).passed
    found = drift(large, noisy)
    assert (found.moved, found.passed, found.sketch) == (True, True, True)


@pytest.mark.parametrize("offset", [0, 255, 1_234_567, 4_000_001, 8 * 512 * 1536 - 1])
def test_one_element_off_by_a_hundredth_of_the_scale_is_caught_and_placed(large, offset):
    values = large[0].copy()
    values.flat[offset] += 0.01 * np.abs(values).max()
    found = drift(large, values)
    assert not found.passed
    assert abs(np.ravel_multi_index(found.index, SHAPE) - offset) < 256
    assert found.smallest_visible < 0.01 * np.abs(large[0]).max()


def test_the_stated_smallest_error_is_seen_at_every_place_in_a_block():
    values = Draws().normal(130_000)
    baseline = within_budget(whole(values))
    smallest = compare(baseline, baseline, Terms()).tensors[0].smallest_visible
    for offset in range(512, 768):
        changed = values.copy()
        changed[offset] += 1.01 * smallest
        assert not compare(baseline, whole(changed), Terms()).passed


def test_swapped_rows_and_a_nan_are_caught_and_placed(large):
    values = large[0].copy()
    values[3, [10, 11]] = values[3, [11, 10]]
    found = drift(large, values)
    assert not found.passed
    assert found.index[:2] in ((3, 10), (3, 11))
    values = large[0].copy()
    values[5, 6, 7] = np.nan
    found = drift(large, values)
    assert (found.passed, found.finite, found.index) == (False, False, (5, 6, 7))


def test_large_integers_stay_exact_and_small_tensors_stay_whole():
    ids = np.arange(200_000) + 2**60
    baseline = objects.decode(stored({"ids": ids, "loss": 1.0}))
    assert [bool(tensor.sketch) for tensor in baseline.tensors.values()] == [True, False]
    ids[77] += 1
    assert not compare(baseline, objects.decode(stored({"ids": ids, "loss": 1.0})), Terms()).passed


def test_many_gradients_fit_and_each_scaled_by_a_hundredth_is_caught_where_the_full_one_is():
    sizes = [30_000_000, *[600_000] * 6, *[3000] * 20]
    grads = {str(at): Draws().normal(size, std=0.5**at, seed=at) for at, size in enumerate(sizes)}
    assert len(data := stored({"grads": grads})) < 500_000
    scaled = {"grads": {name: value * np.float32(1.01) for name, value in grads.items()}}
    by_sketch = compare(objects.decode(data), objects.decode(stored(scaled)), Terms())
    by_whole = compare(whole({"grads": grads}), whole(scaled), Terms())
    assert [d.passed for d in by_sketch.tensors] == [d.passed for d in by_whole.tensors]
    assert {d.passed for d in by_whole.tensors} == {True, False}
