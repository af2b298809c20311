"""The memory of an interpreted kernel: copies of its tensors, at the addresses that those have on their device."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from baselinekit.worker.kernels import floats
from baselinekit.worker.launches import Array, Unsupported

VIEWS_BITS = "views the bits of floats"


@dataclass
class Region:
    """A copy of one storage."""

    whole: torch.Tensor
    """All of the storage, in the dtype of the tensor that the kernel was given."""
    copy: Array
    """Its bytes, or one float64 for each element if it is wide."""
    is_wide: bool = False
    is_written: bool = False

    @classmethod
    def of(cls, whole: torch.Tensor) -> "Region":
        return cls(whole, whole.view(torch.uint8).to("cpu", copy=True).numpy())

    @cached_property
    def start(self) -> int:
        return self.whole.data_ptr()

    @cached_property
    def end(self) -> int:
        return self.start + self.whole.nbytes

    @cached_property
    def written(self) -> Array:
        """Which elements are, if it is wide."""
        return np.zeros(len(self.copy), bool)

    def copy_back(self) -> None:
        self.whole.view(torch.uint8).copy_(torch.from_numpy(self.copy))


def whole_storages(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A flat tensor for each, since a pointer may reach beyond the view that it came from."""
    found: dict[int, torch.Tensor] = {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if storage.nbytes() and storage.data_ptr() not in found:
            flat = torch.empty(0, dtype=tensor.dtype, device=storage.device)
            found[storage.data_ptr()] = flat.set_(storage, 0, (storage.nbytes() // tensor.itemsize,), (1,))
    return list(found.values())


class Memory:
    def __init__(self, regions: Sequence[Region], *, is_in_shadow: bool) -> None:
        self.regions = regions
        self.is_in_shadow = is_in_shadow
        self.has_made_pointers = False
        """From integers, as with a table of pointers. Those may rightly lead beyond the kernel's arguments."""

    def load(self, addresses: Array, dtype: str, held_as: Any) -> Array:
        """`addresses` is flat, and `dtype` is Triton's name for what they point to."""
        values = np.empty(len(addresses), held_as)
        values.view(np.uint8).fill(0xFF)  # What lies outside every tensor reads as NaN, or as -1.
        for _, chosen, cells, at in self._locate(addresses, dtype, values.dtype):
            is_bits = dtype in floats.ALL and cells.dtype.kind != "f"
            values[chosen] = floats.from_bits(cells[at], dtype) if is_bits else cells[at]
        return values

    def store(self, addresses: Array, dtype: str, values: Array) -> None:
        stored = 0
        for region, chosen, cells, at in self._locate(addresses, dtype, values.dtype):
            stored += len(at)
            is_bits = dtype in floats.ALL and cells.dtype.kind != "f"
            cells[at] = floats.to_bits(values[chosen], dtype) if is_bits else values[chosen]
            if region:
                region.is_written = True
                if region.is_wide:
                    region.written[at] = True
        if stored < len(addresses):
            raise IndexError("the kernel writes outside the tensors that it is given. Is a mask missing?")

    def written(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        starts = {region.start for region in self.regions if region.is_written}
        return [each for each in tensors if each.untyped_storage().data_ptr() in starts]

    def offsets(self, addresses: Array) -> Array:
        """Unlike addresses, they are the same in every run."""
        region = self._region_at(int(addresses.flat[0]))
        return addresses.astype(np.int64) - (region.start if region else int(addresses.flat[0]))

    def _region_at(self, address: int) -> Region | None:
        return next((each for each in self.regions if each.start <= address < each.end), None)

    def _locate(
        self, addresses: Array, dtype: str, held_as: Any
    ) -> Iterator[tuple[Region | None, Array, Array, Array]]:
        """For each region: which of the addresses lie in it, its cells, and their places among those."""
        cell = np.dtype(f"u{floats.ALL[dtype].itemsize}") if dtype in floats.ALL else held_as
        left = np.arange(len(addresses))
        while len(left):
            start = int(addresses[left[0]])
            if region := self._region_at(start):
                start, cells = region.start, self._cells(region, dtype, cell)
            elif self.has_made_pointers:
                cells = self._beyond_the_arguments(start, cell)
            else:
                left = left[1:]
                continue
            at = (addresses[left].astype(np.int64) - start) // cell.itemsize
            is_inside = (at >= 0) & (at < len(cells))
            yield region, left[is_inside], cells, at[is_inside]
            left = left[1:][~is_inside[1:]]

    def _cells(self, region: Region, dtype: str, cell: Any) -> Array:
        is_narrow = region.is_wide or dtype in floats.NARROW
        if self.is_in_shadow and is_narrow and floats.ALL.get(dtype) != region.whole.dtype:
            raise Unsupported(VIEWS_BITS)
        if region.is_wide:
            return region.copy
        return np.ndarray(len(region.copy) // cell.itemsize, cell, region.copy)

    def _beyond_the_arguments(self, address: int, cell: Any) -> Array:
        if self.is_in_shadow or not all(each.whole.is_cpu for each in self.regions):
            raise Unsupported("follows pointers to tensors that it is not given")
        raw = (ctypes.c_uint8 * cell.itemsize).from_address(address)
        return np.ndarray(1, cell, np.asarray(raw))
