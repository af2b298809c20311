"""Running a torch module for its outputs, loss, gradients and layers.

torch is imported late, since a fixture file may name `capture` and have keys that do without it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from baselinekit.authoring import context
from baselinekit.authoring.leaves import leaves
from baselinekit.authoring.losses import distance_from_targets
from baselinekit.errors import BaselineError
from baselinekit.wording import suggestion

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
    `loss`, `grads` by parameter name, and the `buffers` that the step updated. An output of the model's that has
    one of these names becomes `output.NAME`. The model's mode and its `.grad`s are left as they were.

    Args:
        layers: True adds each submodule's output under `layers`, in the order of execution, so that
            reports can name the first that diverges. Globs of module names take only those.
        loss: Makes the loss from the model's outputs. By default it is the model's own `loss`, or else the
            mean squared distance of its outputs from seeded targets.
        grads: False skips the backward pass, and the default loss with it.
    """
    import torch

    from baselinekit.torch_compat import is_dtensor

    context.current().has_used_model_helpers = True
    # So that one rank and several have the same names.
    is_wrapper = context.current().rank is not None and isinstance(
        model, torch.nn.parallel.DistributedDataParallel
    )
    named: Any = model.module if is_wrapper else model
    # From the forward pass on, `fully_shard` shows stand-ins in their place, which keep no gradients.
    shards = {name: each for name, each in named.named_parameters() if is_dtensor(each)}
    buffers_before = {name: buffer.clone() for name, buffer in named.named_buffers() if _has_values(buffer)}
    with _watching(named, layers) as seen, torch.set_grad_enabled(grads):
        outputs = model(*args, **kwargs)
    result = dict(outputs) if isinstance(outputs, Mapping) else {"output": outputs}
    with torch.set_grad_enabled(grads):
        if loss is not None:
            _add(result, "loss", loss(outputs))
        elif grads and result.get("loss") is None:
            own = getattr(outputs, "loss", None)
            result["loss"] = distance_from_targets(result) if own is None else own
        if grads:
            inputs = {f"input.{name}": value for name, value in [*enumerate(args), *kwargs.items()]}
            _add(
                result,
                "grads",
                _gradients(result["loss"], {**inputs, **dict(named.named_parameters()), **shards}),
            )
    updated = _updated_buffers(named, buffers_before)
    if updated:
        _add(result, "buffers", updated)
    if layers:
        _add(result, "layers", seen)
        context.current().captured_layers.update(f"layers.{name}" for name in seen)
        if not seen:
            context.current().warnings.append(
                "capture saw no layers: no submodule ran, as on torch's fused transformer path or in TorchScript. "
                "Drop layers=, or run the model where it takes its plain path, such as with grads=True."
            )
    return result


def _add(result: dict[str, Any], name: str, value: object) -> None:
    """An output of the model's that has this name becomes `output.NAME`."""
    own = result.get(name)
    if own is not None and own is not value:
        _add(result, f"output.{name}", own)
    result[name] = value


def _has_values(buffer: torch.Tensor) -> bool:
    import torch

    return not (buffer.is_meta or torch.nn.parameter.is_lazy(buffer)) and buffer.layout == torch.strided


def _updated_buffers(model: torch.nn.Module, before: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    from baselinekit.torch_compat import without_dispatch_modes

    def is_as_before(name: str, buffer: torch.Tensor) -> bool:
        old = before.get(name)
        if old is None or (old.shape, old.dtype, old.device) != (buffer.shape, buffer.dtype, buffer.device):
            return False
        with without_dispatch_modes():
            return bool(((old == buffer) | ((old != old) & (buffer != buffer))).all())  # NaN is not itself.

    return {
        name: buffer.detach().clone()
        for name, buffer in model.named_buffers()
        if _has_values(buffer) and not is_as_before(name, buffer)
    }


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
            found = [
                (part, value)
                for part, value in leaves(output, convert=False)
                if isinstance(value, torch.Tensor)
            ]
            for part, value in found:
                # A copy, because the next layer may work in place.
                seen[f"{label}:{part}" if len(found) > 1 else label] = value.detach().clone()

    # A global hook, because hooks on the modules would switch torch's fused transformer path off.
    with torch.nn.modules.module.register_module_forward_hook(keep):
        yield seen
