"""For CI: check the store, measure without the memo, and compare."""

import os
import shlex
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.measurements import Measured
from baselinekit.model.problems import Problem
from baselinekit.model.results import Outcome
from baselinekit.model.verdict import Verdict
from baselinekit.pipeline import problems
from baselinekit.pipeline.from_runner import MemoUse, RunnerMeasurer
from baselinekit.pipeline.problems import Purpose
from baselinekit.pipeline.run import Run, run, store_problems
from baselinekit.pipeline.session import Session
from baselinekit.project import Project
from baselinekit.reports.files import ReportFiles
from baselinekit.selection import portable
from baselinekit.selection.touched import touched_in_worktree
from baselinekit.store import bundles
from baselinekit.store.bundles import Bundle
from baselinekit.store.view import Store
from baselinekit.wording import counted

MOST_FIXTURES_TO_NAME = 5
_RUN_ID_VARIABLES = ("BASELINEKIT_RUN_ID", "GITHUB_RUN_ID", "CI_PIPELINE_ID")


def verify_store(project: Project, reports: ReportFiles) -> Outcome:
    store = Store(project, WORKTREE)
    outcome = Outcome(
        headline=f"{counted(len(store.keys), 'ref')} checked", problems=tuple(store_problems(store))
    )
    reports.write(outcome, read_old=store.object, read_new=store.object)
    return outcome


def verify(
    session: Session,
    choice: Choice,
    reports: ReportFiles,
    *,
    since: str | None = None,
    bundle: Path | None = None,
) -> Outcome:
    project = session.project
    if since:
        first, _ = project.git.resolve_range(f"{since}..")
        choice = choice._replace(touched=touched_in_worktree(project, first))
    store = Store(project, WORKTREE)
    damage = store_problems(store)
    done = run(
        RunnerMeasurer(session, memo=MemoUse.IGNORE), choice, store, repeat_differing=bundle is not None
    )
    if bundle:
        bundles.write(_bundle_of(project, done), bundle, session.read_object)
    outcome = outcome_of(done, damage, bundle)
    if since:
        outcome = replace(
            outcome, headline=f"{len(done.results)} of {counted(done.plan.selection.total, 'key')} touched"
        )
    reports.write(outcome, read_old=store.object, read_new=session.read_object)
    return outcome


def outcome_of(done: Run, damage: Iterable[Problem] = (), bundle: Path | None = None) -> Outcome:
    outcome = problems.conclude(Purpose.VERIFY, done.results, done.problems)
    advice = []
    if fixtures := problems.fixtures_to_record(outcome):
        if bundle:
            arguments = f"--from {shlex.quote(str(bundle))}"
        else:
            arguments = shlex.join(fixtures) if len(fixtures) <= MOST_FIXTURES_TO_NAME else "--all"
        advice.append(problems.advice_to_record(outcome, arguments))
    if changed := outcome.having(Verdict.CHANGED):
        advice.append(f"To find the cause: baselinekit explain {changed[0].key}")
    return replace(outcome, problems=(*damage, *outcome.problems), advice=tuple(advice))


def _bundle_of(project: Project, done: Run) -> Bundle:
    measurements = {key: each for key, each in done.measurements.items() if isinstance(each, Measured)}
    removed = frozenset(done.plan.selection.removed)
    fixtures = {key.fixture for key in {*measurements, *removed}}
    footprints = {name: done.observations[name].accumulated for name in fixtures & done.observations.keys()}
    # A removal holds only where the files that used to declare the key are as they are here.
    earlier = [done.plan.known.footprint(key.fixture)._replace(dependencies=frozenset()) for key in removed]
    run_ids = filter(None, map(os.environ.get, _RUN_ID_VARIABLES))
    return Bundle(
        run_id=next(run_ids, uuid.uuid4().hex[:12]),
        measurements=measurements,
        removed=removed,
        footprints=footprints,
        digests=portable.digests(project.git, portable.dependencies_of([*footprints.values(), *earlier])),
    )
