"""CI: check the store, measure without the memo, compare."""

import shlex
from pathlib import Path

from baselinekit.errors import count
from baselinekit.git import WORKTREE
from baselinekit.keys import Verdict, fixture_of, platform_of
from baselinekit.pipeline import bundling, presuming
from baselinekit.pipeline.footprinting import Reads
from baselinekit.pipeline.judge import judge_all
from baselinekit.pipeline.session import Site
from baselinekit.pipeline.survey import Scope, Survey
from baselinekit.project import Project
from baselinekit.results import Outcome
from baselinekit.store import integrity
from baselinekit.store.view import Store


def verify_store(project: Project) -> Outcome:
    store = Store(project, WORKTREE)
    return Outcome(problems=integrity.problems(store), headline=f"{count(len(store.keys), 'ref')} checked")


def verify(site: Site, scope: Scope, bundle: Path | None = None) -> Outcome:
    store = Store(site.project, WORKTREE)
    for name in scope.platforms:
        site.config.platform(name)
    found = presuming.survey_and_measure(site, store, scope)
    outcome = conclude(site, store, found, bundle)
    outcome.problems += _nothing_measured(site, scope, outcome)
    if scope.touch is not None:
        outcome.headline = f"{len(outcome.results)} of {count(found.total, 'key')} touched"
    return outcome


def conclude(site: Site, store: Store, found: Survey, bundle: Path | None = None) -> Outcome:
    reads = Reads(site, found, WORKTREE)
    if bundle:
        bundling.send(site, found, store, reads, bundle)
    outcome = Outcome(judge_all(found, store), [*found.problems])
    unrecorded = {fixture_of(result.key) for result in outcome.having(Verdict.NEW, Verdict.ERROR)}
    mine = {fixture_of(result.key) for result in outcome.results} - unrecorded
    gaps = {fixture: gap for fixture, gap in reads.gaps(store.footprints, probes=False) if fixture in mine}
    outcome.problems += [f"{gap}." for gap in gaps.values()]
    moved = [result for result in outcome.results if result.verdict.moves_ref]
    if moved or gaps:
        names = sorted({fixture_of(result.key) for result in moved} | gaps.keys())
        source = (
            f"--from {shlex.quote(str(bundle))}"
            if bundle
            else shlex.join(names)
            if len(names) < 6
            else "--all"
        )
        reason = ' --reason "..."' * any(result.verdict.needs_reason for result in moved)
        outcome.advice.append(f"If this is intended: baselinekit record {source}{reason}")
    if changed := outcome.having(Verdict.CHANGED):
        outcome.advice.append(f"To find the cause: baselinekit explain {changed[0].key}")
    return outcome


def _nothing_measured(site: Site, scope: Scope, outcome: Outcome) -> list[str]:
    ran = {platform_of(result.key) for result in outcome.results if result.verdict is not Verdict.UNMEASURED}
    skipped = {platform_of(result.key): result.detail for result in outcome.having(Verdict.UNMEASURED)}
    # A range or a shard may hold nothing for this machine, by chance.
    partial, problems = scope.touch is not None or scope.shard is not None, []
    for name in scope.platforms:
        platform = site.config.platform(name)
        why = skipped.get(name) or (
            "" if platform.available else site.runner.why_unavailable(platform.device)
        )
        if name not in ran and (why or not partial):
            problems.append(f"no key of the platform {name} was measured: {why or 'it has none'}.")
    if not (ran or problems or outcome.problems) and (
        not partial or (skipped and scope.patterns and not scope.shard)
    ):
        why = next(iter(skipped.values()), "there are none. Add a fixture and run `baselinekit record`")
        problems.append(f"no key was measured: {why}.")
    return problems
