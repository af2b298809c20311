"""Which one-token edits the baselines would catch."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from baselinekit.engine.from_processes import ProcessMeasurer
from baselinekit.engine.mutations import Edit, Source
from baselinekit.engine.run import run
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.files import sha256
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice, Touched
from baselinekit.model.keys import Key
from baselinekit.model.mutants import Mutant, Mutants
from baselinekit.model.results import Result
from baselinekit.model.sides import Side
from baselinekit.model.verdict import Verdict
from baselinekit.processes.local import most_at_once
from baselinekit.store.view import Store

# An edit counts as a hang after LEAST_TIMEOUT seconds, plus MOST_SLOWDOWN times the slowest unedited run.
LEAST_TIMEOUT = 10
MOST_SLOWDOWN = 5


@dataclass(frozen=True, kw_only=True)
class MutateOptions:
    count: int
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class LinesRun:
    by_key: Mapping[Key, Mapping[str, Collection[int]]]
    to_edit: Mapping[str, Collection[int] | None]
    """The files that may be edited, each with its lines that may be, or None for all."""


@dataclass(frozen=True)
class _Candidate:
    file: str
    source: Source
    edit: Edit


def mutate(
    session: Session, measurer: ProcessMeasurer, store: Store, lines: LinesRun, options: MutateOptions
) -> Mutants:
    """`measurer` is that of the working tree."""
    trials = _Trials(session, measurer, store)
    candidates = _in_seeded_order(measurer.checkout.root, lines, options.seed)
    count = min(options.count, len(candidates))
    with_keys = ((each, keys) for each in candidates if (keys := trials.passing(_keys_that_run(each, lines))))
    chosen = list(session.options.progress(islice(with_keys, count), count, "Choosing edits"))
    tried = (_mutant(candidate, keys, trials.first_to_catch(candidate, keys)) for candidate, keys in chosen)
    mutants = session.options.progress(tried, len(chosen), "Trying edits")
    return Mutants(
        options.count, sorted(mutants, key=lambda each: (each.file, each.line)), trials.not_passing
    )


def _in_seeded_order(root: Path, lines: LinesRun, seed: int) -> list[_Candidate]:
    """By a hash of each edit, so that a larger count only adds edits, and other code changes the choice little.

    A key imports most of a library and calls little of it, so files that are only imported come last. And each
    statement has one edit before any has two, or a table of numbers would take them all.
    """
    ranked = []
    for file, allowed in lines.to_edit.items():
        ran = {line for each in lines.by_key.values() for line in each.get(file, ())}
        # Through a link, an edit could reach the working tree.
        if not ran or (root / file).resolve() != root / file:
            continue
        source, turns = Source((root / file).read_bytes()), Counter[range]()
        edits = [edit for edit in source.edits() if not ran.isdisjoint(edit.run_by)]
        is_only_imported = not any(edit.is_in_function for edit in edits)
        hashes = {edit: sha256(f"{seed} {file} {edit.new.strip()!r}") for edit in edits}
        for edit in sorted(edits, key=hashes.__getitem__):
            if allowed is None or edit.line in allowed:
                turns[edit.run_by] += 1
                # Hashed again, since the least of a statement's many hashes would tend to come first.
                rank = is_only_imported, turns[edit.run_by], sha256(hashes[edit])
                ranked.append((rank, _Candidate(file, source, edit)))
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


def _keys_that_run(candidate: _Candidate, lines: LinesRun) -> list[Key]:
    """One of each fixture first, since its other variants are likely to miss what that one does."""
    run_by, seen, ranked = set(candidate.edit.run_by), Counter[str](), []
    for key, files in sorted(lines.by_key.items()):
        if not run_by.isdisjoint(files.get(candidate.file, ())):
            seen[key.fixture] += 1
            ranked.append((seen[key.fixture], key))
    return [key for _, key in sorted(ranked)]


def _mutant(candidate: _Candidate, keys: Sequence[Key], catch: Result | None) -> Mutant:
    return Mutant(
        file=candidate.file,
        line=candidate.edit.line,
        before=candidate.edit.old.decode().strip(),
        after=candidate.edit.new.decode().strip(),
        caught=catch is not None,
        caught_by=catch.key if catch else None,
        verdict=catch.verdict if catch else None,
        keys=len(keys),
    )


class _Trials:
    """Judges keys as the hook does, on copies of the working tree."""

    def __init__(self, session: Session, measurer: ProcessMeasurer, store: Store) -> None:
        self._measurer, self._store = measurer, store
        self._options = replace(session.options, progress=RunnerOptions().progress)
        self._control = session.enter_context(
            measurer.for_side(Side(WORKTREE, is_copied=True), self._options)
        )
        self._passing: set[Key] = set()
        self.not_passing: dict[Key, str] = {}
        self._slowest = 0.0

    def passing(self, keys: Sequence[Key]) -> list[Key]:
        """A key that fails anyway says nothing of an edit. Ask this before any edit is tried."""
        untried = [key for key in keys if key not in self._passing and key not in self.not_passing]
        for batch in self._batches(untried):
            began = time.monotonic()
            for result in self._judge(self._control, batch):
                if result.verdict is Verdict.UNCHANGED:
                    self._passing.add(result.key)
                else:
                    detail = result.detail.partition("\n")[0]
                    self.not_passing[result.key] = f"{result.verdict.value}: {detail}".removesuffix(": ")
            self._slowest = max(self._slowest, time.monotonic() - began)
        return [key for key in keys if key in self._passing]

    def first_to_catch(self, candidate: _Candidate, keys: Sequence[Key]) -> Result | None:
        side = Side(WORKTREE, replaced=((candidate.file, candidate.source.edited(candidate.edit)),))
        options = replace(self._options, most_seconds=round(LEAST_TIMEOUT + MOST_SLOWDOWN * self._slowest))
        with self._measurer.for_side(side, options) as measurer:
            results = (result for batch in self._batches(keys) for result in self._judge(measurer, batch))
            return next((result for result in results if result.failed), None)

    def _batches(self, keys: Sequence[Key]) -> Iterator[Sequence[Key]]:
        size = most_at_once(self._measurer.checkout.config)
        return (keys[start : start + size] for start in range(0, len(keys), size))

    def _judge(self, measurer: ProcessMeasurer, keys: Sequence[Key]) -> list[Result]:
        choice = Choice(keys=frozenset(keys), touched=Touched({key.fixture: () for key in keys}))
        done = run(measurer, choice, self._store, describe_sketches=False)
        results = {result.key: result for result in done.results}
        return [results[key] for key in keys if key in results]
