"""Telling which tests use the `baseline` fixture."""

import pytest

from baselinekit.worker import pytest_compat

FIXTURE = "baseline"
PLUGIN = "baselinekit.pytest_plugin"


def names_its_outputs(item: pytest.Item) -> bool:
    """Whether the test uses our fixture, and not one of the project's own that has the same name."""
    return getattr(pytest_compat.fixture_function(item, FIXTURE), "__module__", "") == PLUGIN
