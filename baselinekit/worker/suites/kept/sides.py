"""Whose code a file holds: the test's, the project's, or a library's."""

from collections.abc import Mapping
from typing import Any

from baselinekit import torch_compat
from baselinekit.checkout import Checkout
from baselinekit.model.names_of_tests import is_named_like_test_code
from baselinekit.tracing import tracer
from baselinekit.tracing.places import Places

# Bits of plain integers, since they are tested at every call that Python makes.
LIBRARY, TEST, PROJECT = 0, 1, 2
MODULES, COMPILER, GO_BETWEENS = 4, 8, 16
"""Parts of libraries that call the project for a test."""

FUNCTIONS_OF_GO_BETWEENS = {
    "torch.autograd.function": ("apply",),
    "torch.optim.optimizer": ("wrapper",),
    "torch.optim.lr_scheduler": ("step",),
    "concurrent.futures._base": ("result",),
    "baselinekit.worker.suites.kept.scripts": ("call_script",),
}
TRANSFORMS = (*torch_compat.FUNCTION_TRANSFORMS, "torch.autograd.functional")
GRADCHECK = "torch.autograd.gradcheck"
_SIDES_OF_MODULES = {
    "torch.nn.modules.module": MODULES,
    torch_compat.COMPILED_CALLS: COMPILER,
    **dict.fromkeys([*FUNCTIONS_OF_GO_BETWEENS, *TRANSFORMS, GRADCHECK], GO_BETWEENS),
}


class Sides(dict[object, int]):
    """By the `__file__` of a module."""

    def __init__(self, checkout: Checkout, places: Places, test_file: object) -> None:
        super().__init__({None: LIBRARY, test_file: TEST})
        self._checkout, self._places = checkout, places

    def of(self, namespace: Mapping[str, Any]) -> int:
        """`namespace` is that of the module."""
        file = namespace.get("__file__")
        if file not in self:
            with tracer.paused():
                self[file] = self._find(str(file), namespace)
        return self[file]

    def _find(self, file: str, namespace: Mapping[str, Any]) -> int:
        if side := _SIDES_OF_MODULES.get(str(namespace.get("__name__"))):
            return side
        path = self._places.in_repository(file)
        if not path:
            return LIBRARY
        is_helper = "pytest" in namespace or "unittest" in namespace or self._is_among_tests(path)
        return TEST if is_helper else PROJECT

    def _is_among_tests(self, path: str) -> bool:
        checkout = self._checkout
        if is_named_like_test_code(path.removeprefix(checkout.prefix)) or checkout.is_fixture_file(path):
            return True
        # A folder that the config names holds only tests, unless they lie beside the code in its package.
        folder = checkout.named_for_pytest(path)
        is_of_code = folder in checkout.import_roots or (checkout.root / folder / "__init__.py").exists()
        return not is_of_code and path.rpartition("/")[0] == folder
