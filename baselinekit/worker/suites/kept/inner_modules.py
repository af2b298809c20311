"""Hearing what modules return inside a call, in case it gives no floats itself, as `generate` does."""

from collections.abc import Callable
from threading import get_ident
from typing import Any

import torch

from baselinekit import torch_compat

Listener = Callable[[torch.nn.Module, object], None]


class InnerModules:
    """torch's own method is back in place while a module runs, so only the outermost are heard, and at no cost."""

    def __init__(self, before_call: Callable[[torch.nn.Module], object] = lambda _: None) -> None:
        self._listener: Listener | None = None
        self._thread = get_ident()
        original = self._original = torch_compat.MODULE_CALL

        def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return original(module, *args, **kwargs)
            listener = self._listener
            if not listener or get_ident() != self._thread or not _is_in_plain_forward_pass():
                return original(module, *args, **kwargs)
            self.listen_for(None)
            try:
                before_call(module)
                result = original(module, *args, **kwargs)
                listener(module, result)
            finally:
                self.listen_for(listener)
            return result

        self._call = call

    def listen_for(self, listener: Listener | None) -> None:
        if bool(listener) != bool(self._listener):
            torch_compat.set_module_call(self._call if listener else self._original)
        self._listener = listener


def _is_in_plain_forward_pass() -> bool:
    return not torch_compat.are_values_stand_ins() and torch_compat.running_backward_node() is None
