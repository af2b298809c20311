"""The twins of random draws. Asked for float64, torch would draw other numbers, and its float32 normals differ
between instruction sets. So they are worked out again from the same random bits, which are the same everywhere."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from baselinekit.verdict.tensors import CHUNK

_BLOCK = 16


def twin_of_draw(
    kind: str, drawn: torch.Tensor, arguments: Mapping[str, Any], state: torch.Tensor
) -> torch.Tensor | None:
    """`arguments` are widened, and `state` is the generator's before the draw. None if no known method gives it."""
    if drawn.is_meta or drawn.is_complex() or not drawn.numel():
        return None
    device, drawn = drawn.device, drawn.cpu()  # A GPU's draws are made on the CPU too.
    arguments = {
        name: each.cpu() if isinstance(each, torch.Tensor) else each for name, each in arguments.items()
    }
    allowed = 16 * torch.finfo(drawn.dtype).eps * float(drawn.abs().max())
    for method in _methods(kind, drawn, arguments):
        twin = method(torch.Generator().set_state(state))
        if float((twin - drawn).abs_().max()) <= allowed:
            return twin.to(device)
    return None


def _methods(
    kind: str, drawn: torch.Tensor, arguments: Mapping[str, Any]
) -> Iterator[Callable[[torch.Generator], torch.Tensor]]:
    def like(dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_like(drawn, dtype=dtype)

    if kind in ("uniform", "rand", "rand_like"):
        low, high = arguments.get("from", 0.0), arguments.get("to", 1.0)
        yield lambda bits: like(torch.float32).uniform_(generator=bits).double().mul_(high - low).add_(low)
    elif kind in ("normal", "randn", "randn_like"):
        mean, std = arguments.get("mean", 0.0), arguments.get("std", 1.0)
        if drawn.numel() >= _BLOCK:
            yield lambda bits: _box_muller(drawn.numel(), bits).view(drawn.shape).mul_(std).add_(mean)
        yield lambda bits: like(torch.float64).normal_(generator=bits) * std + mean
    elif kind == "exponential":
        yield lambda bits: like(torch.float64).exponential_(arguments.get("lambd", 1.0), generator=bits)


def _box_muller(count: int, bits: torch.Generator) -> torch.Tensor:
    """As torch fills a tensor: in blocks, of which the last overlaps the one before."""

    def transform(uniform: torch.Tensor) -> torch.Tensor:
        halves = uniform.double().view(-1, 2, _BLOCK // 2)
        radius, angle = (-2 * (1 - halves[:, 0]).log()).sqrt(), 2 * math.pi * halves[:, 1]
        return torch.stack([radius * angle.cos(), radius * angle.sin()], 1).view(-1)

    uniform = torch.rand(count, generator=bits, dtype=torch.float32)
    normals = torch.empty(count, dtype=torch.float64)
    whole = count - count % _BLOCK
    for start in range(0, whole, CHUNK):
        part = slice(start, min(start + CHUNK, whole))
        normals[part] = transform(uniform[part])
    if whole != count:
        normals[-_BLOCK:] = transform(torch.rand(_BLOCK, generator=bits, dtype=torch.float32))
    return normals
