"""Is the staged change true to its baselines?"""

import os
import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from baselinekit.commands import findings
from baselinekit.config import Config
from baselinekit.engine import logic, problems
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.problems import Purpose
from baselinekit.engine.run import Run, run
from baselinekit.engine.session import Session
from baselinekit.git.index import Git
from baselinekit.git.trees import INDEX, WORKTREE, Change
from baselinekit.model.budget import Budget
from baselinekit.model.choice import Choice, Touched
from baselinekit.model.keys import Key
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.refs import Origin, RefChange
from baselinekit.model.results import Outcome, Result
from baselinekit.model.sides import Side
from baselinekit.model.verdict import Verdict
from baselinekit.project import Project
from baselinekit.review import block, entries, notes, ready
from baselinekit.review.changes import ref_changes
from baselinekit.store.view import Store
from baselinekit.wording import counted, first_few

MOST_REFS_TO_NAME = 6
_FEW_KEYS = 12
_STAGE_THE_EDITS = (
    "The staged baselines are not those of the staged code. If you recorded edits that are not staged, add those "
    "with `git add` and commit again. Recording again would replace their baselines."
)
SHADOW_TAKES_LONGER = 4
"""How many times `hook_seconds` the shadow of a test may take."""


@dataclass(frozen=True, kw_only=True)
class NextCommit:
    staged: Sequence[Change]
    touched: Touched
    names_unstaged_files: bool = False
    """Then the working tree is measured instead of the index, as for `pre-commit run --all-files`."""
    has_stashed_edits: bool = False
    """Whether the hook framework has put unstaged edits aside."""


def check(session: Session, commit: NextCommit, *, describe_sketches: bool = True) -> Outcome:
    project = session.project
    tree = WORKTREE if commit.names_unstaged_files else INDEX
    store, parents = Store(project, tree), Store.of_next_parents(project)
    head = parents[0]  # The change is one against HEAD, also in a merge.
    # `pre-commit run --all-files` is no commit that somebody waits for.
    budget = Budget() if commit.names_unstaged_files else _budget(project.worktree.config)
    options = replace(session.options, budget=budget)
    measurer = ProcessMeasurer(session, Side(tree), memo=MemoUse.USE, options=options)
    choice = Choice(
        touched=commit.touched,
        in_hook=True,
        checks_logic=True,
        failed_last_time=notes.keys_of_failed_check(project),
    )
    done = run(measurer, choice, store, parents=[head], describe_sketches=describe_sketches)
    done = replace(done, results=tuple(map(logic.without_stopping, done.results)))

    staged_keys = project.keys_of_refs(change.path for change in commit.staged)
    changes = ref_changes(store, parents, staged_keys, may_delete=project.git.is_reverting())
    if _upgrades_refs(store, head, staged_keys):
        done = replace(
            done, results=tuple(_sparing_old_failures(project, done.results, commit.touched, changes))
        )
    found = [*done.problems, *problems.unexplained(changes), *_damage(store, commit.staged, done)]
    outcome = replace(
        problems.conclude(Purpose.COMMIT, _with_recorded(done.results, changes), found),
        headline=_headline(project, done, commit.touched),
        groups=findings.groups_of(project, done, done.results, tree),
        unguarded=findings.unguarded_by(project, done, project.git.head, tree, commit.staged),
    )
    if not outcome.failed:
        if tree == INDEX:
            notes.note_passed_check(project, commit.staged, outcome.results)
            if not staged_keys:
                untouched = entries.of_untouched_refs(store, commit.touched, commit.staged)
                ready.keep(
                    project, commit.staged, block.render(untouched, project.worktree.config.list_unchanged)
                )
        return outcome

    notes.note_failed_check(project, commit.staged, outcome.results if tree == INDEX else ())
    if commit.names_unstaged_files:
        # A named file may have no uncommitted change for a plain `record` to find.
        arguments = shlex.join(sorted({*commit.touched.fixtures, *done.plan.discovery.declared}))
    elif measurer.checkout.is_copy or _leaves_edits_out(project.git, commit, has_staged_refs=bool(changes)):
        arguments = "--staged"
    else:
        arguments = ""
    advice = list(_advice(project, outcome, commit.staged, arguments))
    recorded = {change.key for change in changes}
    if arguments == "--staged" and any(
        result.failed and result.key in recorded for result in outcome.results
    ):
        advice.insert(0, _STAGE_THE_EDITS)
    return replace(outcome, advice=tuple(advice))


def _budget(config: Config) -> Budget:
    if not config.hook_budget:
        return Budget()
    return Budget(time.monotonic() + config.hook_budget, SHADOW_TAKES_LONGER * config.hook_seconds)


def _upgrades_refs(store: Store, head: Store, keys: Sequence[Key]) -> bool:
    after = store.refs(keys)
    old = (key for key, ref in head.refs(keys).items() if ref.provenance.measured_by)
    return any(key in after and after[key].sha256 and not after[key].provenance.measured_by for key in old)


def _sparing_old_failures(
    project: Project, results: Iterable[Result], touched: Touched, changes: Iterable[RefChange]
) -> Iterator[Result]:
    """An upgrade rewrites the refs of keys whose code this commit leaves alone, and alone it stops no commit."""
    recorded = {change.key for change in changes if not (change.after and change.after.is_upgraded)}
    for result in results:
        paths = touched.fixtures.get(result.key.fixture)
        is_untouched = paths and result.key not in recorded and all(map(project.is_data_of_store, paths))
        if result.failed and is_untouched:
            yield replace(result, held="it failed before the upgrade too")
        else:
            yield result


def _with_recorded(results: Iterable[Result], changes: Iterable[RefChange]) -> Iterator[Result]:
    """A key that matches its staged baseline is not `unchanged` to the reader, whose commit moves it."""
    moved = {change.key: change.verdict for change in changes if change.origin is not Origin.UNEXPLAINED}
    for result in results:
        yield (
            replace(result, recorded_as=moved.get(result.key))
            if result.verdict is Verdict.UNCHANGED
            else result
        )


def _headline(project: Project, done: Run, touched: Touched) -> str:
    code = sorted(path for path in touched.paths if not project.fixture_stored_at(path))
    total = counted(done.plan.selection.total, "key")
    headline = f"{len(done.results)} of {total} touched by {first_few(code) or 'their refs'}"
    ran = sum(result.ran_now for result in done.results)
    return f"{headline}. {ran} had to run" if len(done.results) - ran > _FEW_KEYS else headline


def _damage(store: Store, staged: Sequence[Change], done: Run) -> Iterator[Problem]:
    """What no key's error has told yet. Unmeasured keys have objects too, and a commit can lose one."""
    with_errors = {result.key for result in done.results if result.verdict is Verdict.ERROR}
    refs = store.refs_affected_by(staged, store.project.keys_of_refs(change.path for change in staged))
    yield from problems.damaged_objects(
        {key: refs[key] for key in refs if key not in with_errors}, store.object
    )
    unreadable_refs = {
        key: damage for key, damage in store.damaged_refs_read.items() if key not in with_errors
    }
    yield from problems.unreadable(unreadable_refs, store.footprints.damaged)


def _leaves_edits_out(git: Git, commit: NextCommit, *, has_staged_refs: bool) -> bool:
    """Whether a plain `record` would measure other code than the hook did."""
    if commit.has_stashed_edits or git.is_committing_named_paths:
        return True
    # A framework that we do not know may have stashed edits too. The sign is that the user has recorded, and a
    # `git commit` still fails. `commit -a`, with its temporary index, leaves no edit out.
    return has_staged_refs and git.is_committing and not git.has_temporary_index


def _advice(
    project: Project, outcome: Outcome, staged: Sequence[Change], record_arguments: str
) -> Iterator[str]:
    git = project.git
    to_add = [each.path for each in outcome.problems if each.kind is ProblemKind.UNTRACKED_READ and each.path]
    if to_add:
        yield f"Add it to the commit, or to .gitignore: git add {_as_typed(git, to_add)}"
    if outcome.having(Verdict.ERROR) or any(
        each.kind is ProblemKind.BROKEN_FILE for each in outcome.problems
    ):
        yield "Mend the errors above, stage the fix and commit again."
    if any(not result.own_reason for result in outcome.having(Verdict.CHANGED)):
        yield "To see what else the change does, on inputs that no test has: baselinekit compare"
    if problems.fixtures_to_record(outcome):
        flags = record_arguments if record_arguments == "--staged" else ""
        yield from problems.advice_for_groups(outcome.for_advice(), flags) or [
            problems.advice_to_record(outcome.for_advice(), record_arguments)
        ]
        refs = [
            project.ref_path(result.key)
            for result in outcome.results
            if result.verdict.moves_ref and result.failed
        ]
        to_add += refs if 0 < len(refs) <= MOST_REFS_TO_NAME else [project.refs]
        to_add += [project.objects, project.footprints]
    if git.is_committing_named_paths and to_add:
        together = dict.fromkeys([*(change.path for change in staged), *to_add])
        yield f"Then commit them together: git commit {_as_typed(git, together)}"


def _as_typed(git: Git, paths: Iterable[str]) -> str:
    return shlex.join(os.path.relpath(git.root / path, git.users_folder) for path in paths)
