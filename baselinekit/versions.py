"""The oldest versions that we work with. pyproject.toml declares the same, but pip does not always enforce them."""

import re

from baselinekit.errors import BaselineError

OLDEST = {"torch": "2.4", "pytest": "7.0", "pluggy": "1.2"}


def why_too_old(feature: str, package: str, version: str) -> str:
    """Empty if that version will do."""
    found = _major_and_minor(version)
    if not found or found >= _major_and_minor(OLDEST[package]):
        return ""
    return (
        f"{feature} needs {package} {OLDEST[package]} or newer, and this environment has {version}. "
        f"Run: pip install '{package}>={OLDEST[package]}'"
    )


def require(feature: str, package: str) -> None:
    """Without importing the package, which takes seconds for torch."""
    import importlib.metadata
    import importlib.util

    try:
        version = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        if importlib.util.find_spec(package):
            return  # A source tree on the import path does not say what it is.
        raise BaselineError(
            f"{feature} needs {package}, which is not installed. Run: pip install '{package}>={OLDEST[package]}'"
        ) from None
    if why := why_too_old(feature, package, version):
        raise BaselineError(why)


def _major_and_minor(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
