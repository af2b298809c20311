"""The `baseline` fixture and `pytest --baselines`. Unless one is used, this module is all that is imported.

Every pytest run in the environment imports it, so importing it must work on any pytest and pluggy.
"""

import inspect
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pluggy
import pytest

if TYPE_CHECKING:
    from baselinekit.authoring.named import Named

_IS_SWITCHED_ON = hasattr(pytest, "StashKey") and "wrapper" in inspect.signature(pytest.hookimpl).parameters
"""The first came with pytest 7.0, and the second with pluggy 1.2."""


def _why_switched_off(feature: str) -> str:
    from baselinekit.versions import why_too_old

    of_pytest = why_too_old(feature, "pytest", pytest.__version__)
    return of_pytest or why_too_old(feature, "pluggy", pluggy.__version__)


def pytest_addoption(parser: "pytest.Parser") -> None:
    parser.getgroup("baselinekit").addoption(
        "--baselines", action="store_true", help="verify each baselinekit key as a test"
    )


def pytest_configure(config: "pytest.Config") -> None:
    if not config.getoption("baselines"):
        return
    if not _IS_SWITCHED_ON:
        raise pytest.UsageError(_why_switched_off("--baselines"))
    from baselinekit.pytest_plugin.items import Plugin

    config.addinivalue_line("markers", "baseline: a baselinekit key")
    config.pluginmanager.register(Plugin(config))


@pytest.fixture
def baseline(request: "pytest.FixtureRequest") -> "Named":
    """Call it with the values to keep: `baseline(logits=model(x))`. It also seeds the test's random draws."""
    if not _IS_SWITCHED_ON:
        pytest.fail(_why_switched_off("the `baseline` fixture"), pytrace=False)
    from baselinekit.authoring.named import Named

    return _being_measured() or request.node.stash.setdefault(_GIVEN, Named())


def _being_measured() -> "Named | None":
    """None under plain pytest."""
    from baselinekit.worker import context

    return context.current().named_outputs


if _IS_SWITCHED_ON:
    _GIVEN: "pytest.StashKey[Named]" = pytest.StashKey()
    _IS_SEEDING: "pytest.StashKey[bool]" = pytest.StashKey()
    _COLLECTED: "pytest.StashKey[list[pytest.Item]]" = pytest.StashKey()
    """All the tests of a file, also those that the command line deselects."""

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        collector: pytest.Collector,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if module := collector.getparent(pytest.Module):
            module.stash.setdefault(_COLLECTED, []).extend(
                each for each in report.result if isinstance(each, pytest.Function)
            )
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
        """Seed the test before any of its fixtures draws, as the key's own process does."""
        if "baseline" not in getattr(item, "fixturenames", ()) or _being_measured():
            return (yield)
        from baselinekit.worker.suites.named import names_its_outputs

        if not names_its_outputs(item):
            return (yield)
        from baselinekit.worker.suites.seeding import seeded

        item.config.stash[_IS_SEEDING] = True
        try:
            with seeded("cpu"):
                return (yield)
        finally:
            item.config.stash[_IS_SEEDING] = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function" or not request.config.stash.get(_IS_SEEDING, False):
            return (yield)
        from baselinekit.worker.suites.seeding import seeded_by_name

        with seeded_by_name(fixturedef.argname):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
        yield
        if _GIVEN in item.stash and item.stash[_GIVEN].outputs:
            from baselinekit.pytest_plugin.comparing import hold_against_store

            module = item.getparent(pytest.Module)
            assert module
            hold_against_store(item, item.stash[_GIVEN], module.stash[_COLLECTED])
