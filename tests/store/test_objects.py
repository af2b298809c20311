import dataclasses
import hashlib
from collections import namedtuple

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from baselinekit.authoring.outputs import flatten
from baselinekit.errors import BaselineError, Damage
from baselinekit.store import objects
from baselinekit.verdict.dtypes import DTYPES


def encoded(outputs):
    return b"".join(objects.encode(flatten(outputs, "float32", allow_nonfinite=True)))


def test_the_bytes_are_pinned_and_do_not_depend_on_order():
    outputs = {"b": np.arange(6, dtype=np.float32).reshape(2, 3), "a": {"text": "é", "n": 3}, "ok": True}
    assert (
        hashlib.sha256(encoded(outputs)).hexdigest()
        == "998dcc23255f3a56835336ecca655a1920d803646c07fdf108edab95fd76c123"
    )
    assert encoded(dict(reversed(outputs.items()))) == encoded(outputs)


@pytest.mark.parametrize("name", [name for name in DTYPES if name not in ("string", "bool")])
def test_every_dtype_keeps_its_bits_and_values(name, tmp_path):
    dtype = getattr(torch, name)
    tensor = torch.arange(256, dtype=torch.uint8).view(dtype)
    (tmp_path / "object").write_bytes(data := encoded({"x": tensor}))
    back, ours = (
        safetensors.torch.load_file(tmp_path / "object")["x"],
        objects.decode(data).tensors["x"].to_python(),
    )
    assert (back.dtype, back.shape) == (dtype, tensor.shape)
    if name.startswith("float4"):
        assert ours[:32:2].tolist() == [0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6]
    else:
        widen = (lambda t: t.float()) if name.startswith(("float8", "bfloat")) else (lambda t: t)
        np.testing.assert_array_equal(widen(back).numpy(), widen(tensor).numpy())
        np.testing.assert_array_equal(ours, widen(tensor).numpy())


def test_awkward_layouts_come_back_right():
    base = torch.arange(24.0).reshape(4, 6)
    views = {
        "transposed": base.T,
        "strided": base[::2, 1::3],
        "one": base[1:2, 2],
        "shared": base,
        "expanded": base[0].expand(3, 6),
        "empty": base[:0].T,
        "scalar": base[2, 2],
        "conjugate": torch.complex(base, base).conj(),
        "negative": torch.complex(base, base).conj().imag,
        "mask": (base > 3).T,
    }
    arrays = {f"np.{name}": view.resolve_conj().resolve_neg().numpy() for name, view in views.items()}
    others = {
        "big": base.numpy().astype(">f4"),
        "reversed": base.numpy()[::-1],
        "number": np.float32(2),
        "sparse": base.to_sparse(),
    }
    back = safetensors.torch.load(encoded(views | arrays | others))
    expected = views | {f"np.{name}": view for name, view in views.items()}
    expected |= {"big": base, "reversed": base.flip(0), "number": torch.tensor(2.0), "sparse": base}
    assert back.keys() == expected.keys()
    for name, tensor in expected.items():
        assert back[name].dtype == tensor.dtype and torch.equal(back[name], tensor), name


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_the_sign_of_nan_does_not_change_the_hash_nor_the_fixtures_tensor(dtype):
    nan = torch.tensor([float("nan"), 1.0], dtype=dtype).abs()
    other = torch.copysign(nan, torch.tensor([-1.0, 1.0], dtype=dtype))
    before = other.view(torch.uint8).clone()
    assert encoded(nan) == encoded(other)
    assert torch.equal(other.view(torch.uint8), before)


def test_nested_names_join_with_dots():
    class Convertible:
        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

    record = dataclasses.make_dataclass("Record", ["pair", "nothing"])(
        namedtuple("Pair", "x y")(1, "two"), None
    )
    tensors = objects.decode(encoded({"a": [record, (2.5, Convertible())]})).tensors
    assert list(tensors) == ["a.0.pair.x", "a.0.pair.y", "a.1.0", "a.1.1"]
    assert tensors["a.0.pair.y"].to_python() == "two"


def cyclic():
    (outputs := []).append(outputs)
    return outputs


@pytest.mark.parametrize(
    ("outputs", "said"),
    [
        ({"z": np.zeros(1, np.clongdouble)}, "z is complex"),
        ({"__metadata__": 1}, "__metadata__"),
        ({"a.b": 1, "a": {"b": 2}}, "both called 'a.b'"),
        ({"s": object()}, "s is of type object.*baselinekit.converter"),
        ({"n": 2**80}, "up to 64 bits"),
        ({"m": torch.ones(1, device="meta")}, "meta"),
        ({"caf\udce9": 1}, "not valid Unicode"),
        ({"a": None}, "returned nothing"),
        (cyclic(), "nested more than 32"),
    ],
)
def test_what_cannot_be_stored_is_named(outputs, said):
    with pytest.raises(BaselineError, match=said):
        encoded(outputs)


ARRAYS = arrays.arrays(
    st.sampled_from(["u1", "i2", "f2", "f4", "i8", "f8"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)
OUTPUTS = st.dictionaries(st.text('"é b\\0', min_size=1, max_size=3), ARRAYS, min_size=1, max_size=4)


@given(OUTPUTS)
def test_any_outputs_round_trip(outputs):
    tensors = objects.decode(encoded(outputs)).tensors
    assert tensors.keys() == outputs.keys()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(tensor.to_python(), outputs[name], strict=True)


def test_a_wrong_byte_is_only_ever_damage():
    refusals = []

    @settings(max_examples=300)
    @given(OUTPUTS, st.floats(0, 1, exclude_max=True), st.integers(1, 255))
    def damage(outputs, where, flipped_bits):
        data = bytearray(encoded(outputs))
        data[int(where * len(data))] ^= flipped_bits
        try:
            objects.decode(bytes(data))
        except Damage:
            refusals.append(where)

    damage()
    assert len(refusals) > 100
