"""A float64 twin for the storage of each float tensor. Views and in-place operations then need no care."""

import zlib
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from baselinekit import torch_compat
from baselinekit.model.shadows import NoShadow
from baselinekit.worker.failures import CannotVouch

WIDE = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    **dict.fromkeys((torch.complex32, torch.complex64), torch.complex128),
}
_COMPONENT = {torch.complex32: torch.float16, torch.complex64: torch.float32}
_ATTRIBUTE = "_baselinekit_twin"
_SAMPLED_WORDS = 256
_CPU = torch.device("cpu")


@dataclass(slots=True)
class _Twin:
    dtype: torch.dtype
    """Of the real storage's numbers."""
    size: int
    """Of the real storage, in bytes."""
    checksum: int | None
    """None while another rank may be writing to it."""
    storage: Any
    """None while the real values are exact, as loaded weights are."""
    place: Any = None
    view: Any = None
    """The tensor that was last made of `storage`, at that place in it. Most are asked for again."""


_of_other_layouts = WeakIdKeyDictionary()
"""Sparse and nested tensors have no one storage, so each has a tensor for its twin."""


def is_narrow(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in WIDE and not value.is_meta


def is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def has_values(tensor: torch.Tensor) -> bool:
    """Whether it has memory of the usual kind to read."""
    is_empty = not is_plain(tensor) or not tensor.numel()
    return not (is_empty or tensor.is_meta or torch_compat.is_zero_tensor(tensor))


def is_inexact(tensor: torch.Tensor) -> bool:
    """Whether its memory holds rounded results."""
    if not is_plain(tensor):
        return tensor in _of_other_layouts
    twin = getattr(tensor.untyped_storage(), _ATTRIBUTE, None)
    return twin is not None and twin.storage is not None


def wide(tensor: torch.Tensor, *, to_write: bool = False) -> torch.Tensor:
    if not is_plain(tensor):
        if tensor not in _of_other_layouts:
            _of_other_layouts[tensor] = tensor.to(WIDE[tensor.dtype])
        found: torch.Tensor = _of_other_layouts[tensor]
        return found
    return wide_of_plain(tensor, to_write=to_write)


def wide_of_plain(tensor: torch.Tensor, *, to_write: bool = False) -> torch.Tensor:
    if torch_compat.is_zero_tensor(tensor):
        return torch.zeros((), dtype=WIDE[tensor.dtype], device=tensor.device).expand(tensor.shape)
    storage = tensor.untyped_storage()
    twin = _checked_twin(storage, tensor)
    if twin is None or twin.storage is None:
        if not to_write:
            return tensor.to(WIDE[tensor.dtype])
        twin = _attach(tensor, _flat(storage, _component(tensor)).double().untyped_storage())
    place = WIDE[tensor.dtype], tensor.storage_offset(), tensor.shape, tensor.stride()
    view = twin.view
    if place != twin.place:
        view = _view(twin.storage, *place)
        twin.place, twin.view = place, view
    view = view.conj() if tensor.is_conj() else view
    return torch_compat.negated_view(view) if tensor.is_neg() else view


def check(tensor: torch.Tensor) -> None:
    if is_narrow(tensor) and has_values(tensor):
        _checked_twin(tensor.untyped_storage(), tensor)


def _checked_twin(storage: Any, tensor: torch.Tensor) -> _Twin | None:
    twin: _Twin | None = getattr(storage, _ATTRIBUTE, None)
    if twin is None:
        return None
    if twin.size != storage.nbytes():  # It was resized.
        old, twin = twin.storage, _attach(tensor, None)
        if old is not None:
            values, kept = _flat(storage, twin.dtype).double(), _flat(old, torch.float64)
            values[: len(kept)] = kept[: len(values)]
            twin.storage = values.untyped_storage()
    elif twin.checksum not in (None, _checksum(storage)):
        if twin.storage is not None or not _holds_sizes(tensor):
            raise CannotVouch(NoShadow.CUSTOM_KERNEL)
        twin.checksum = _checksum(storage)
    elif twin.storage is not None and twin.dtype != _component(tensor):
        raise CannotVouch(NoShadow.VIEWS_BITS)
    return twin


def _holds_sizes(tensor: torch.Tensor) -> bool:
    """torch's C++ writes a list of integers, such as the lengths of `ctc_loss`, straight into an empty tensor."""
    return (
        tensor.dim() == 1
        and not tensor.is_complex()
        and fills_its_storage(tensor)
        and not tensor.frac().any()
    )


def pair(real: torch.Tensor, twin: torch.Tensor) -> None:
    """Make `twin` that of `real`, a new tensor."""
    if not is_plain(real):
        _of_other_layouts[real] = twin
        return
    if torch_compat.is_zero_tensor(real):
        return
    if _lie_alike(real, twin):
        attached, shape = _attach(real, twin.untyped_storage()), twin.shape
        if shape == real.shape and not (twin.is_conj() or twin.is_neg()):
            attached.place, attached.view = (twin.dtype, twin.storage_offset(), shape, twin.stride()), twin
    else:
        write(real, twin)


def _lie_alike(real: torch.Tensor, twin: torch.Tensor) -> bool:
    """Whether each number of the one's storage stands for that at the same place in the other's."""
    return (
        twin.dtype == WIDE[real.dtype]
        and (twin.stride(), twin.storage_offset()) == (real.stride(), real.storage_offset())
        and twin.untyped_storage().nbytes() * real.itemsize == real.untyped_storage().nbytes() * twin.itemsize
        and (twin.is_conj(), twin.is_neg()) == (real.is_conj(), real.is_neg())
    )


def write(real: torch.Tensor, values: torch.Tensor) -> None:
    """Give the twin these values, after an operation has written to `real`."""
    if not is_plain(real):
        _of_other_layouts[real] = values
        return
    note_written(real)
    twin = getattr(real.untyped_storage(), _ATTRIBUTE, None)
    if twin and twin.view is values:
        if twin.place[2] == values.shape == real.shape:
            return
        twin.place = twin.view = None  # `out=` has resized it.
    if twin and twin.storage is values.untyped_storage() and _lie_alike(real, values):
        return  # The operation has written to the twin itself.
    target = wide(real, to_write=True)
    if target.data_ptr() != values.data_ptr() or target.stride() != values.stride():
        target.copy_(values.clone() if target.untyped_storage() is values.untyped_storage() else values)


def note_written(real: torch.Tensor) -> None:
    storage = real.untyped_storage()
    twin = getattr(storage, _ATTRIBUTE, None)
    if twin and twin.size == storage.nbytes():
        twin.checksum = _checksum(storage)


def expect_write(real: torch.Tensor) -> None:
    """Another rank is about to send it new values, and its twin likewise."""
    getattr(real.untyped_storage(), _ATTRIBUTE).checksum = None


def before_resize(storage: Any, size: int) -> None:
    """`fully_shard` frees a storage's memory, and later gives it as much again, with no operation to show it."""
    if not size:
        vars(storage).pop(_ATTRIBUTE, None)


def is_freed(tensor: torch.Tensor) -> bool:
    return bool(tensor.numel()) and not tensor.untyped_storage().nbytes()


def note_exact(real: torch.Tensor) -> None:
    """Its whole storage holds unrounded values."""
    if not torch_compat.is_zero_tensor(real):
        _attach(real, None)


def copy_storage(target: torch.Tensor, source: torch.Tensor) -> None:
    """After a copy of all the bytes, as `copy.deepcopy` makes."""
    adopt(target.untyped_storage(), copy_of_twin(source.untyped_storage()))


def copy_of_twin(storage: Any) -> _Twin | None:
    """None if the storage holds exact values."""
    twin: _Twin | None = getattr(storage, _ATTRIBUTE, None)
    return _copied(twin) if twin and twin.storage is not None else None


def _copied(twin: _Twin) -> _Twin:
    return replace(twin, storage=twin.storage.clone(), place=None, view=None)


def adopt(storage: Any, twin: _Twin | None) -> None:
    """Give a storage a copy of the twin of another that had the same bytes."""
    if twin:
        setattr(storage, _ATTRIBUTE, _copied(twin))


def bytes_of(storage: Any) -> torch.Tensor:
    return _flat(storage, torch.uint8)


def fills_its_storage(tensor: torch.Tensor) -> bool:
    return (
        is_plain(tensor) and tensor.nbytes == tensor.untyped_storage().nbytes() and 0 not in tensor.stride()
    )


def _attach(real: torch.Tensor, wide_storage: Any) -> _Twin:
    """torch keeps a storage's Python object for as long as the storage, and so frees the twin with it."""
    storage = real.untyped_storage()
    twin = _Twin(_component(real), storage.nbytes(), _checksum(storage), wide_storage)
    setattr(storage, _ATTRIBUTE, twin)
    return twin


def _component(tensor: torch.Tensor) -> torch.dtype:
    return _COMPONENT.get(tensor.dtype, tensor.dtype)


def _view(storage: Any, dtype: torch.dtype, offset: Any, shape: Any, strides: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


def _flat(storage: Any, dtype: torch.dtype) -> torch.Tensor:
    return _view(storage, dtype, 0, (storage.nbytes() // dtype.itemsize,), (1,))


def _checksum(storage: Any) -> int:
    """Of an even sample, which is enough to notice a kernel that wrote behind torch's back."""
    words = storage.nbytes() // 2
    if storage.device == _CPU:
        if words < _SAMPLED_WORDS:
            return zlib.crc32(_whole_at(storage.data_ptr(), 2 * words)) if words else 0
        return zlib.crc32(_sample_at(storage.data_ptr(), words).tobytes())
    step = _step_over(words)
    return zlib.crc32(_view(storage, torch.int16, 0, (-(-words // step),), (step,)).cpu().numpy().tobytes())


_whole_at = lru_cache(maxsize=4096)(torch_compat.memory_at)


@lru_cache(maxsize=4096)
def _sample_at(address: int, words: int) -> memoryview:
    """A view of whatever is there. It takes a tenth of the time that torch would, and addresses come again."""
    return torch_compat.memory_at(address, 2 * words).cast("h")[:: _step_over(words)]


def _step_over(words: int) -> int:
    return words // _SAMPLED_WORDS | 1
