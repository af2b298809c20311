"""`pytest --baselines`. Without the flag, this module is all that is imported."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("baselinekit").addoption(
        "--baselines", action="store_true", help="verify each baselinekit key as a test"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("baselines"):
        from baselinekit.pytest_plugin.items import Plugin

        config.addinivalue_line("markers", "baseline: a baselinekit key")
        config.pluginmanager.register(Plugin(config))
