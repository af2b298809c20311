"""The `baseline` fixture and `pytest --baselines`. Unless one is used, this module is all that is imported."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from baselinekit.worker.tests.named import Named

_GIVEN: "pytest.StashKey[Named]" = pytest.StashKey()
COLLECTED: pytest.StashKey[list[pytest.Item]] = pytest.StashKey()
"""All the tests of a file, also those that the command line deselects."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("baselinekit").addoption(
        "--baselines", action="store_true", help="verify each baselinekit key as a test"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("baselines"):
        from baselinekit.pytest_plugin.items import Plugin

        config.addinivalue_line("markers", "baseline: a baselinekit key")
        config.pluginmanager.register(Plugin(config))


@pytest.fixture
def baseline(request: pytest.FixtureRequest) -> Iterator["Named"]:
    """Call it with the values to keep: `baseline(logits=model(x))`. It also seeds the test's random draws."""
    from baselinekit.worker import context
    from baselinekit.worker.tests.named import Named
    from baselinekit.worker.tests.seeding import seeded

    if being_measured := context.current().named_outputs:
        yield being_measured
        return
    request.node.stash[_GIVEN] = Named()
    with seeded():
        yield request.node.stash[_GIVEN]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if module := collector.getparent(pytest.Module):
        module.stash.setdefault(COLLECTED, []).extend(
            each for each in report.result if isinstance(each, pytest.Function)
        )
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    if _GIVEN in item.stash and item.stash[_GIVEN].outputs:
        from baselinekit.pytest_plugin.comparing import hold_against_store

        module = item.getparent(pytest.Module)
        assert module
        hold_against_store(item, item.stash[_GIVEN], module.stash[COLLECTED])
