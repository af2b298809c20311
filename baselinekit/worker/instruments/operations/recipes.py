"""How each tensor was made, leaving out what the random generator happened to give.

Two weights with one recipe differ by chance alone. One that was loaded, or set by another initialiser, has another.
"""

from collections.abc import Sequence
from typing import Any

import torch

from baselinekit.files import sha256
from baselinekit.worker.launches import Launch

_ATTRIBUTE = "_baselinekit_recipe"


def of(tensor: torch.Tensor) -> str:
    """Values that no operation was seen to make, such as those read from a file, are their own recipe."""
    storage = tensor.untyped_storage()
    if not hasattr(storage, _ATTRIBUTE):
        everything = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        setattr(storage, _ATTRIBUTE, sha256(everything.cpu().numpy().tobytes()))
    return str(getattr(storage, _ATTRIBUTE))


def of_call(name: str, arguments: Sequence[Any], inputs: Sequence[torch.Tensor]) -> str:
    return sha256(repr((name, _settings(arguments), list(map(of, inputs)))))


def of_launch(launch: Launch) -> str:
    return of_call(launch.name, list(launch.arguments.arguments.values()), launch.tensors)


def note(tensor: torch.Tensor, recipe: str) -> None:
    setattr(tensor.untyped_storage(), _ATTRIBUTE, recipe)


def _settings(value: Any) -> object:
    if isinstance(value, (list, tuple)):
        return list(map(_settings, value))
    return value if isinstance(value, (int, float, str, torch.dtype)) else None
