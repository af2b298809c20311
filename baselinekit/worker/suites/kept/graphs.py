"""What autograd's graph tells of a backward pass that is about to run."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

_KEEP_A_CONSTANT_GRADIENT = (
    "Sum",
    "Mean",
    "Add",
    "Sub",
    "Neg",
    "ToCopy",
    "View",
    "Reshape",
    "Clone",
    "Stack",
    "Cat",
)


def nodes_behind(roots: Iterable[torch.Tensor]) -> list[Any]:
    found = list(dict.fromkeys(root.grad_fn for root in roots if root.grad_fn is not None))
    seen = set(found)
    for node in found:  # It grows meanwhile.
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                found.append(earlier)
    return found


def leaves_among(nodes: Iterable[Any]) -> list[torch.Tensor]:
    return [node.variable for node in nodes if hasattr(node, "variable")]


def only_summed(roots: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor | None]) -> set[Any]:
    """The nodes whose results get one and the same gradient in every element, as in `y.sum().backward()`."""
    found = [root.grad_fn for root, each in zip(roots, gradients, strict=False) if _is_constant(each)]
    seen = set(found)
    for node in found:
        earlier = [each for each, _ in getattr(node, "next_functions", ()) if each is not None]
        if earlier and _keeps_a_constant_gradient(node, len(earlier)):
            found += [each for each in earlier if each not in seen]
            seen.update(earlier)
    return seen


def _is_constant(gradient: torch.Tensor | None) -> bool:
    return gradient is None or not gradient.numel() or bool((gradient == gradient.reshape(-1)[0]).all())


def _keeps_a_constant_gradient(node: Any, inputs: int) -> bool:
    kind = node.name().partition("Backward")[0]
    return kind in _KEEP_A_CONSTANT_GRADIENT or (kind in ("Mul", "Div") and inputs == 1)
