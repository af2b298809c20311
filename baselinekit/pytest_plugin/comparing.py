"""`baseline(...)` under plain pytest, which compares and never writes."""

import hashlib
import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NoReturn

import pytest

from baselinekit.authoring import outputs
from baselinekit.commands.verify import outcome_of
from baselinekit.compare import sketches
from baselinekit.errors import BaselineError
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.keys import Key
from baselinekit.model.results import Outcome
from baselinekit.model.verdict import Verdict
from baselinekit.pipeline.from_runner import MemoUse, RunnerMeasurer
from baselinekit.pipeline.run import run
from baselinekit.pipeline.session import Session
from baselinekit.project import Project
from baselinekit.reports import terminal, text
from baselinekit.store import objects
from baselinekit.store.view import Store
from baselinekit.worker.tests import naming
from baselinekit.worker.tests.named import Named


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
    key = naming.keys_of(siblings, file.removeprefix(project.prefix), str(project.git.root))[
        siblings.index(item)
    ]
    if not project.worktree.is_test_file(file):
        path = shlex.quote(project.from_here(file))
        return f"{key} has no baseline yet. Run: baselinekit init --tests {path} && baselinekit record"
    store = Store(project, WORKTREE)
    refs = store.refs([key])
    if key not in refs.damaged and not (key in refs and refs[key].sha256):
        return f"{key} has no baseline yet. Run: baselinekit record {key.fixture}"
    ref, name = store.baseline(key)
    if ref.expects(_sha256_of(given), given.tolerance) and store.object(name):
        return ""
    # Only the key's own process can say whether other bits are other logic.
    outcome = outcome_of(run(_measurer(item.config, project), Choice(keys=frozenset([key])), store))
    return report_of(outcome) if outcome.failed or not _was_measured(outcome, key) else ""


def _was_measured(outcome: Outcome, key: Key) -> bool:
    return any(result.key == key for result in outcome.having(Verdict.UNCHANGED))


def _sha256_of(given: Named) -> str:
    kept = outputs.flatten(given.outputs, "float32", allow_nonfinite=True)
    digest = hashlib.sha256()
    for piece in objects.encode(sketches.within_budget(kept, given.tolerance)):
        digest.update(piece)
    return digest.hexdigest()


@cache
def _project_around(folder: Path) -> Project:
    return Project.find(folder, create=True)


@cache
def _measurer(config: pytest.Config, project: Project) -> RunnerMeasurer:
    session = Session(project)
    config.add_cleanup(session.close)
    return RunnerMeasurer(session, memo=MemoUse.IGNORE)
