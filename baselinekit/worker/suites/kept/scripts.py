"""Giving calls of TorchScript a frame, so that they can be heard like any other."""

from typing import Any

import torch

from baselinekit.tracing.patching import Patches


def give_scripts_frames(patches: Patches) -> None:
    for kind in (torch.ScriptFunction, torch.ScriptMethod):
        patches.replace(kind, "__call__", _with_a_frame(kind.__call__))


def _with_a_frame(call: Any) -> Any:
    def call_script(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call(script, *args, **kwargs)

    return call_script
