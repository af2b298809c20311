"""Why a key moved: the code, the environment or chance."""

from dataclasses import dataclass

from baselinekit import environment
from baselinekit.compare.drift import Comparison
from baselinekit.errors import BaselineError, some
from baselinekit.git import WORKTREE
from baselinekit.keys import fixture_of
from baselinekit.measurements import Measurement
from baselinekit.pipeline.judge import compare_objects
from baselinekit.pipeline.session import Session, Site
from baselinekit.pipeline.survey import Scope, survey
from baselinekit.review import history
from baselinekit.selection.touched import in_worktree
from baselinekit.store.view import Store


@dataclass(frozen=True)
class Explanation:
    key: str
    commit: str
    subject: str
    causes: dict[str, Comparison]
    """What each of `code`, `environment` and `nondeterminism` did, for those that moved the value."""
    within_tolerance: bool
    files: list[str]
    environment_changes: list[str]


def explain(session: Session, key: str) -> Explanation:
    project, git = session.project, session.project.git
    head = Store(project, git.head)
    ref, commit = head.baseline(key), history.recording_commit(project, key)
    if commit is None or commit.id in git.shallow:
        raise BaselineError(
            f"this clone is shallow, so the commit that recorded {key} is unknown. Run `git fetch --unshallow`."
        )
    baseline = head.recovered(str(ref.sha256))
    now, now_again = _twice(session.site(), Store(project, WORKTREE), key, "the working tree")
    then, then_again = _twice(
        session.site(commit.id), Store(project, commit.id), key, f"commit {commit.id[:12]}"
    )
    edited = {change.path for change in git.changes(commit.id, WORKTREE)}
    if escaped := sorted(edited.intersection(then.trace.escaped)):
        raise BaselineError(
            f"the old code of {key} reads {some(escaped)} from the working tree, where it has changed since. "
            "Have the fixture find its files from __file__ or the current directory."
        )

    changes = environment.differences(ref.environment, then.environment)

    def between(a: bytes, b: Measurement, *, same: bool = True) -> Comparison:
        return compare_objects(a, b.read(), ref.tolerance, same_environment=same)

    total = between(baseline, now, same=not changes)
    chance = min(
        between(now.read(), now_again),
        between(then.read(), then_again),
        key=lambda c: (c.passed, not c.worst()),
    )
    effects = {"code": between(then.read(), now), "environment": between(baseline, then, same=not changes)}
    if not chance.passed:
        causes = {"nondeterminism": chance}
    else:
        # Where no one cause is out of tolerance, whatever moved bits has its share in the total.
        causes = {name: effect for name, effect in effects.items() if not effect.passed}
        noise = {"nondeterminism": chance} if chance.worst() else {}
        causes = causes or noise or {name: effect for name, effect in effects.items() if effect.worst()}
    files = in_worktree(project, commit.id).fixtures.get(fixture_of(key), [])
    code = [path for path in files if not project.owner_of(path)]
    return Explanation(key, commit.id, commit.subject, causes, total.passed and chance.passed, code, changes)


def _twice(site: Site, store: Store, key: str, label: str) -> tuple[Measurement, Measurement]:
    found = survey(site, [store], Scope(patterns=[key]), "ignore")
    runs = [found.measurements.get(key, Measurement(error="no fixture declares it"))]
    if key in found.jobs:
        runs = [
            site.run([found.jobs[key]], f"Measuring {label}", fresh=fresh)[key] for fresh in (False, True)
        ]
    for run in runs:
        if not run.ok:
            raise BaselineError(f"{key} cannot be measured in {label}: {run.error or run.unavailable}")
    return runs[0], runs[1]
