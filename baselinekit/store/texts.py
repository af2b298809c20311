"""Taking the text out of an unedited test's object."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from baselinekit.model.checks import check_of, is_check, without_checks
from baselinekit.store import headers

LEFT_OUT = "(private)"
"""Version 0.2.0 dropped an output whose name held a secret, and its refs have this for the end of that name."""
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


def names_left_out(names: Iterable[str], stored: Iterable[str], dropped: Iterable[str]) -> list[str]:
    """Those of `names` that a baseline with the outputs `stored` lacks because their own names were private."""
    starts = [name.partition(LEFT_OUT)[0] for name in dropped if LEFT_OUT in name]
    known = {_all_checks(name) for name in stored} if starts else set()
    hidden_starts = tuple(_all_checks(start.rstrip(".")) for start in starts)
    return [
        name
        for name in names
        if starts and _all_checks(name).startswith(hidden_starts) and _all_checks(name) not in known
    ]


def names_as_stored(data: bytes, stored: bytes) -> dict[str, str]:
    """For each output that differs from just one of the `stored` only by the checks in its name, that one's name."""
    now, before = set(headers.names(data)), set(headers.names(stored))
    renamed: dict[str, str] = {}
    for name in now - before:
        alike = [other for other in before - now if without_checks(other) == without_checks(name)]
        if len(alike) == 1 and alike[0] not in renamed.values():
            renamed[name] = alike[0]
    return renamed


def _all_checks(name: str) -> str:
    """The same whichever of its parts are hidden."""
    return "".join(map(check_of, filter(None, name.split("."))))


def without_text(data: bytes, *, dropped: Collection[str] = (), renamed: Mapping[str, str] = {}) -> bytes:
    """The same object with a check for each text."""
    if not (has_text(data) or dropped or renamed):
        return data
    import numpy as np

    from baselinekit.store import objects
    from baselinekit.verdict.tensors import Tensor

    outputs = objects.decode(data)
    tensors = dict(outputs.tensors)
    for name, text in headers.texts(data).items():
        check = np.frombuffer(check_of(text).encode(), np.uint8)
        tensors[name] = Tensor("string", check.shape, check)
    tensors = {renamed.get(name, name): tensor for name, tensor in tensors.items() if name not in dropped}
    return b"".join(objects.encode(replace(outputs, tensors=tensors)))
