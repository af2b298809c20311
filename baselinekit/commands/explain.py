"""Why a key moved: the code, the environment or chance."""

from baselinekit import environment
from baselinekit.errors import BaselineError
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.comparison import Comparison
from baselinekit.model.keys import Key
from baselinekit.model.listings import Explanation
from baselinekit.model.measurements import Failed, Measured, Measurement, why_no_outputs
from baselinekit.model.refs import Ref
from baselinekit.pipeline.from_runner import MemoUse, RunnerMeasurer
from baselinekit.pipeline.judge import Stored, compare_runs
from baselinekit.pipeline.measure import measure
from baselinekit.pipeline.run import plan
from baselinekit.pipeline.session import Session
from baselinekit.pipeline.shadows import Shadower
from baselinekit.review import history
from baselinekit.selection.touched import touched_in_worktree
from baselinekit.store.view import Store


def explain(session: Session, key: Key) -> Explanation:
    project, git = session.project, session.project.git
    head = Store.in_history(project, git.head)
    ref, baseline_name = head.baseline(key)
    commit = history.recording_commit(project, key)
    if commit is None or commit.id in git.shallow_commits:
        raise BaselineError(
            f"this clone is shallow, so the commit that recorded {key} is unknown. Run `git fetch --unshallow`."
        )
    baseline = Stored(baseline_name, ref.shadow, head.object_from_anywhere)
    new, new_again = _measure_twice(session, key, ref, WORKTREE, "the working tree")
    old, old_again = _measure_twice(session, key, ref, commit.id, f"commit {commit.id[:12]}")

    def stored(measured: Measured) -> Stored:
        return Stored(measured.sha256, measured.shadow, session.read_object)

    def from_baseline(measured: Measured) -> Comparison:
        same_machine = environment.is_same_machine(ref.environment, old.environment)
        return compare_runs(baseline, stored(measured), ref.terms(same_machine=same_machine))

    def between(one: Measured, other: Measured) -> Comparison:
        return compare_runs(stored(one), stored(other), ref.terms())

    chance = max(
        between(new, new_again), between(old, old_again), key=lambda each: (not each.passed, each.moved)
    )
    touching = touched_in_worktree(project, commit.id).fixtures.get(key.fixture, ())
    return Explanation(
        key,
        commit.id,
        commit.subject,
        causes=_causes(chance, {"code": between(old, new), "environment": from_baseline(old)}),
        within_tolerance=from_baseline(new).passed and chance.passed,
        files=[path for path in touching if not project.fixture_stored_at(path)],
        environment_changes=environment.differences(ref.environment, old.environment),
    )


def _causes(chance: Comparison, effects: dict[str, Comparison]) -> dict[str, Comparison]:
    """Those that are out of tolerance, or else those that moved bits. Chance makes the others meaningless."""
    if not chance.passed:
        return {"nondeterminism": chance}
    if failing := {name: effect for name, effect in effects.items() if not effect.passed}:
        return failing
    if chance.moved:
        return {"nondeterminism": chance}
    return {name: effect for name, effect in effects.items() if effect.moved}


def _measure_twice(session: Session, key: Key, ref: Ref, tree: str, label: str) -> tuple[Measured, Measured]:
    def required(measurement: Measurement) -> Measured:
        if not isinstance(measurement, Measured):
            raise BaselineError(f"{key} cannot be measured in {label}: {why_no_outputs(measurement)}")
        return measurement

    measurer = RunnerMeasurer(session, tree, memo=MemoUse.IGNORE)
    selection = plan(
        measurer, Choice(keys=frozenset([key])), Store.in_history(session.project, tree)
    ).selection
    measurements = Shadower(selection, measurer).add(
        [key] if ref.shadow else [], measure(selection, measurer)
    )
    first = required(measurements.get(key, Failed("no fixture declares it")))
    return first, required(measurer.measure_again([selection.jobs[key]])[key])
