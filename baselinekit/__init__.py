"""Numerical baselines for ML models and kernels, kept in git.

Each name is imported on first use, so that a hook with nothing to do pays for none of them.
"""

__version__ = "0.3.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from baselinekit.api import Baseline, compare_outputs, read_baseline
    from baselinekit.authoring.capturing import capture
    from baselinekit.authoring.case import Case
    from baselinekit.authoring.converters import converter
    from baselinekit.authoring.declare import fixture, matrix
    from baselinekit.authoring.ops import op_cases
    from baselinekit.authoring.references import reference
    from baselinekit.errors import BaselineError
    from baselinekit.model.tolerance import Tolerance

__all__ = [
    "Baseline",
    "BaselineError",
    "Case",
    "Tolerance",
    "capture",
    "compare_outputs",
    "converter",
    "fixture",
    "matrix",
    "op_cases",
    "read_baseline",
    "reference",
]

_HOMES = {
    "Baseline": "api",
    "BaselineError": "errors",
    "Case": "authoring.case",
    "Tolerance": "model.tolerance",
    "capture": "authoring.capturing",
    "compare_outputs": "api",
    "converter": "authoring.converters",
    "fixture": "authoring.declare",
    "matrix": "authoring.declare",
    "op_cases": "authoring.ops",
    "read_baseline": "api",
    "reference": "authoring.references",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'baselinekit' has no attribute {name!r}")
    return getattr(__import__(f"baselinekit.{_HOMES[name]}", fromlist=[name]), name)


def __dir__() -> list[str]:
    return __all__
