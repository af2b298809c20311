"""What can be told of an object from its header, without importing NumPy."""

import json
import re
from collections.abc import Mapping
from typing import Any

PACKED = "(packed)"
"""The entry that holds a test's many small outputs."""
_LENGTH_BYTES = 8
_LONGEST_HEADER = 1 << 27


def _end_of_header(data: bytes) -> int:
    return _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")


def _header(data: bytes) -> dict[str, Any]:
    return dict(json.loads(data[_LENGTH_BYTES : _end_of_header(data)]))


def metadata(data: bytes) -> dict[str, Any]:
    return dict(json.loads(_header(data)["__metadata__"]["baselinekit"]))


def is_of_test(about: Mapping[str, Any]) -> bool:
    """By its metadata."""
    return bool(about["format"] >= 3)


def names(data: bytes) -> list[str]:
    entries = [name for name in _header(data) if name != "__metadata__"]
    index = metadata(data).get("packed")
    return [*(name for name in entries if name != PACKED), *packed_names(index)] if index else entries


def forms(data: bytes) -> object:
    """All that it says of the outputs but their values."""
    entries = {name: entry for name, entry in _header(data).items() if name != "__metadata__"}
    return metadata(data)["format"], {
        name: (entry["dtype"], entry["shape"]) for name, entry in entries.items()
    }


def packed_names(index: Mapping[str, Any]) -> list[str]:
    """The index gives each as the length that it shares with the one before it, and the rest."""
    found = [""]
    for shared, rest, _ in index["outputs"]:
        found.append(found[-1][:shared] + rest)
    return found[1:]


def texts(data: bytes) -> dict[str, str]:
    """The outputs that are strings. A test that 0.1.0 recorded also has a hash of its shapes, of our own."""
    header, first = _header(data), _end_of_header(data)
    found, about = {}, metadata(data)
    for name in set(about["strings"]).difference(() if is_of_test(about) else ["shapes"]):
        start, end = header[name]["data_offsets"]
        found[name] = data[first + start : first + end].decode(errors="replace")
    return found


def has_sketches(data: bytes) -> bool:
    found = metadata(data)
    packed = found["packed"]["layouts"] if "packed" in found else ()
    return bool(found["sketches"]) or any(block for _, _, block in packed)


def is_truncated(data: bytes) -> bool:
    """Whether it starts as an object does, and ends before its header says."""
    if len(data) <= _LENGTH_BYTES:
        return True
    start = _end_of_header(data)
    if not data.startswith(b"{", _LENGTH_BYTES) or start >= _LONGEST_HEADER:
        return False
    # The header may be cut too, and so cannot be parsed.
    ends = re.findall(rb'"data_offsets":\[\d+,(\d{1,18})\]', data[:start])
    return len(data) < start + max(map(int, ends), default=0)


def lfs_target(data: bytes) -> str | None:
    """If `data` is a Git LFS pointer in place of an object, the sha256 that it points to."""
    pointer = re.match(rb"version https://git-lfs\S+\s+oid sha256:([0-9a-f]{64})", data[:200])
    return pointer[1].decode() if pointer else None
