"""For our own looks at tensors, which are no part of a key's shadow."""

from contextlib import AbstractContextManager


def unwidened() -> AbstractContextManager[object]:
    from torch.utils._python_dispatch import _disable_current_modes

    return _disable_current_modes()
