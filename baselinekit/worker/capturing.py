"""Running a torch module for its outputs, loss, gradients and layers.

torch is imported late, since a fixture file may name `capture` and have keys that do without it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from baselinekit.errors import BaselineError
from baselinekit.wording import suggestion
from baselinekit.worker.draws import Draws
from baselinekit.worker.outputs import leaves

if TYPE_CHECKING:
    import torch


def capture(
    model: torch.nn.Module,
    /,
    *args: Any,
    layers: bool | str | Sequence[str] = False,
    loss: Callable[[Any], torch.Tensor] | None = None,
    grads: bool = True,
    **kwargs: Any,
) -> dict[str, Any]:
    """Run `model(*args, **kwargs)` and return what a fixture should keep of it.

    The result holds the model's outputs (under their own names if it returns a mapping, else as `output`),
    `loss`, and `grads` by parameter name. The model's mode and its `.grad`s are left as they were.

    Args:
        layers: True adds each submodule's output under `layers`, in the order of execution, so that
            reports can name the first that diverges. Globs of module names take only those.
        loss: Makes the loss from the model's outputs. By default it is the model's own `loss`, or else the
            mean squared distance of its outputs from seeded targets.
        grads: False skips the backward pass, and the default loss with it.
    """
    import torch

    with _watching(model, layers) as seen, torch.set_grad_enabled(grads):
        outputs = model(*args, **kwargs)
    result = dict(outputs) if isinstance(outputs, Mapping) else {"output": outputs}
    with torch.set_grad_enabled(grads):
        if loss is not None:
            result["loss"] = loss(outputs)
        elif grads and result.get("loss") is None:
            own = getattr(outputs, "loss", None)
            result["loss"] = _distance(result) if own is None else own
        if grads:
            inputs = {f"input.{name}": value for name, value in [*enumerate(args), *kwargs.items()]}
            result["grads"] = _gradients(result["loss"], {**inputs, **dict(model.named_parameters())})
    if layers:
        result["layers"] = seen
    return result


def _distance(outputs: Mapping[str, Any]) -> torch.Tensor | None:
    """A plain sum would not do: it is constant after a softmax or a norm, which hides the whole backward pass."""
    import torch

    total = None
    for name, value in leaves(outputs):
        if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel():
            target = torch.from_numpy(Draws().normal(value.shape, seed=name)).to(value.device)
            wide = value if value.dtype == torch.float64 else value.float()
            distance = torch.where(wide.abs() < 1e30, wide - target, 0).square().mean()
            total = distance if total is None else total + distance
    return total


def _gradients(loss: torch.Tensor | None, candidates: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    import torch

    wanted = {
        name: value
        for name, value in candidates.items()
        if isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf
    }
    if loss is None or not loss.requires_grad:
        return {}
    kept = {name: value.grad for name, value in wanted.items()}
    try:
        for value in wanted.values():
            value.grad = None
        # Not autograd.grad, which reentrant checkpointing refuses.
        loss.sum().backward()  # type: ignore[no-untyped-call]
        return {name: value.grad for name, value in wanted.items() if value.grad is not None}
    finally:
        for name, value in wanted.items():
            value.grad = kept[name]


@contextmanager
def _watching(
    model: torch.nn.Module, layers: bool | str | Sequence[str]
) -> Iterator[dict[str, torch.Tensor]]:
    import torch

    seen: dict[str, torch.Tensor] = {}
    if not layers:
        yield seen
        return
    modules = {name: module for name, module in model.named_modules() if name}
    patterns = ["*"] if layers is True else [layers] if isinstance(layers, str) else list(layers)
    for pattern in patterns:
        if layers is not True and not any(fnmatchcase(name, pattern) for name in modules):
            raise BaselineError(
                f"capture: no module matches layers={pattern!r}. {suggestion(pattern, modules)}"
            )
    names = {
        id(module): name for name, module in modules.items() if any(fnmatchcase(name, p) for p in patterns)
    }
    calls: Counter[str] = Counter()

    def keep(module: torch.nn.Module, _: object, output: object) -> None:
        if name := names.get(id(module)):
            calls[name] += 1
            label = name if calls[name] == 1 else f"{name}#{calls[name]}"
            found = [(part, value) for part, value in leaves(output) if isinstance(value, torch.Tensor)]
            for part, value in found:
                # A copy, because the next layer may work in place.
                seen[f"{label}:{part}" if len(found) > 1 else label] = value.detach().clone()

    # A global hook, because hooks on the modules would switch torch's fused transformer path off.
    with torch.nn.modules.module.register_module_forward_hook(keep):
        yield seen
