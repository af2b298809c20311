"""The keys that the fixture files declare."""

from baselinekit.commands import accounts
from baselinekit.engine import problems
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.plan import plan
from baselinekit.engine.problems import Purpose
from baselinekit.engine.session import Session
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.listings import ListedKey, Listing
from baselinekit.selection.touched import touched_in_worktree
from baselinekit.store.view import Store


def list_keys(session: Session, choice: Choice) -> Listing:
    store = Store(session.project, WORKTREE)
    measurer = ProcessMeasurer(session, memo=MemoUse.USE)
    planned = plan(measurer, choice, store)
    selection, declared = planned.selection, planned.discovery.declared
    refs = store.refs(selection.keys)
    notes = {key: each.why for key, each in selection.not_run.items() if isinstance(each, Unmeasured)}
    notes |= dict.fromkeys(selection.removed, "no fixture declares it")
    has_tried_tests = any(
        declared[name].declaration.is_test for name in planned.known.footprints.keys() & declared.keys()
    )
    edited = (
        touched_in_worktree(session.project, session.project.git.head).fixture_files
        if has_tried_tests
        else frozenset()
    )
    rows = []
    for key in selection.keys:
        declaration = (
            declared[key.fixture].declaration if key.fixture in declared else Declaration(key.fixture)
        )
        if declaration.is_test and key not in planned.known.footprint(key.fixture).declaration.keys:
            if has_tried_tests and edited.isdisjoint(declaration.files):
                continue  # It had nothing to keep.
            notes.setdefault(key, "it has a key only if it keeps something")
        rows.append(
            ListedKey(
                key,
                sha256=refs[key].sha256 if key in refs else None,
                file=declaration.files[0] if declaration.files else None,
                tags=declaration.tags,
                note=notes.get(key),
            )
        )
    errors = [problem.text for problem in problems.conclude(Purpose.INSPECT, (), planned.problems).problems]
    errors += dict.fromkeys(each.error for each in selection.not_run.values() if isinstance(each, Failed))
    return Listing(rows, errors, accounts.current(store, measurer))
