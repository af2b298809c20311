"""Outputs are kept whole or refused."""

import collections
import dataclasses
import datetime
import decimal
import enum
import subprocess
import sys

import attrs
import numpy as np
import pandas as pd
import pydantic
import pytest
import scipy.sparse
import torch
from PIL import Image
from transformers import DynamicCache

import baselinekit
from baselinekit import BaselineError, compare_outputs
from baselinekit.authoring.outputs import flatten
from baselinekit.store import objects

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
Stop = enum.Enum("Stop", "LENGTH TOKEN")


@attrs.define
class Detection:
    score: float


class Answer(pydantic.BaseModel):
    label: str


def palette_image(colour):
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, *colour])
    return image


def cache(value):
    state = DynamicCache()
    state.update(torch.full((1, 2, 3, 4), value), torch.ones(1, 2, 3, 4), 0)
    return state


def large_sparse(column):
    return torch.sparse_coo_tensor([[5], [column]], [1.0], (10**6, 10**6))


# How to make a value, and two arguments that must be told apart.
KINDS = {
    "frame columns": (lambda names: pd.DataFrame([[0.9, 0.4]], columns=list(names)), "ab", "ba"),
    "frame index": (lambda steps: pd.DataFrame({"loss": [2.5, 1.5]}, index=steps), [1, 2], [2, 4]),
    "frame text": (lambda word: pd.DataFrame({"label": [word], "score": [0.5]}), "dog", "fox"),
    "frame integers": (lambda n: pd.DataFrame({"id": [10**8 + n], "score": [0.5]}), 0, 1),
    "series name": (lambda name: pd.Series([1.0], name=name), "a", "b"),
    "multi-index": (lambda b: pd.Series([1.0], pd.MultiIndex.from_tuples([("a", b)])), "x", "y"),
    "nullable": (lambda last: pd.Series([1, last], dtype="Int64"), 0, None),
    "categories": (lambda names: pd.Series(["a"], dtype=pd.CategoricalDtype(list(names))), "ab", "ac"),
    "time zone": (
        lambda zone: pd.Series(pd.to_datetime(["2024-03-01"]).tz_localize(zone)),
        "UTC",
        "Etc/GMT+3",
    ),
    "mask": (lambda limit: np.ma.masked_greater(np.arange(6.0), limit), 4, 1),
    "structured": (lambda name: np.zeros(2, [(name, "f4"), ("n", "i4")]), "x", "y"),
    "palette": (palette_image, (255, 0, 0), (0, 0, 255)),
    "image mode": (lambda mode: Image.new(mode, (2, 2), (1, 2, 3)), "HSV", "YCbCr"),
    "string shape": (lambda shape: np.array(list("abcdef")).reshape(shape), (2, 3), (3, 2)),
    "string bounds": (np.array, ["end\n", "start"], ["end", "\nstart"]),
    "objects": (lambda last: np.array([1, last], object), "a", None),
    "datetime": (lambda hour: datetime.datetime(2024, 3, 1, hour), 6, 7),
    "datetime64": (lambda day: np.datetime64(day) + np.arange(4), "2024-03-01", "2024-03-02"),
    "timedelta": (datetime.timedelta, 1, 2),
    "decimal": (decimal.Decimal, "0.1", "0.10000000001"),
    "enum": (Stop, 1, 2),
    "set": (set, ["cat", "dog"], ["cat", "fox"]),
    "set of pairs": (set, [(1, "a")], [(1, "b")]),
    "deque": (collections.deque, [1.0], [2.0]),
    "complex128": (lambda z: np.array([z]), 1 + 2j, 1 - 2j),
    "attrs": (Detection, 0.75, 0.25),
    "pydantic": (lambda label: Answer(label=label), "cat", "dog"),
    "scipy sparse": (lambda k: scipy.sparse.csr_matrix(np.eye(4, k=k)), 1, -1),
    "large scipy sparse": (lambda k: scipy.sparse.eye(10**5, k=k), 1, -1),
    "large torch sparse": (large_sparse, 1, 2),
    "quantized": (lambda scale: torch.quantize_per_tensor(torch.ones(2), scale, 0, torch.qint8), 0.5, 0.25),
    "nested": (lambda n: torch.nested.nested_tensor([torch.ones(n), torch.ones(3 - n)]), 1, 2),
    "distribution": (lambda scale: torch.distributions.Normal(torch.zeros(2), scale), 1.0, 2.0),
    "its type": (lambda name: getattr(torch.distributions, name)(0.0, 1.0), "Normal", "Laplace"),
    "transformed": (lambda scale: torch.distributions.LogNormal(0.0, scale), 1.0, 2.0),
    "cache": (cache, 1.0, -5.0),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_value_is_stored_and_told_from_its_neighbour(kind):
    make, old, new = KINDS[kind]
    assert compare_outputs(make(old), make(old)).passed
    assert not compare_outputs(make(old), make(new)).passed
    kept = flatten(make(old), "float32", allow_nonfinite=False)
    assert objects.decode(b"".join(objects.encode(kept))).tensors.keys() == kept.tensors.keys()


def test_what_lies_under_a_mask_does_not_count():
    assert compare_outputs(*(np.ma.masked_array([1.0, hidden], [0, 1]) for hidden in (2.0, np.nan))).passed


@pytest.mark.parametrize(
    "numbers", [[1 / n for n in range(1, 5001)], [[1, 2]] * 50, list(torch.arange(40.0)), [True] * 20]
)
def test_a_long_list_of_numbers_is_one_tensor(numbers):
    assert [row.name for row in compare_outputs({"x": numbers}, {"x": numbers}).tensors] == ["x"]


def test_a_large_integer_among_floats_stays_exact():
    assert not compare_outputs(*([0.5] * 20 + [2**60 + n] for n in (0, 1))).passed


def test_a_converter_serves_subclasses_and_outranks_ours():
    @dataclasses.dataclass
    class Run:
        loss: float
        seconds: float

    class Longer(Run):
        pass

    assert not compare_outputs(Longer(1.0, 2.0), Longer(1.0, 3.0)).passed
    baselinekit.converter(Run)(lambda run: {"loss": run.loss})
    assert compare_outputs(Longer(1.0, 2.0), Longer(1.0, 3.0)).passed
    assert not compare_outputs(Longer(1.0, 2.0), Longer(2.0, 2.0)).passed
    with pytest.raises(BaselineError, match="expected a class"):
        baselinekit.converter("Run")


def test_the_registry_imports_none_of_the_libraries():
    code = (
        "import sys, baselinekit; baselinekit.compare_outputs({1, 2}, {1, 2}); "
        "assert not {'pandas', 'PIL', 'scipy', 'torch', 'pydantic', 'attr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
