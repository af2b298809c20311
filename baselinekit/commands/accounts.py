"""The account of a project's tests, which `record` gives, and keeps for `list` and `status`."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from baselinekit import encoding
from baselinekit.engine.accounts import account_for
from baselinekit.engine.from_processes import ProcessMeasurer
from baselinekit.engine.plan import import_files
from baselinekit.engine.run import Run
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, write_atomically
from baselinekit.git.trees import WORKTREE
from baselinekit.model.accounts import Account, NoBaseline
from baselinekit.model.keys import Key
from baselinekit.model.measurements import ImportJob, Measured
from baselinekit.project import Project
from baselinekit.store.view import Store


@dataclass(frozen=True)
class _Kept:
    account: Account | None = None
    found_by_running: Mapping[Key, NoBaseline] = field(default_factory=dict)
    """Such a test is in no footprint, so only a clone that has run it knows why."""


def after_record(project: Project, measurer: ProcessMeasurer, done: Run) -> Account | None:
    """Call once the store is written. None if the project records no tests."""
    ran = {key for key, each in done.measurements.items() if isinstance(each, Measured)}
    found = {key: why for key, why in _load(project).found_by_running.items() if key not in ran}
    found |= done.keyless_tests
    account = _account(Store(project, WORKTREE), measurer, found)
    with suppress(BaselineError):
        write_atomically(project.state.account, encoding.to_json(_Kept(account, found)), durable=False)
    return account


def current(store: Store, measurer: ProcessMeasurer) -> Account | None:
    """It collects the tests, and runs none."""
    return _account(store, measurer, _load(store.project).found_by_running)


def as_last_recorded(project: Project) -> Account | None:
    return _load(project).account if project.worktree.config.tests else None


def _account(store: Store, measurer: ProcessMeasurer, found: Mapping[Key, NoBaseline]) -> Account | None:
    if not measurer.checkout.config.tests:
        return None
    by_file = {file: each for each in store.footprints.values() for file in each.declaration.files}
    jobs = [
        ImportJob(file, by_file[file].python_sources if file in by_file else frozenset())
        for file in measurer.fixture_files
        if measurer.checkout.is_test_file(file)
    ]
    with_baselines = {key for key, ref in store.refs().items() if ref.sha256}
    return account_for(import_files(measurer, jobs), store.footprints, with_baselines, found)


def _load(project: Project) -> _Kept:
    with suppress(ValueError):
        return encoding.convert(json.loads(read_if_present(project.state.account) or b""), _Kept)
    return _Kept()
