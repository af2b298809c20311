"""Objects: the outputs of one key as a safetensors file.

The few lines of the writer are ours, because an object's name must not depend on the installed
version of safetensors, whose writers also differ in the dtypes and strides that they take.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from baselinekit.errors import Damage, NewerFormat
from baselinekit.files import unwatched
from baselinekit.store import headers, packing
from baselinekit.verdict import sketches
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.verdict.tensors import Outputs, Sketch, Tensor

FORMAT = 4
"""An object is in format 1 unless a sketch in it needs format 2, or it is an unedited test's.

Format 3 was that of tests too, with a field `owners` that nothing needs now.
"""
_NAMES = {dtype.code: name for name, dtype in DTYPES.items() if name != "string"}


def encode(outputs: Outputs) -> Iterator[bytes | memoryview]:
    """The file, in pieces that share the tensors' memory."""
    tensors, of_test = dict(outputs.tensors), dict[str, object]()
    if outputs.is_of_test and (small := {name: tensors.pop(name) for name in packing.to_pack(tensors)}):
        of_test["packed"], tensors[headers.PACKED] = packing.pack(small)
    # The widest first, which keeps every tensor aligned.
    order = sorted(tensors, key=lambda name: (-_element_bytes(tensors[name]), name))
    metadata = {
        **of_test,
        "format": _format_of(outputs),
        "precision": outputs.precision,
        "layers": outputs.layers,
        "strings": [name for name in order if tensors[name].dtype == "string"],
        "sketches": {
            name: {"dtype": tensor.dtype, "shape": tensor.shape, **_fields_of(tensor.sketch)}
            for name, tensor in tensors.items()
            if tensor.sketch
        },
    }
    header: dict[str, Any] = {"__metadata__": {"baselinekit": _compact(metadata)}}
    end = 0
    for name in order:
        tensor = tensors[name]
        if tensor.sketch:
            dtype, shape = sketches.storage(tensor.dtype), tensor.raw.shape
        else:
            dtype, shape = tensor.dtype, tensor.shape
        header[name] = {
            "dtype": DTYPES[dtype].code,
            "shape": shape,
            "data_offsets": [end, end + tensor.raw.nbytes],
        }
        end += tensor.raw.nbytes
    text = _compact(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    yield from (tensors[name].raw.view("u1").data for name in order)


def _format_of(outputs: Outputs) -> int:
    if outputs.is_of_test:
        return FORMAT
    return 1 if all(each.sketch.is_in_first_format for each in outputs.tensors.values() if each.sketch) else 2


def _fields_of(sketch: Sketch) -> dict[str, Any]:
    return {name: value for name, value in vars(sketch).items() if value is not None}


def _element_bytes(tensor: Tensor) -> int:
    is_pair = tensor.dtype == "complex64" and not tensor.sketch
    return tensor.raw.itemsize * (2 if is_pair else 1)


def write(outputs: Outputs, folder: Path) -> str:
    """Write the object into `folder` under its sha256, and return that."""
    digest, pieces = hashlib.sha256(), list(encode(outputs))
    for piece in pieces:
        digest.update(piece)
    # A command may be taking away one of that name, which an earlier test gave. So it is never written in place.
    if not (folder / digest.hexdigest()).exists():
        with open(folder / "object", "wb", opener=unwatched) as file:
            file.writelines(pieces)
        (folder / "object").replace(folder / digest.hexdigest())
    return digest.hexdigest()


def decode(data: bytes, name: str = "the object") -> Outputs:
    try:
        entries = dict(safetensors.deserialize(data))
        metadata = headers.metadata(data)
        if metadata["format"] not in (1, 2, 3, 4):
            raise NewerFormat(name, metadata["format"], FORMAT)
        tensors = {output: _tensor(output, entries[output], metadata) for output in sorted(entries)}
        if "packed" in metadata:
            small = packing.unpack(metadata["packed"], tensors.pop(headers.PACKED))
            tensors = dict(sorted((tensors | small).items()))
        if metadata["precision"] not in DTYPES or not set(metadata["layers"]) <= set(tensors):
            raise ValueError("its metadata does not fit its tensors")
        return Outputs(
            tensors, metadata["precision"], tuple(metadata["layers"]), headers.is_of_test(metadata)
        )
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise Damage(f"{name} is not a baselinekit object ({error}). Record its key again.") from error


def _tensor(name: str, entry: dict[str, Any], metadata: dict[str, Any]) -> Tensor:
    dtype = "string" if name in metadata["strings"] else _NAMES[entry["dtype"]]
    raw = np.frombuffer(entry["data"], DTYPES[dtype].storage)
    if name not in metadata["sketches"]:
        return Tensor(dtype, tuple(entry["shape"]), raw)
    fields = dict(metadata["sketches"][name])
    real_dtype, shape = fields.pop("dtype"), tuple(fields.pop("shape"))
    sketch = Sketch(**fields)
    tensor = Tensor(real_dtype, shape, raw, sketch)
    is_relative = sketch.relative_from is not None
    fits = 0 < sketch.block <= sketches.LARGEST_BLOCK and raw.size == sketches.length(
        tensor.size, sketch.block, is_relative=is_relative
    )
    if not fits or dtype != sketches.storage(tensor.dtype):
        raise ValueError(f"the sketch of {name} has the wrong size")
    return tensor


def _compact(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
