"""Measurements already made in this clone, with what they depended on.

It is one folder of files that are each written by a rename, so commands need no lock to share it,
and whatever is missing or damaged is a miss.

The keys of a library mostly read the same hundreds of files. So an entry only names a blob that lists what it read,
and each such list is written and checked once.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from baselinekit import encoding, environment
from baselinekit.checkout import Checkout
from baselinekit.errors import BaselineError
from baselinekit.files import sha256, write_atomically
from baselinekit.model.dependencies import Dependency, Kind
from baselinekit.model.measurements import FilesRead, Imported, ImportJob, Measured, MeasureJob
from baselinekit.selection import source
from baselinekit.selection.digests import Digests, with_hiding_modules

FORMAT = 3
"""A part of each entry's name. Entries of an earlier one are never found. Those of the first may lack functions."""
ENTRIES_PER_JOB = 8
ENTRIES_WORTH_PARSING_FOR = 2
"""Older ones count only if their sources are the same to the byte, since a long file is slow to compare."""
_MISSING_OR_DAMAGED = (OSError, ValueError, LookupError, TypeError, AttributeError, BaselineError)

Variables = Mapping[str, str]


class LastRun(NamedTuple):
    seconds: float
    edits: frozenset[str]
    """The functions that it ran and that have been edited since. A whole file, where that is all that is known."""


class _Reads(NamedTuple):
    dependencies: frozenset[Dependency]
    of_company: frozenset[Dependency]
    digests: list[tuple[Kind, str, str]]
    """For all of those, and for the modules that could hide them."""


class _Reader(NamedTuple):
    """What a digest may depend on, besides the disk."""

    variables: frozenset[tuple[str, str]]
    fixture: str
    """Empty unless it is one of a case file."""


class Memo:
    def __init__(self, checkout: Checkout, objects_folder: Path, attempt: str = "") -> None:
        """`attempt` names a `record`, and those that go on with it after it was interrupted."""
        self._checkout, self._attempt = checkout, attempt
        self._objects_folder = objects_folder
        """Where this command keeps measured objects."""
        self._folder = checkout.caches.memo
        self._fingerprints: dict[frozenset[tuple[str, str]], str] = {}
        self._has_grown = False
        self._sound_blobs: set[str] = set()
        self._reads_in, self._rest_in = cache(self._parse_reads), cache(self._parse_rest)
        self._latest_rest: tuple[FilesRead | None, str] = None, ""
        self.forget_digests()

    def forget_digests(self) -> None:
        """Call before jobs start, so that what is kept of them is no older than they are."""
        self._digests = Digests(self._checkout)
        self._changed_sources = cache(self._find_changed_sources)
        self._edited_functions = cache(self._find_edited_functions)
        self._still_valid = cache(self._find_if_still_valid)
        self._blob_of_reads, self._noted = cache(self._write_reads), cache(self._note)

    def recall(
        self, job: ImportJob | MeasureJob, variables: Variables, *, only_of_attempt: bool = False
    ) -> Imported | Measured | None:
        path = self._path(job, variables)
        for age, entry in enumerate(self._entries(path)):
            if only_of_attempt and not (self._attempt and entry.get("attempt") == self._attempt):
                continue
            with suppress(*_MISSING_OR_DAMAGED):
                reader = _reader(job, variables, self._reads_in(entry["reads"]).dependencies)
                changed = self._changed_sources(entry["reads"], reader)
                if changed is None or (changed and age >= ENTRIES_WORTH_PARSING_FOR):
                    continue
                if files_read := self._still_valid(entry["reads"], entry["rest"], reader):
                    answer: Imported | Measured
                    if isinstance(job, ImportJob):
                        answer = replace(encoding.convert(entry["answer"], Imported), files_read=files_read)
                    else:
                        answer = replace(
                            encoding.convert(entry["answer"], Measured), ran_now=False, files_read=files_read
                        )
                    for name in _objects_of(answer):
                        (self._objects_folder / name).write_bytes(self._read_blob(name))
                    os.utime(path)
                    return answer
        return None

    def last_run(self, job: MeasureJob, variables: Variables) -> LastRun | None:
        """What its latest measurement tells of it, even if that no longer counts."""
        for entry in self._entries(self._path(job, variables))[:1]:
            with suppress(*_MISSING_OR_DAMAGED):
                measured, reads = encoding.convert(entry["answer"], Measured), self._reads_in(entry["reads"])
                changed = self._changed_sources(entry["reads"], _reader(job, variables, reads.dependencies))
                if measured.is_test:
                    functions: Mapping[str, list[int]] = {name: [] for name in changed or ()} | dict(
                        measured.own_functions
                    )
                else:
                    functions = self._rest_in(entry["rest"]).functions
                edits = set()
                for name, then in (changed or {}).items():
                    edited, ran = self._edited_functions(name, then), functions.get(name)
                    if edited is None or ran is None:
                        edits.add(name)
                    else:
                        edits.update(f"{name} {each.name}" for each in edited if each.has_run(ran))
                return LastRun(measured.seconds, frozenset(edits))
        return None

    def _parse_reads(self, blob: str) -> _Reads:
        return encoding.convert(json.loads(self._read_blob(blob)), _Reads)

    def _parse_rest(self, blob: str) -> FilesRead:
        return encoding.convert(json.loads(self._read_blob(blob)), FilesRead)

    def _find_edited_functions(self, name: str, earlier_digest: str) -> Sequence[source.Function] | None:
        return source.edited_functions(
            self._read_blob(earlier_digest), (self._checkout.root / name).read_bytes()
        )

    def _find_changed_sources(self, blob: str, reader: _Reader) -> dict[str, str] | None:
        """The earlier digest of each Python file that has changed. None if anything else has."""
        changed, variables = {}, dict(reader.variables)
        for kind, name, then in self._reads_in(blob).digests:
            dependency = Dependency(kind, name)
            if self._digests.of(dependency, fixture=reader.fixture, variables=variables) != then:
                if not dependency.is_python_source:
                    return None
                changed[name] = then
        return changed

    def _find_if_still_valid(self, reads_blob: str, rest_blob: str, reader: _Reader) -> FilesRead | None:
        """With its functions on the lines where they are now. None if an edit reaches anything that ran."""
        reads, rest = self._reads_in(reads_blob), self._rest_in(rest_blob)
        files_read = replace(rest, dependencies=reads.dependencies, of_company=reads.of_company)
        functions = dict(files_read.functions)
        for name, then in (self._changed_sources(reads_blob, reader) or {}).items():
            edited = self._edited_functions(name, then)
            # Without the file's calls, any of its functions may have run.
            if edited is None or any(
                name not in functions or each.has_run(functions[name]) for each in edited
            ):
                return None
            if name in functions:
                old, new = self._read_blob(then), (self._checkout.root / name).read_bytes()
                functions[name] = source.moved_lines(old, new, functions[name])
        return replace(files_read, functions=functions)

    def keep(
        self, job: ImportJob | MeasureJob, variables: Variables, answer: Imported | Measured, started_ns: int
    ) -> None:
        """Remember an answer, unless something that it depends on has changed since the command started."""
        files_read = answer.files_read
        if not files_read.is_complete:
            return
        with suppress(*_MISSING_OR_DAMAGED):
            reader = _reader(job, variables, files_read.dependencies)
            blob = self._blob_of_reads(files_read.dependencies, files_read.of_company, reader)
            if self._latest_rest[0] is not files_read:  # The tests that are reported together have one.
                if self._digests.has_any_changed(_all_of(files_read), started_ns):
                    return
                self._latest_rest = files_read, self._write_rest(files_read)
            for name in _objects_of(answer):
                self._write_blob(name, self._objects_folder.joinpath(name).read_bytes)
            path = self._path(job, variables)
            others = [entry for entry in self._entries(path) if entry["reads"] != blob]
            entry = {"reads": blob, "rest": self._latest_rest[1], "attempt": self._attempt}
            entries = [{**entry, "answer": replace(answer, files_read=FilesRead())}, *others]
            write_atomically(path, encoding.to_json(entries[:ENTRIES_PER_JOB]), durable=False)

    def _write_rest(self, files_read: FilesRead) -> str:
        data = encoding.to_json(replace(files_read, dependencies=frozenset(), of_company=frozenset()))
        self._write_blob(sha256(data), lambda: data)
        return sha256(data)

    def _write_reads(
        self, dependencies: frozenset[Dependency], of_company: frozenset[Dependency], reader: _Reader
    ) -> str:
        digests = [self._noted(each, reader) for each in with_hiding_modules(dependencies | of_company)]
        data = encoding.to_json(_Reads(dependencies, of_company, digests))
        self._write_blob(sha256(data), lambda: data)
        return sha256(data)

    def _note(self, dependency: Dependency, reader: _Reader) -> tuple[Kind, str, str]:
        digest = self._digests.of(dependency, fixture=reader.fixture, variables=dict(reader.variables))
        if dependency.is_python_source:
            self._write_blob(digest, self._checkout.root.joinpath(dependency.name).read_bytes)
        return *dependency, digest

    def trim(self) -> None:
        """Drop what was used longest ago, down to the configured size."""
        if not self._has_grown:
            return
        with suppress(OSError):
            oldest_first = sorted(os.scandir(self._folder), key=lambda file: file.stat().st_mtime_ns)
            excess = sum(file.stat().st_size for file in oldest_first) - self._checkout.config.memo_mb * 1e6
            for file in oldest_first:
                if excess <= 0:
                    break
                excess -= file.stat().st_size
                Path(file.path).unlink(missing_ok=True)

    def _path(self, job: ImportJob | MeasureJob, variables: Variables) -> Path:
        hashable = frozenset(variables.items())
        if hashable not in self._fingerprints:
            config = self._checkout.config._replace(
                jobs=0, runner="", memo_mb=0, hook_budget=0, daemon=True, list_unchanged=0, require_block=True
            )  # These move no bit.
            self._fingerprints[hashable] = f"{FORMAT} {environment.fingerprint(variables)} {config}"
        key = f"{job.key} {job.instruments}" if isinstance(job, MeasureJob) else ""
        return self._folder / (sha256(f"{self._fingerprints[hashable]} {job.file} {key}") + ".json")

    def _entries(self, path: Path) -> list[Any]:
        """The newest first."""
        with suppress(*_MISSING_OR_DAMAGED):
            return [entry for entry in json.loads(path.read_bytes()) if entry["reads"]]
        return []

    def _write_blob(self, digest: str, read: Callable[[], bytes]) -> None:
        self._has_grown = True
        if digest in self._sound_blobs:
            return
        try:
            self._read_blob(digest)
        except (OSError, ValueError):
            write_atomically(self._blob_path(digest), read(), durable=False)
        self._sound_blobs.add(digest)

    def _read_blob(self, digest: str) -> bytes:
        data = self._blob_path(digest).read_bytes()
        if sha256(data) != digest:
            raise ValueError(digest)
        os.utime(self._blob_path(digest))
        return data

    def _blob_path(self, digest: str) -> Path:
        # Hashed again, because the digest of a link or an unreadable file is no file name.
        return self._folder / sha256(digest)


def _all_of(files_read: FilesRead) -> frozenset[Dependency]:
    return (
        files_read.dependencies | files_read.of_company if files_read.of_company else files_read.dependencies
    )


def _reader(
    job: ImportJob | MeasureJob, variables: Variables, dependencies: frozenset[Dependency]
) -> _Reader:
    fixture = job.key.fixture if isinstance(job, MeasureJob) else ""
    return _Reader(frozenset(variables.items()), fixture if _has_a_case(dependencies) else "")


@lru_cache(maxsize=256)
def _has_a_case(dependencies: frozenset[Dependency]) -> bool:
    return any(kind is Kind.CASE for kind, _ in dependencies)


def _objects_of(answer: Imported | Measured) -> list[str]:
    return answer.objects if isinstance(answer, Measured) else []
