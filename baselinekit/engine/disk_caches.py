"""Keeping a cache that the project has on disk from hiding an edit to the code that fills it.

To a key that reads it, such a file looks like any other that git ignores. So the key runs again in a copy of the tree
that lacks the file. If it makes the file there, that run counts. If not, the file is an input, which is remembered.
"""

import json
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from baselinekit import encoding
from baselinekit.checkout import Checkout
from baselinekit.errors import BaselineError
from baselinekit.files import write_atomically
from baselinekit.model.dependencies import Dependency, Kind, is_native_library
from baselinekit.model.failures import Unmeasured
from baselinekit.model.measurements import Answer, Imported, Job, Measured, MeasureJob
from baselinekit.model.sides import Side
from baselinekit.project import Project

Measure = Callable[[Side, Job], Answer]


@dataclass
class _Known:
    made: frozenset[str] = frozenset()
    """The files that some key has written."""
    inputs: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each fixture file, the files that its keys could not make, with the time of their last change."""


class DiskCaches:
    def __init__(self, project: Project, checkout: Checkout, side: Side, measure: Measure) -> None:
        self._project, self._checkout, self._side, self._measure = project, checkout, side, measure
        self._is_ignored: dict[str, bool] = {}
        self._data_files: dict[frozenset[Dependency], list[str]] = {}
        self._outside: set[str] = set()

    def note(self, answer: Answer) -> None:
        """Call for each job that has run."""
        if isinstance(answer, (Imported, Measured)):
            self._outside |= answer.files_read.caches_outside
            if not answer.files_read.made <= self._known.made:
                self._known.made |= answer.files_read.made
                self._save()

    def clear_outside(self) -> None:
        """Remove what the jobs that are done have cached outside the repository, where no copy can lack it."""
        while self._outside:
            with suppress(OSError):
                os.unlink(self._outside.pop())

    def without_caches(self, job: Job, answer: Imported | Measured) -> Answer:
        """The answer that the job gives when it has to fill its caches itself."""
        caches: set[str] = set()
        tried: set[str] = set()
        while files := next((each for each in self._suspects(job, answer, but=tried)), None):
            tried |= files
            other = self._run_without(job, caches | files)
            if isinstance(other, Unmeasured) and other.is_out_of_time:
                return other
            if isinstance(other, (Imported, Measured)) and not files.isdisjoint(other.files_read.made):
                self.note(other)
                caches, answer = caches | files, other
            elif files.isdisjoint(self._known.made):
                self._known.inputs.setdefault(job.file, {}).update(
                    {file: self._changed(file) for file in files}
                )
                self._save()
        return answer

    def _suspects(self, job: Job, answer: Imported | Measured, but: Collection[str] = ()) -> list[set[str]]:
        """The files to try it without: first those that keys are known to make, then the others folder by folder."""
        inputs = self._known.inputs.get(job.file, {})
        made, by_folder = set(), defaultdict(set)
        for file in self._ignored_data_among(answer.files_read.dependencies):
            if file in self._known.made:
                made.add(file)
            elif inputs.get(file) != self._changed(file):
                by_folder[posixpath.dirname(file)].add(file)
        return [left for files in (made, *by_folder.values()) if (left := files.difference(but))]

    def _ignored_data_among(self, dependencies: frozenset[Dependency]) -> list[str]:
        if dependencies not in self._data_files:  # Most keys share theirs.
            files = (name for kind, name in dependencies if kind is Kind.FILE)
            data = sorted(name for name in files if not (name.endswith(".py") or is_native_library(name)))
            if unknown := [name for name in data if name not in self._is_ignored]:
                ignored = self._project.git.ignored_among(unknown)
                self._is_ignored |= {name: name in ignored for name in unknown}
            self._data_files[dependencies] = [name for name in data if self._is_ignored[name]]
        return self._data_files[dependencies]

    def _changed(self, file: str) -> int:
        with suppress(OSError):
            return (self._checkout.root / file).stat().st_mtime_ns
        return 0

    def _run_without(self, job: Job, files: Iterable[str]) -> Answer:
        alone = replace(job, expected="") if isinstance(job, MeasureJob) else job
        return self._measure(replace(self._side, lacking=frozenset(files)), alone)

    @cached_property
    def _known(self) -> _Known:
        with suppress(OSError, ValueError):
            return encoding.convert(json.loads(self._project.caches.ignored_files.read_bytes()), _Known)
        return _Known()

    def _save(self) -> None:
        if self._side.is_edited:  # What a mutant does says nothing of the project.
            return
        with suppress(BaselineError):
            write_atomically(
                self._checkout.caches.ignored_files, encoding.to_json(self._known), durable=False
            )
