"""Which lines no key runs."""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import coverage
from coverage.files import GlobMatcher, set_relative_directory

from baselinekit.commands.mutate import LinesRun, MutateOptions, mutate
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.plan import plan
from baselinekit.engine.session import Session
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, write_output
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.failures import why_no_outputs
from baselinekit.model.listings import Coverage, CoveredFile
from baselinekit.model.measurements import Instrument, Measured
from baselinekit.model.unguarded import Unguarded
from baselinekit.project import Project
from baselinekit.selection import source
from baselinekit.selection.touched import touched_in_worktree
from baselinekit.selection.unguarded import is_library_code
from baselinekit.store.view import Store

_SIGNS_OF_SETTINGS = {
    ".coveragerc": b"[",
    ".coveragerc.toml": b"[",
    "setup.cfg": b"[coverage:",
    "tox.ini": b"[coverage:",
    "pyproject.toml": b"tool.coverage",
}


def measure_coverage(
    session: Session,
    *,
    since: str | None = None,
    lcov: Path | None = None,
    edits: MutateOptions | None = None,
) -> Coverage:
    project, git = session.project, session.project.git
    base = git.resolve_range(f"{since}..")[0] if since else None
    files = [
        path for path in sorted({*git.entries(INDEX), *git.untracked()}) if is_library_code(path, project)
    ]
    files = [
        path for path in files if (git.root / path).is_file() and not project.worktree.is_fixture_file(path)
    ]
    choice, changed = Choice(), None
    if base:
        changed = _changed_lines(project, base, files)
        files = list(changed)
        # Also the keys that an edit of comments alone leaves untouched.
        choice = Choice(touched=touched_in_worktree(project, base, named=files))

    measurer = ProcessMeasurer(session, memo=MemoUse.IGNORE)
    store = Store(project, WORKTREE)
    planned = plan(measurer, choice, store)
    jobs = [
        replace(job, instruments=(Instrument.LINES,), expected="")
        for key, job in planned.selection.jobs.items()
        if key in planned.with_baselines
    ]
    answers = measurer.measure(measurer.side, jobs)
    measurements = {**planned.selection.not_run, **{job.key: answers[job] for job in jobs}}
    ran: dict[str, set[int]] = defaultdict(set)
    by_key = {}
    not_run = dict.fromkeys(store.damaged_refs_read, "its ref is damaged. `baselinekit verify` says how.")
    for key, each in sorted(measurements.items()):
        if isinstance(each, Measured):
            by_key[key] = each.lines
            for file, lines in each.lines.items():
                ran[file].update(lines)
        elif key in planned.with_baselines:
            not_run[key] = why_no_outputs(each).partition("\n")[0]

    reporter = _reporter(project, {file: ran[file] for file in files})
    covered = list(_covered_files(reporter, project, files, changed))
    if lcov:
        _write_lcov(reporter, git.root, [each.file for each in covered], lcov)
    mutants = None
    if edits:
        to_edit = {each.file: None if changed is None else changed[each.file] for each in covered}
        mutants = mutate(session, measurer, store, LinesRun(by_key=by_key, to_edit=to_edit), edits)
    return Coverage(
        keys=len(by_key),
        files=covered,
        unguarded=[
            each for file in covered for each in _by_function(file, (git.root / file.file).read_bytes())
        ],
        not_run=not_run,
        mutants=mutants,
    )


def _changed_lines(project: Project, base: str, files: Collection[str]) -> dict[str, set[int]]:
    git = project.git
    paths = {*(change.path for change in git.changes(base, WORKTREE)), *git.untracked()}.intersection(files)
    old, changed = git.read(base, paths), {}
    for path, new in sorted(git.read(WORKTREE, paths).items()):
        edits = difflib.SequenceMatcher(None, old.get(path, b"").splitlines(), new.splitlines()).get_opcodes()
        changed[path] = {
            line + 1 for tag, _, _, start, end in edits if tag != "equal" for line in range(start, end)
        }
    return changed


def _folder_of_settings(project: Project) -> Path:
    """The nearest that has any, from the project's folder up to the repository's root."""
    folder = project.folder
    while folder != project.git.root and not _has_settings(folder):
        folder = folder.parent
    return folder


def _has_settings(folder: Path) -> bool:
    return any(sign in (read_if_present(folder / name) or b"") for name, sign in _SIGNS_OF_SETTINGS.items())


def _reporter(project: Project, ran: Mapping[str, Collection[int]]) -> coverage.Coverage:
    """It goes by the project's own settings for coverage.py, such as what they exclude."""
    os.chdir(_folder_of_settings(project))  # It looks for them here, and names files from here.
    try:
        reporter = coverage.Coverage(data_file=None, branch=False)
    except coverage.CoverageException as error:
        raise BaselineError(f"coverage.py cannot read its settings: {error}") from None
    reporter.set_option("run:relative_files", False)
    reporter.get_data().add_lines({str(project.git.root / file): lines for file, lines in ran.items()})
    return reporter


def _covered_files(
    reporter: coverage.Coverage,
    project: Project,
    files: Collection[str],
    changed: Mapping[str, set[int]] | None,
) -> Iterator[CoveredFile]:
    omitted = _omitted(reporter)
    for file in files:
        path = str(project.git.root / file)
        with suppress(coverage.CoverageException):  # It is no valid Python, as a template is not.
            _, statements, _, missing, _ = reporter.analysis2(path)
            if changed is not None:
                statements = _statements_on(changed[file], statements, (project.git.root / file).read_bytes())
            if statements and not omitted.match(path):
                yield CoveredFile(file, len(statements), sorted(set(missing).intersection(statements)))


def _omitted(reporter: coverage.Coverage) -> GlobMatcher:
    """coverage.py puts the current folder before a relative pattern, where brackets in its path would be a glob."""
    here = re.sub(r"[*?\[\]]", "?", os.getcwd())
    patterns = []
    for pattern in (*(reporter.config.report_omit or ()), *reporter.config.run_omit):
        patterns.append(pattern)
        if not pattern.startswith(("*", "?")):
            patterns.append(os.path.normpath(os.path.join(here, pattern)))
    return GlobMatcher(patterns)


def _statements_on(lines: Collection[int], statements: list[int], text: bytes) -> list[int]:
    """A statement counts by its first line, and may have been edited on another."""
    spans = source.statement_spans(text)
    return sorted({spans.get(line, range(line, line)).start for line in lines}.intersection(statements))


def _by_function(file: CoveredFile, text: bytes) -> Iterator[Unguarded]:
    outline = source.outline(text) if file.missing else None
    by_function = defaultdict(list)
    for line in file.missing:
        names = (each.name for each in (outline.functions if outline else ()) if each.holds(line))
        by_function[next(names, "<module>")].append(line)
    for name, lines in by_function.items():
        yield Unguarded(file.file, name, tuple(lines))


def _write_lcov(reporter: coverage.Coverage, root: Path, files: list[str], path: Path) -> None:
    write_output(path, b"")
    if not files:
        return
    os.chdir(root)
    set_relative_directory()  # The report names files from the root, wherever the settings were.
    # The omitted files are left out already.
    reporter.lcov_report(
        morfs=[str(root / file) for file in files], outfile=str(path), omit=[], ignore_errors=True
    )
