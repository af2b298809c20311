"""The hook: is the staged change true to its baselines?"""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from baselinekit.errors import Damage, count, some
from baselinekit.files import sha256
from baselinekit.git import INDEX, WORKTREE, Change
from baselinekit.keys import Verdict, fixture_of
from baselinekit.pipeline.footprinting import Reads
from baselinekit.pipeline.judge import judge_all
from baselinekit.pipeline.session import Session
from baselinekit.pipeline.survey import Scope, measure, survey
from baselinekit.project import Project
from baselinekit.results import Outcome
from baselinekit.review import notes
from baselinekit.review.block import Entry
from baselinekit.review.changes import keys_in, ref_changes
from baselinekit.selection.touched import Touch
from baselinekit.store.view import Store


def check(session: Session, staged: Sequence[Change], touch: Touch, *, of_worktree: bool = False) -> Outcome:
    project, git = session.project, session.project.git
    tree = WORKTREE if of_worktree else INDEX
    store, site = Store(project, tree), session.site(tree)
    found = survey(site, [store, Store(project, git.head)], Scope(touch, in_hook=True), "use")
    measure(site, found, "use")
    outcome = Outcome(judge_all(found, store), [*found.problems])
    causes = {path for paths in touch.fixtures.values() for path in paths} | touch.files
    code = sorted(path for path in causes if not project.owner_of(path))
    outcome.headline = (
        f"{len(outcome.results)} of {count(found.total, 'key')} touched by {some(code) or 'their refs'}"
    )

    reads = Reads(site, found, tree)
    unrecorded = {fixture_of(result.key) for result in outcome.having(Verdict.NEW, Verdict.ERROR)}
    gaps = [
        f"{gap}." for fixture, gap in reads.gaps(store.footprints, probes=True) if fixture not in unrecorded
    ]
    gaps += [
        f"{name} is gone, and its footprint is not."
        for name in found.gone
        if name in store.footprints and not found.removed
    ]
    untracked = {path: fixture for fixture in found.declared for path in reads.untracked(fixture)}
    changes = ref_changes(
        store, git.next_parents(), keys_in(project, staged), reverting=git.is_doing("REVERT_HEAD")
    )
    unexplained = [f"{change.complaint()}." for change in changes if change.origin == "unexplained"]
    outcome.problems += [
        f"{fixture} reads {path}, which git neither tracks nor ignores."
        for path, fixture in untracked.items()
    ]
    damage = list(_damage(store, staged, {result.key for result in outcome.having(Verdict.ERROR)}))
    outcome.problems += [*gaps, *unexplained, *damage]
    if strays := [stray for stray in reads.strays() if stray[1] not in untracked]:
        fixtures, paths = (some(dict.fromkeys(column)) for column in zip(*strays, strict=True))
        outcome.warnings.append(
            f"{fixtures} lists a folder that holds {paths}, which no other clone will have."
        )
    if not outcome.failed:
        if not of_worktree:
            entries = (
                Entry(r.key, r.verdict, r.sha256, None, r.where, r.drift or None)
                for r in outcome.having(Verdict.UNCHANGED)
            )
            notes.keep_checked(project, staged, entries)
        return outcome

    extra = list(untracked)
    if untracked:
        outcome.advice.append(f"Add it to the commit, or to .gitignore: git add {_typed(project, extra)}")
    needs_reason = bool(unexplained or outcome.having(Verdict.CHANGED, Verdict.REMOVED))
    if needs_reason or gaps or damage or outcome.having(Verdict.NEW):
        if of_worktree:
            # A named file may have no uncommitted change for a plain `record` to find.
            flags = " " + shlex.join(sorted(touch.fixtures.keys() | found.declared.keys()))
        else:
            flags = " --staged" * _leaves_edits_out(project, site.checkout.root, bool(changes))
        flags += ' --reason "..."' * needs_reason
        outcome.advice.append(
            f"{'If this is intended' if needs_reason else 'Run'}: baselinekit record{flags}"
        )
        refs = [project.ref_path(result.key) for result in outcome.results if result.verdict.moves_ref]
        extra += [*(refs if 0 < len(refs) < 7 else [project.refs]), project.objects, project.footprints]
    if outcome.having(Verdict.ERROR) or found.problems:
        outcome.advice.append("Mend the errors above, stage the fix and commit again.")
    if _is_partial_commit() and extra:
        together = dict.fromkeys([*(change.path for change in staged), *extra])
        outcome.advice.append(f"Then commit them together: git commit {_typed(project, list(together))}")
    _note_what_was_measured(project)
    return outcome


def _damage(store: Store, staged: Sequence[Change], reported: set[str]) -> Iterator[str]:
    """Unmeasured keys have objects too, and a commit can lose one without touching its ref."""
    project = store.project
    altered = any(change.old and change.path.startswith(project.objects + "/") for change in staged)
    paths, moved = {change.path for change in staged}, keys_in(project, staged)
    for key, ref in store.refs(None if altered else moved).items():
        try:
            if (
                ref.sha256
                and key not in reported
                and not paths.isdisjoint([project.ref_path(key), project.object_path(ref.sha256)])
            ):
                store.object(ref.sha256)
        except Damage as damage:
            yield f"{key}: {damage}"
    yield from (str(damage) for path, damage in store.damaged.items() if project.key_at(path) not in reported)


def _typed(project: Project, paths: Sequence[str]) -> str:
    """Hooks run in the repository's root, and the user types in GIT_PREFIX."""
    here = project.git.root / os.environ["GIT_PREFIX"] if "GIT_PREFIX" in os.environ else Path.cwd()
    return shlex.join(os.path.relpath(project.git.root / path, here) for path in paths)


def _index_name() -> str:
    return os.path.basename(os.environ.get("GIT_INDEX_FILE", "index"))


def _is_partial_commit() -> bool:
    return _index_name().startswith("next-index-")


def _leaves_edits_out(project: Project, measured: Path, already_recorded: bool) -> bool:
    """Whether a plain `record` would measure other code than the hook did."""
    if measured != project.git.root or _is_partial_commit():
        return True
    # The frameworks hide unstaged edits in a patch that is named for their process.
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    stashes = [
        *Path(os.environ.get("PRE_COMMIT_HOME") or home / "pre-commit").glob(f"patch*-{os.getppid()}"),
        *Path(os.environ.get("PREK_HOME") or home / "prek").glob(f"patches/*-{os.getppid()}.patch"),
    ]
    # Under any other, a `record` that did not help is the sign.
    return bool(stashes) or (already_recorded and _index_name() == "index" and "GIT_INDEX_FILE" in os.environ)


def _note_what_was_measured(project: Project) -> None:
    """`commit -a` and `commit PATH` use an index that is gone by the time `record --staged` runs."""
    git = project.git
    temporary = (
        {"tree": git.index_tree(), "index": sha256(git.own_index())} if _index_name() != "index" else {}
    )
    notes.save(project, "blocked", temporary)


def staged_tree(project: Project) -> str:
    """What the hook last measured, unless the index has changed since."""
    note = notes.load(project, "blocked")
    return str(note["tree"]) if note.get("index") == sha256(project.git.own_index()) else INDEX
