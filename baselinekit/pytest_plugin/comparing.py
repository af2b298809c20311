"""`baseline(...)` under plain pytest, which compares and never writes."""

import shlex
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NoReturn

import pytest

from baselinekit.authoring import outputs
from baselinekit.authoring.named import Named
from baselinekit.commands.verify import outcome_of
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.judge import compare_objects
from baselinekit.engine.run import run
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.errors import BaselineError
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured
from baselinekit.model.results import Outcome, Result
from baselinekit.model.verdict import Verdict
from baselinekit.project import Project
from baselinekit.reports import terminal, text
from baselinekit.store import objects
from baselinekit.store.view import Store
from baselinekit.verdict import sketches
from baselinekit.worker.suites import naming
from baselinekit.worker.suites.named import names_its_outputs

_ONLY_IN_THIS_RUN = (
    "The test passes these values only in this pytest run. When baselinekit runs it alone, it matches its baseline. "
    "Look for a pytest option, a GPU or an earlier test that changes them, or for random numbers that are drawn "
    "without a seed at import or in a fixture that tests share."
)


def hold_against_store(item: pytest.Item, given: Named, siblings: Sequence[pytest.Item]) -> None:
    try:
        failure = _failure(item, given, siblings)
    except BaselineError as error:
        failure = f"error: {error}"
    if failure:
        fail(failure)


def fail(report: str) -> NoReturn:
    pytest.fail(text.printable(report), pytrace=False)


def report_of(outcome: Outcome) -> str:
    return "\n".join([*terminal.report(outcome), *terminal.problems_and_advice(outcome)])


def _failure(item: pytest.Item, given: Named, siblings: Sequence[pytest.Item]) -> str:
    project = _project_around(item.path.parent)
    file = item.path.resolve().relative_to(project.git.root).as_posix()
    platforms = project.worktree.config.test_platforms
    platform = "cpu" if "cpu" in platforms else platforms[0]
    keys = naming.keys_of(siblings, file.removeprefix(project.prefix), str(project.git.root), platform)
    key = keys[siblings.index(item)]
    if not project.worktree.is_test_file(file):
        path = shlex.quote(project.from_here(file))
        return f"{key} has no baseline yet. Run: baselinekit init --tests {path} && baselinekit record"
    store = Store(project, WORKTREE)
    refs = store.refs([key])
    if key not in refs.damaged and not (key in refs and refs[key].sha256):
        return f"{key} has no baseline yet. Run: baselinekit record {key.fixture}"
    if not names_its_outputs(item):
        return f"{key} does not keep the values that it passes to `baseline`. Make `baseline` an argument of the test."
    return _judge(item.config, store, key, given)


def _judge(config: pytest.Config, store: Store, key: Key, given: Named) -> str:
    """Empty if the values pass."""
    ref, name = store.baseline(key)
    values, baseline = _object_of(given), store.object(name)
    if values == baseline and ref.tolerance == given.tolerance:
        return ""
    # This process is not the recorded environment, so it cannot be held to the same bits.
    terms = ref.terms(same_machine=False)
    comparison = compare_objects(baseline, values, terms)
    # Only a run of our own has a shadow, which tells other rounding from other logic. It vouches for values that
    # are like its own. If rounding is amplified, that may take as many threads as torch has here.
    for threads in dict.fromkeys([store.project.worktree.config.threads, _threads_here()]):
        measurer = _measurer(config, store.project, threads)
        done = run(measurer, Choice(keys=frozenset([key])), store)
        outcome, measured = outcome_of(done), done.measurements.get(key)
        if outcome.failed or not isinstance(measured, Measured):
            return report_of(outcome) or f"{key} could not be measured. Run: baselinekit verify {key}"
        if comparison.passed or compare_objects(measurer.read_object(measured.sha256), values, terms).passed:
            return ""
    result = Result(key, Verdict.CHANGED, sha256=name, comparison=comparison)
    return "\n".join([*terminal.report(Outcome(results=(result,))), _ONLY_IN_THIS_RUN])


def _object_of(given: Named) -> bytes:
    kept = outputs.flatten(given.outputs, "float32", allow_nonfinite=True)
    return b"".join(objects.encode(sketches.within_budget(kept, given.tolerance)))


def _threads_here() -> int:
    return int(sys.modules["torch"].get_num_threads())  # Seeding the test has imported it.


@cache
def _project_around(folder: Path) -> Project:
    return Project.find(folder, create=True)


@cache
def _measurer(config: pytest.Config, project: Project, threads: int) -> ProcessMeasurer:
    session = Session(project, RunnerOptions(threads=threads))
    config.add_cleanup(session.close)
    return ProcessMeasurer(session, memo=MemoUse.IGNORE)
