"""Taking the text out of an unedited test's object."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from baselinekit.model.checks import check_of, is_check
from baselinekit.store import headers

_OUR_OWN_WORDS = ("grads",)
_LONGEST_POSITION = 4


def has_text(data: bytes) -> bool:
    return not all(map(is_check, headers.texts(data).values()))


def names_without(keys: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """A new name for each output that one of these keys of dicts names."""
    words = {word.rstrip("'") for key in keys for word in key.split(".")}.difference(_OUR_OWN_WORDS)
    words = {word for word in words if not (word.isdecimal() and len(word) <= _LONGEST_POSITION)}
    renamed: dict[str, str] = {}
    taken = set()
    for name in sorted(names):
        callee, *parts = name.split(".")
        new = ".".join([callee, *(check_of(part) if part.rstrip("'") in words else part for part in parts)])
        if new != name:
            while new in taken:  # Among a few hundred keys, two have one check.
                new += "'"
            taken.add(new)
            renamed[name] = new
    return renamed


def without_text(data: bytes, *, dropped: Collection[str] = (), renamed: Mapping[str, str] = {}) -> bytes:
    """The same object with a check for each text."""
    if not (has_text(data) or dropped or renamed):
        return data
    import numpy as np

    from baselinekit.compare.tensors import Tensor
    from baselinekit.store import objects

    outputs = objects.decode(data)
    tensors = dict(outputs.tensors)
    for name, text in headers.texts(data).items():
        check = np.frombuffer(check_of(text).encode(), np.uint8)
        tensors[name] = Tensor("string", check.shape, check)
    tensors = {renamed.get(name, name): tensor for name, tensor in tensors.items() if name not in dropped}
    return b"".join(objects.encode(replace(outputs, tensors=tensors)))
