"""Measurements already made in this clone, with what they depended on.

It is one folder of files that are each written by a rename, so commands need no lock to share it,
and whatever is missing or damaged is a miss.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from baselinekit import environment
from baselinekit.errors import BaselineError
from baselinekit.files import sha256, write_atomically
from baselinekit.keys import fixture_of
from baselinekit.measurements import Fact, Job, Measurement
from baselinekit.project import Checkout
from baselinekit.selection import source
from baselinekit.selection.inputs import Inputs

ENTRIES_PER_KEY = 8
_BROKEN = (OSError, ValueError, LookupError, TypeError, AttributeError, BaselineError)


class Memo:
    def __init__(self, checkout: Checkout, scratch: Path) -> None:
        self._checkout = checkout
        self._scratch = scratch
        self._folder = checkout.cache / "memo"
        self._environments: dict[frozenset[tuple[str, str]], str] = {}
        self._grew = False
        self.look_again()

    def look_again(self) -> None:
        self._inputs = Inputs(self._checkout)

    def recall(self, job: Job, variables: Mapping[str, str]) -> Measurement | None:
        path = self._path(job, variables)
        for entry in self._entries(path):
            with suppress(*_BROKEN):
                found = Measurement.from_json(entry["measurement"], self._scratch, ran=False)
                if all(
                    self._holds((kind, name), was, job, found, variables)
                    for kind, name, was in entry["inputs"]
                ):
                    for name in found.objects:
                        (self._scratch / name).write_bytes(self._blob(name))
                    os.utime(path)
                    return found
        return None

    def _holds(
        self, fact: Fact, was: str, job: Job, found: Measurement, variables: Mapping[str, str]
    ) -> bool:
        if self._inputs.digest(fact, fixture_of(job.key), variables) == was:
            return True
        kind, name = fact
        if kind != "file" or not name.endswith(".py"):
            return False
        edited = source.edited_functions(self._blob(was), (self._checkout.root / name).read_bytes())
        if edited is None or name not in found.trace.ran:
            return edited == []
        return not source.ran(edited, found.trace.ran[name])

    def keep(self, job: Job, variables: Mapping[str, str], found: Measurement, started_ns: int) -> None:
        """Remember a measurement, unless something that it read has changed since it started."""
        if not (found.ok and found.trace.complete):
            return
        sources = [name for kind, name in found.trace.inputs if kind == "file" and name.endswith(".py")]
        facts = sorted({*found.trace.inputs, *(("rivals", name) for name in sources)})
        with suppress(*_BROKEN):
            inputs = [[*fact, self._inputs.digest(fact, fixture_of(job.key), variables)] for fact in facts]
            if any(self._inputs.changed_since(fact, started_ns) for fact in facts):
                return
            for name in sources:
                self._store(self._inputs.digest(("file", name), "", {}), self._checkout.root / name)
            for name in found.objects:
                self._store(name, found.folder / name)
            path = self._path(job, variables)
            others = [entry for entry in self._entries(path) if entry["inputs"] != inputs]
            entries = [{"inputs": inputs, "measurement": found.to_json()}, *others][:ENTRIES_PER_KEY]
            write_atomically(path, json.dumps(entries).encode(), durable=False)
            self._grew = True

    def trim(self) -> None:
        """Drop what was used longest ago, down to the configured size."""
        with suppress(OSError):
            files = [(file.stat(), file.path) for file in os.scandir(self._folder)] if self._grew else []
            excess = sum(about.st_size for about, _ in files) - self._checkout.config.memo_mb * 1e6
            for about, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
                if excess <= 0:
                    break
                Path(path).unlink(missing_ok=True)
                excess -= about.st_size

    def _path(self, job: Job, variables: Mapping[str, str]) -> Path:
        if (these := frozenset(variables.items())) not in self._environments:
            config = self._checkout.config._replace(jobs=0, runner="", memo_mb=0)
            self._environments[these] = f"{environment.fingerprint(variables)} {config}"
        return self._folder / f"{sha256(f'{self._environments[these]} {job.file} {job.key}')}.json"

    def _entries(self, path: Path) -> list[Any]:
        with suppress(*_BROKEN):
            return [entry for entry in json.loads(path.read_bytes()) if entry["inputs"]]
        return []

    def _store(self, name: str, file: Path) -> None:
        try:
            self._blob(name)
        except (OSError, ValueError):
            write_atomically(self._folder / sha256(name), file.read_bytes(), durable=False)

    def _blob(self, name: str) -> bytes:
        path = self._folder / sha256(name)
        if sha256(data := path.read_bytes()) != name:
            raise ValueError(name)
        os.utime(path)
        return data
