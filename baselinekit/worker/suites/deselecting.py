"""Hearing which tests pytest collects, and then leaves out."""

from collections.abc import Generator, Iterator, Sequence

import pytest

from baselinekit.model.accounts import NoBaseline, Unrecorded
from baselinekit.worker.assignment import Assignment
from baselinekit.worker.suites import naming


class Deselection:
    """A pytest plugin."""

    def __init__(self) -> None:
        self._collected: list[pytest.Item] = []
        self.refusal: pytest.UsageError | None = None
        """That of a malformed `-m` or `-k`, which pytest parses only once it has collected."""

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except pytest.UsageError as error:
            self.refusal = error
            raise

    def keyless_tests(self, selected: Sequence[pytest.Item], assignment: Assignment) -> Iterator[Unrecorded]:
        """Of the job's file. They go without their parameters' ids, which may be private."""
        checkout, file = assignment.checkout, assignment.job.file
        chosen, file_in_project = checkout.chosen_tests(file), file.removeprefix(checkout.prefix)
        selected_ids = {item.nodeid for item in selected}
        deselected = []
        for item in self._collected:
            if item.path != checkout.root / file:
                continue
            if not naming.has_a_key(item):
                if "" in chosen:
                    yield Unrecorded(file_in_project.removesuffix(".py"), NoBaseline.NOT_A_FUNCTION)
            elif item.nodeid not in selected_ids and _is_among(item, chosen):
                deselected.append(item)
        for key in naming.keys_of(deselected, file_in_project, str(checkout.root)):
            yield Unrecorded(key.fixture, NoBaseline.DESELECTED)


def _is_among(item: pytest.Item, names: Sequence[str]) -> bool:
    return any(not name or f"{naming.name_in_file(item)}::".startswith(f"{name}::") for name in names)
