"""Storing measurements as baselines."""

import os
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from baselinekit.commands import accounts, findings
from baselinekit.commands.init import interpreter
from baselinekit.engine import problems
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.judge import Objects
from baselinekit.engine.measurer import Measurer
from baselinekit.engine.problems import Purpose
from baselinekit.engine.propose import Proposal, RecordOptions
from baselinekit.engine.recording import Recording
from baselinekit.engine.run import Run, run
from baselinekit.engine.session import Session
from baselinekit.errors import Damage, NewerFormat
from baselinekit.files import read_if_present, write_atomically
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.choice import Choice, Touched
from baselinekit.model.dependencies import Kind
from baselinekit.model.failures import EXCEPTED
from baselinekit.model.footprints import declaring_files
from baselinekit.model.keys import Key
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.refs import live
from baselinekit.model.results import Group, Outcome, Result
from baselinekit.model.sides import Side
from baselinekit.model.verdict import Verdict
from baselinekit.project import Project
from baselinekit.review import notes
from baselinekit.selection.touched import touched_between, touched_in_worktree
from baselinekit.store import cleaning, upkeep, writing
from baselinekit.store.view import Store
from baselinekit.wording import counted, first_few, weight

Review = Callable[[Group, Result], str | None]
"""Shows a group with its worst result. It returns the reason for accepting it, or None to skip it."""


def record(
    session: Session,
    choice: Choice | None,
    options: RecordOptions,
    *,
    staged: bool = False,
    excepted: tuple[str, ...] = (),
    review: Review | None = None,
) -> Outcome:
    """Without a choice, it takes the keys that uncommitted changes touch or that have no baseline, and
    uses the memo.

    `staged` measures what the hook did, and not the working tree.
    """
    project = session.project
    with project.locked(), _resumable(project) as attempt:
        tree = notes.tree_of_failed_check(project) if staged else WORKTREE
        store = writable_store(project, tree)
        if choice is None:
            measurer = ProcessMeasurer(session, Side(tree), memo=MemoUse.USE, attempt=attempt)
            choice = Choice(touched=_touched_or_unrecorded(measurer, store))
        else:
            measurer = ProcessMeasurer(session, Side(tree), memo=MemoUse.REFRESH, attempt=attempt)
            choice = choice._replace(retries_tests=True)
        choice = choice._replace(is_recording=True, is_forced=options.force, excepted=excepted)
        return _record(measurer, choice, options, store, review=review)


@contextmanager
def _resumable(project: Project) -> Iterator[str]:
    """The name of this attempt, which is that of the last one if that did not end."""
    path = project.state.unfinished_record
    attempt = read_if_present(path) or os.urandom(8).hex().encode()
    write_atomically(path, attempt, durable=False)
    yield attempt.hex()
    path.unlink(missing_ok=True)


def record_from_bundles(
    session: Session, paths: Sequence[Path], choice: Choice, options: RecordOptions, *, of_commit: str = ""
) -> Outcome:
    from baselinekit.engine.from_bundles import BundleMeasurer

    project = session.project
    with project.locked():
        store = writable_store(project)
        measurer = BundleMeasurer(session, paths, choice, of_commit=of_commit)
        keys = measurer.keys | measurer.old_keys()
        outcome = _record(measurer, choice._replace(keys=keys), options, store)
        if not outcome.lacks_reason:
            notes.note_bundled_results(project, measurer.digests, outcome.results)
        return outcome


def migrate(project: Project) -> Outcome:
    """Write the footprints of older formats in the current one. It runs no key."""
    with project.locked():
        count = migrate_footprints(project)
    if not count:
        return Outcome(headline="Every footprint is in the current format")
    return Outcome(headline=f"{counted(count, 'footprint')} migrated and staged")


def migrate_footprints(project: Project) -> int:
    """Returns how many it has rewritten and staged."""
    store = writable_store(project)
    store.footprints.or_refuse()
    if old := cleaning.footprints_in_old_formats(store):
        writing.write_and_stage(project, footprints=old, refs={}, afresh=True)
    return len(old)


def _record(
    measurer: Measurer,
    choice: Choice,
    options: RecordOptions,
    store: Store,
    *,
    review: Review | None = None,
) -> Outcome:
    project = store.project
    interpreter.remember(project)
    parents = Store.of_next_parents(project)
    done = run(measurer, choice, store, parents=parents)
    recording = Recording(done, store, parents)
    proposal = recording.proposal(options)
    groups = (
        findings.groups_of(project, done, proposal.unexplained, measurer.side.tree)
        if proposal.refusal
        else ()
    )
    if review and proposal.refusal:
        proposal = recording.proposal(_reviewed(options, groups, proposal.results, review))
    if proposal.refusal:
        outcome = problems.conclude(Purpose.RECORD, proposal.results, [*done.problems, proposal.refusal])
        return replace(outcome, groups=groups, accepts_changes=False)  # So that the report shows the tensors.
    return write(proposal, done, store, afresh=options.prune)


def write(proposal: Proposal, done: Run, store: Store, *, afresh: bool = False) -> Outcome:
    """And stage it. With `afresh`, footprints may lose dependencies."""
    project, measurer = store.project, done.inquiry.measurer
    objects = _Objects(measurer, store, proposal)
    untracked = _untracked_files_of(done, project)
    object_paths = writing.write_objects(project, objects.to_write, objects.read)
    writing.write_and_stage(
        project,
        footprints={**cleaning.footprints_to_rewrite(store), **proposal.footprints},
        refs={**cleaning.refs_to_rewrite(store), **proposal.refs},
        also_stage=object_paths,
        leave_unstaged=untracked,
        also_delete=cleaning.objects_to_delete(store, proposal.refs),
        code_tree=store.code_tree,
        afresh=afresh,
    )

    # A bundle brings no tests to collect.
    tests = accounts.after_record(project, measurer, done) if isinstance(measurer, ProcessMeasurer) else None
    files = sorted({file for each in untracked.values() for file in each})
    remaining = [problem for problem in done.problems if problem.path not in files]
    outcome = problems.conclude(Purpose.RECORD, proposal.results, [*remaining, *objects.lost])
    return replace(
        outcome,
        headline=_headline(outcome, proposal, untracked) + _weight(project, proposal),
        advice=tuple(_advice(project, done, proposal, files)) if measurer.side.tree == WORKTREE else (),
        tests=tests,
        warnings=(*proposal.warnings, *objects.warnings, *outcome.warnings, *upkeep.advice(project)),
    )


def _reviewed(
    options: RecordOptions, groups: Sequence[Group], results: Sequence[Result], review: Review
) -> RecordOptions:
    by_key = {result.key: result for result in results}
    reasons: dict[Key, str | None] = {}
    for group in groups:
        reasons |= dict.fromkeys(group.keys, review(group, by_key[group.keys[0]]))
    return replace(options, reviewed=reasons)


def writable_store(project: Project, code_tree: str = WORKTREE) -> Store:
    project.refuse_second_store()
    store = Store(project, WORKTREE, code_tree=code_tree)
    for damage in [*store.refs().damaged.values(), *store.footprints.damaged.values()]:
        if isinstance(damage, NewerFormat):
            raise damage
    return store


def _touched_or_unrecorded(measurer: Measurer, store: Store) -> Touched:
    project, git, tree = store.project, store.project.git, measurer.side.tree
    if tree == WORKTREE:
        touched = touched_in_worktree(project, git.head)
    else:
        touched = touched_between(project, git.head, tree, git.changes(git.head, tree))
    refs, footprints = store.refs(), store.footprints
    # An earlier `record` may have staged what the working tree no longer has.
    staged = (
        git.changes(git.head, INDEX, project.refs, project.footprints) if tree in (WORKTREE, INDEX) else []
    )
    fixtures = set(filter(None, (project.fixture_stored_at(change.path) for change in staged)))
    fixtures |= {key.fixture for key in refs.damaged} | footprints.damaged.keys()
    fixtures |= {key.fixture for key, ref in refs.items() if ref.sha256 and key.fixture not in footprints}
    fixtures |= {key.fixture for key in cleaning.keys_with_text(store)}
    for fixture, (declaration, _, left_out, _) in footprints.items():
        if any(
            not live(refs.get(key))
            and left_out.get(key, EXCEPTED) == EXCEPTED
            and not measurer.why_not_here(key, declaration)
            for key in declaration.keys
        ):
            fixtures.add(fixture)
    new_files = set(measurer.fixture_files) - declaring_files(footprints.values())
    return Touched({**dict.fromkeys(fixtures, ()), **touched.fixtures}, touched.fixture_files | new_files)


class _Objects:
    """The objects that the refs will name: those of this command's keys, and any other that is missing."""

    def __init__(self, measurer: Measurer, store: Store, proposal: Proposal) -> None:
        self.read = Objects(store.object_from_anywhere, measurer.read_object).either
        self.to_write: set[str] = set()
        self.warnings: list[str] = []
        self.lost: list[Problem] = []
        project, old_refs = store.project, store.refs()
        staged = project.git.entries(INDEX, project.objects)
        restored = []
        own_keys = {result.key for result in proposal.results}
        for key, ref in {**old_refs, **proposal.refs}.items():
            for name in ref.objects if ref else ():
                path = project.object_path(name)
                is_on_disk = (project.git.root / path).exists()
                if key not in own_keys and is_on_disk and path in staged:
                    continue
                try:
                    self.read(name)
                except Damage:
                    cure = f"Fetch the commit that has it, or run `baselinekit record {key}` where that key runs."
                    text = f"{key}: {path} is missing or damaged, here and in git history. {cure}"
                    self.lost.append(Problem.of_key(ProblemKind.DAMAGE, text, key))
                    continue
                self.to_write.add(name)
                if not is_on_disk and key in old_refs and name in old_refs[key].objects:
                    restored.append(key)
        if restored:
            self.warnings.append(
                f"{first_few(dict.fromkeys(restored))}: its object was missing, and is restored and staged."
            )


def _untracked_files_of(done: Run, project: Project) -> dict[str, list[str]]:
    """For each fixture that git does not track yet, those of its files. It may be a scratch that is never added."""
    untracked = set(project.git.untracked())
    footprints = {**done.plan.known.footprints, **done.plan.discovery.declared}
    found = {
        name: sorted(untracked.intersection(each.declaration.own_files)) for name, each in footprints.items()
    }
    return {fixture: files for fixture, files in found.items() if files}


def _advice(project: Project, done: Run, proposal: Proposal, untracked: Sequence[str]) -> Iterator[str]:
    """A baseline is no use in a commit without the fixture that gave it."""
    if paths := [project.from_here(file) for file in untracked]:
        yield (
            f"git does not track {first_few(paths)}, so those baselines are not staged. "
            f"To commit them: git add {shlex.join(paths)} && baselinekit record"
        )
    declared = done.plan.discovery.declared
    moved = {
        result.key.fixture for result in proposal.results if result.verdict.moves_ref and not result.held
    }
    files = {file for fixture in moved & declared.keys() for file in declared[fixture].declaration.own_files}
    reads = {done.observations[fixture].seen.dependencies for fixture in moved & done.observations.keys()}
    files |= {name for each in reads for kind, name in each if kind is Kind.FILE}
    if edited := [
        project.from_here(each.path) for each in project.git.changes(INDEX, WORKTREE) if each.path in files
    ]:
        yield f"Stage your edits too: git add {shlex.join(edited)}"


def _headline(outcome: Outcome, proposal: Proposal, unstaged: Collection[str]) -> str:
    if not outcome.results and not outcome.problems:
        return "No uncommitted change touches a key. `baselinekit record --all` measures them all"
    moved = [
        each for each in outcome.results if each.verdict.moves_ref and not (each.held or each.renamed_to)
    ]
    counts = [
        counted(count, what)
        for count, what in ((len(moved), "baseline"), (proposal.shadows_added, "shadow"))
        if count
    ]
    if not counts:
        return ""
    are_staged = not any(each.key.fixture in unstaged for each in moved)
    return f"{' and '.join(counts)} recorded{' and staged' if are_staged else ''}"


def _weight(project: Project, proposal: Proposal) -> str:
    """Said when tests have gained baselines, since nobody has chosen how much they keep."""
    new = [proposal.refs.get(result.key) for result in proposal.results if result.verdict is Verdict.NEW]
    if not any(ref and ref.provenance.is_unedited_test for ref in new):
        return ""
    folders = (project.git.root / folder for folder in (project.refs, project.objects, project.footprints))
    size = sum(file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file())
    return f". The store now weighs {weight(size)}"
