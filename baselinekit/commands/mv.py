"""Renaming a fixture's baselines on every platform."""

from collections.abc import Mapping
from dataclasses import replace

from baselinekit.errors import BaselineError
from baselinekit.git.trees import WORKTREE
from baselinekit.model.footprints import Declaration, Footprint
from baselinekit.model.keys import Key, case_clashes, check_key, check_name
from baselinekit.model.refs import Ref, live, tombstone
from baselinekit.model.verdict import Verdict
from baselinekit.project import Project
from baselinekit.store import writing
from baselinekit.store.view import Store
from baselinekit.wording import suggestion


def move(project: Project, old: str, new: str) -> dict[Key, Key]:
    """Returns the new key of each old one."""
    check_name("fixture", new)

    def renamed(key: Key) -> Key:
        return Key.of(key.platform, new, key.variant)

    with project.locked():
        store = Store(project, WORKTREE)
        baselines = {key: ref for key, ref in store.refs().or_refuse().items() if ref.sha256}
        footprint = store.footprints.or_refuse().get(old, Footprint(Declaration(old)))
        moves = {key: renamed(key) for key in baselines if key.fixture == old}
        if not moves:
            fixtures = {key.fixture for key in baselines}
            raise BaselineError(f"the fixture {old!r} has no baselines. {suggestion(old, fixtures)}")
        _refuse_taken_names(moves, baselines, store)

        committed = Store(project, project.git.head).refs([*moves, *moves.values()])
        refs: dict[Key, Ref | None] = {}
        for key, target in moves.items():
            refs[target] = _moved_ref(key, baselines[key], committed.get(key), live(committed.get(target)))
        for key in moves:
            was = live(committed.get(key))
            refs[key] = tombstone(was.sha256, f"renamed to {new}") if was else committed.get(key)
        declaration = footprint.declaration._replace(
            fixture=new, keys=tuple(map(renamed, footprint.declaration.keys))
        )
        writing.write_and_stage(
            project, footprints={new: footprint._replace(declaration=declaration), old: None}, refs=refs
        )
    return moves


def _refuse_taken_names(moves: Mapping[Key, Key], baselines: Mapping[Key, Ref], store: Store) -> None:
    for key, target in moves.items():
        check_key(target)
        there = baselines.get(target)
        is_from_interrupted_move = (
            there and there.renamed_from == key and there.sha256 == baselines[key].sha256
        )
        if there and not is_from_interrupted_move:
            raise BaselineError(f"{target} already has a baseline. Choose another name.")
    for key, other in case_clashes([*store.keys, *moves.values()]).items():
        raise BaselineError(f"{key} would differ from {other} only by case. Choose another name.")


def _moved_ref(key: Key, ref: Ref, committed: Ref | None, committed_at_target: Ref | None) -> Ref:
    if committed_at_target:  # It goes back to a name that it had, or takes one that was just given up.
        if committed_at_target.expects(ref.sha256, ref.tolerance):
            return committed_at_target
        return replace(
            ref,
            previous=committed_at_target.sha256,
            verdict=Verdict.CHANGED,
            reason=f"renamed from {key.fixture}",
        )
    reason = ref.reason
    original = key if live(committed) else ref.renamed_from
    if original:
        reason = f"renamed from {Key(original).fixture}"
        if original == key and ref != committed and ref.reason:  # A change that is not yet committed.
            reason += f"; {ref.reason}"
    return replace(ref, previous=None, verdict=Verdict.NEW, reason=reason, drift=None, renamed_from=original)
