"""Telling whether a key that states no dtype computes in float64 throughout.

A float64 output proves nothing: `loss.item()` is one, and carries float32's noise. So any sign of a coarser
float, or of data or a library that could bring one in, counts against it.
"""

import re
from collections.abc import Collection, Iterable

from baselinekit.compare.tensors import Outputs

_FLOAT64_LIBRARIES = {"numpy", "scipy", "pandas"}
_SIGNS_OF_COARSER_FLOATS = re.compile(
    rb"""float(8|16|32)|complex64|\.(half|single|csingle)\b|["'][<>=]?(f[24]?|e|c8|half|single)["']"""
    rb"|\b(load|fromfile|frombuffer|memmap|loadmat|read_\w+|ctypes|subprocess|capture|op_cases)\b"
    rb"|\.(randn|rand|tensor|init_weights|dtype)\b"
)


def is_float64_throughout(
    outputs: Outputs, libraries: Collection[str], sources: Iterable[bytes], *, drew_float32: bool
) -> bool:
    if drew_float32 or not outputs.has_only_float64 or not _FLOAT64_LIBRARIES.issuperset(libraries):
        return False
    return not any(_SIGNS_OF_COARSER_FLOATS.search(source) for source in sources)
