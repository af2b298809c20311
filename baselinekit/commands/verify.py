"""For CI: check the store, measure without the memo, and compare."""

import os
import shlex
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from baselinekit.commands import findings
from baselinekit.engine import problems
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.judge import Objects
from baselinekit.engine.problems import Purpose
from baselinekit.engine.run import Run, run, store_problems
from baselinekit.engine.session import Session
from baselinekit.git.trees import EMPTY, WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.measurements import Measured
from baselinekit.model.problems import Problem
from baselinekit.model.results import Group, Outcome
from baselinekit.model.verdict import Verdict
from baselinekit.project import Project
from baselinekit.reports import comment
from baselinekit.reports.files import ReportFiles
from baselinekit.selection import portable
from baselinekit.selection.touched import touched_in_worktree
from baselinekit.store import bundles
from baselinekit.store.bundles import Bundle
from baselinekit.store.view import Store
from baselinekit.wording import counted, first_few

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
    base = project.git.resolve_range(f"{since}..")[0] if since else ""
    if base:
        choice = choice._replace(touched=touched_in_worktree(project, base))
    store = Store(project, WORKTREE)
    damage = store_problems(store)
    measurer = ProcessMeasurer(
        session, memo=MemoUse.IGNORE, options=replace(session.options, sees_calls_of_tests=bool(base))
    )
    done = run(measurer, choice, store, for_bundle=bundle is not None)
    groups = findings.groups_of(project, done, done.results, WORKTREE, base)
    outcome = outcome_of(done, damage, bundle, groups)
    if base:
        outcome = replace(
            outcome,
            headline=f"{len(done.results)} of {counted(done.plan.selection.total, 'key')} touched",
            unguarded=findings.unguarded_by(
                project, done, base, WORKTREE, project.git.changes(base, WORKTREE)
            ),
        )
    try:
        if (reports.markdown or reports.html) and not session.options.uses_ray:
            from baselinekit.commands.explain import with_first_operations

            outcome = replace(outcome, groups=with_first_operations(session, measurer, done, groups))
    finally:  # The measurements are worth more than their explanation.
        if bundle:
            bundles.write(_bundle_of(project, done, outcome), bundle, session.read_object)
    reports.write(
        outcome.in_public(),
        read_old=Objects(store.object, session.read_object).either,
        read_new=session.read_object,
    )
    return outcome


def outcome_of(
    done: Run, damage: Iterable[Problem] = (), bundle: Path | None = None, groups: tuple[Group, ...] = ()
) -> Outcome:
    outcome = replace(problems.conclude(Purpose.VERIFY, done.results, done.problems), groups=groups)
    advice = []
    if fixtures := problems.fixtures_to_record(outcome.for_advice()):
        flags = f"--from {shlex.quote(str(bundle))}" if bundle else ""
        patterns = fixtures
        if len(fixtures) > MOST_FIXTURES_TO_NAME:
            patterns = ["--all"] if outcome.problems or len(groups) != 1 else list(groups[0].patterns)
        advice += problems.advice_for_groups(outcome.for_advice(), flags) or [
            problems.advice_to_record(outcome.for_advice(), flags or shlex.join(patterns))
        ]
    if elsewhere := [result.key for result in outcome.having(Verdict.CHANGED) if result.is_judged_on_cpu]:
        platforms = first_few(sorted({key.platform for key in elsewhere}))
        patterns = sorted({key.fixture for key in elsewhere})
        which = shlex.join(patterns) if len(patterns) <= MOST_FIXTURES_TO_NAME else "--all"
        advice.append(
            f'If this is intended, run where {platforms} is available: baselinekit record {which} --reason "..."'
        )
    if changed := outcome.for_advice().having(Verdict.CHANGED):
        advice.append(
            f"To find the cause: baselinekit explain {changed[0].key if len(changed) == 1 else ''}".strip()
        )
    return replace(outcome, problems=(*damage, *outcome.problems), advice=tuple(advice))


def _bundle_of(project: Project, done: Run, outcome: Outcome) -> Bundle:
    held = {result.key for result in done.results if result.held}
    unchanged = {result.key for result in done.results if result.verdict is Verdict.UNCHANGED}
    measurements = {
        key: done.edits.for_bundle(key, each if key in unchanged else _without_stand_in(each))
        for key, each in done.measurements.items()
        if isinstance(each, Measured) and key not in held
    }
    # A baseline that a key of another machine is to take over must wait for that machine's bundle.
    waiting = {old for new, old in done.edits.renames.items() if new not in measurements}
    removed = frozenset(done.plan.selection.removed) - waiting
    fixtures = {key.fixture for key in {*measurements, *removed}}
    footprints = {name: done.observations[name].accumulated for name in fixtures & done.observations.keys()}
    # A removal holds only where the files that used to declare the key are as they are here.
    earlier = [done.plan.known.footprint(key.fixture)._replace(dependencies=frozenset()) for key in removed]
    run_ids = filter(None, map(os.environ.get, _RUN_ID_VARIABLES))
    digests = portable.digests(project.git, portable.dependencies_of([*footprints.values(), *earlier]))
    return Bundle(
        run_id=next(run_ids, uuid.uuid4().hex[:12]),
        measurements=measurements,
        removed=removed,
        footprints=footprints,
        digests=digests,
        commit=_commit_measured(project, {dependency.name for dependency in digests}),
        summary=comment.summary_of(outcome, problems.fixtures_to_record(outcome)),
    )


def _without_stand_in(measured: Measured) -> Measured:
    """A bundle says of a stand-in only that the key has passed against it."""
    return replace(measured, old_run=None) if measured.old_run and measured.old_run.stands_in else measured


def _commit_measured(project: Project, paths_read: set[str]) -> str:
    """Empty if the working tree is no commit's."""
    git = project.git
    is_clean = not git.changes(git.head, WORKTREE) and paths_read.isdisjoint(git.untracked())
    return git.head if is_clean and git.head != EMPTY else ""
