"""The command itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from baselinekit.commands.compare import sides as of_sides
from baselinekit.commands.compare import witnesses
from baselinekit.commands.compare.existing import Existing, compare_existing
from baselinekit.commands.compare.sides import Sides
from baselinekit.commands.compare.witnesses import Varied
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.session import Session
from baselinekit.engine.triage import Edit, triage
from baselinekit.explain.locating import Locator
from baselinekit.git.index import Git
from baselinekit.git.trees import WORKTREE
from baselinekit.model.dependencies import Dependency, Kind
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured
from baselinekit.model.results import Group, Outcome
from baselinekit.model.sides import Side
from baselinekit.model.unguarded import Unguarded
from baselinekit.model.verdict import Verdict
from baselinekit.reports.files import ReportFiles
from baselinekit.wording import first_few

SAME, DIFFERENT, NOTHING_CHECKED = 0, 1, 2


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    revisions: str = "HEAD"
    tests: Sequence[str] = ()
    expression: str = ""
    """For pytest's `-k`."""
    seconds: float = 60.0
    """For variations. With 0 there are none."""
    seed: int = 0
    keep: Path | None = None
    reports: ReportFiles = ReportFiles()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class Compared:
    outcome: Outcome
    status: int
    commit: str
    """That of the new side. Empty for the working tree."""


def compare(session: Session, options: CompareOptions) -> Compared:
    project, git = session.project, session.project.git
    old, new = of_sides.trees_of(project, options.revisions)
    commit = "" if new == WORKTREE else new
    runner = replace(session.options, config=of_sides.settings_of(project, options.tests, options.expression))
    with ProcessMeasurer(session, memo=MemoUse.USE, options=runner).for_side(
        Side(old, is_copied=True)
    ) as measurer:
        sides = of_sides.sides_of(project, old, new, measurer.checkout)
        if not (sides.change.files or sides.other_paths):
            outcome = Outcome(headline="The two sides have the same code, apart from tests and comments.")
            options.reports.write(outcome, read_old=session.read_object, read_new=session.read_object)
            return Compared(outcome, SAME, commit)
        existing, varied = compare_existing(measurer, sides), Varied()
        if options.seconds:
            locator = Locator(partial(_read, git, old), partial(_read, git, new))
            varied = witnesses.vary(
                measurer,
                sides,
                existing,
                locator,
                session.scratch,
                seconds=options.seconds,
                seed=options.seed,
            )

    unreached = tuple(_unreached(sides, existing, varied))
    outcome = Outcome(
        results=existing.results,
        groups=_groups(git, sides, existing),
        warnings=(*existing.warnings, *varied.notes),
        witnesses=varied.witnesses,
        unreached=unreached,
        remark=varied.summary,
    )
    status = _status(outcome, sides, varied)
    advice = list(witnesses.keep_as_tests(varied, existing.old, options.keep)) if options.keep else []
    if status == NOTHING_CHECKED:
        changed = first_few([*sides.change.files, *sorted(sides.other_paths)])
        advice.append(
            f"Nothing was checked, because no test that passes on the old side reaches the change to {changed}. "
            "Commit a test that calls it first, or name other tests with --tests."
        )
    outcome = replace(outcome, advice=tuple(advice))
    options.reports.write(outcome.in_public(), read_old=session.read_object, read_new=session.read_object)
    return Compared(outcome, status, commit)


def _read(git: Git, tree: str, path: str) -> bytes:
    return git.read(tree, [path]).get(path, b"")


def _groups(git: Git, sides: Sides, existing: Existing) -> tuple[Group, ...]:
    @cache
    def edit_to(path: str) -> Edit:
        return Edit(path, _read(git, sides.old.tree, path), _read(git, sides.new.tree, path))

    def edits_of(key: Key) -> list[Edit]:
        read = existing.old[key].files_read.dependencies
        return [edit_to(path) for path in sides.change.files if Dependency(Kind.FILE, path) in read]

    return triage(existing.results, existing.new, edits_of, existing.jobs)


def _status(outcome: Outcome, sides: Sides, varied: Varied) -> int:
    if outcome.failed:
        return DIFFERENT
    has_run = outcome.having(Verdict.UNCHANGED) or not varied.reached.isdisjoint(sides.change.lines)
    functions = sides.change.new_functions
    return SAME if has_run and (not functions or len(outcome.unreached) < len(functions)) else NOTHING_CHECKED


def _unreached(sides: Sides, existing: Existing, varied: Varied) -> Iterator[Unguarded]:
    """A function counts as reached only if it was seen to run."""
    ran, files = set(varied.reached), sides.change.files
    for answer in existing.new.values():
        if isinstance(answer, Measured):
            for functions in (answer.files_read.functions, answer.own_functions):
                ran |= {(file, line) for file in files for line in functions.get(file, ())}
    # A test that fails on the new side tells of no calls there, and has run what it ran before.
    failing = [existing.old[key] for key, answer in existing.new.items() if not isinstance(answer, Measured)]
    before = {
        (file, line) for old in failing for file in files for line in old.files_read.functions.get(file, ())
    }
    names = sides.change.names_of_old_functions(before)
    for function in sides.change.new_functions:
        if ran.isdisjoint((function.file, line) for line in function.lines) and function[:2] not in names:
            yield function
