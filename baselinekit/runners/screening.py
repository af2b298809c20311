"""Taking private text out of a job's answer, before any of it can be committed."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from baselinekit.files import sha256
from baselinekit.model.dependencies import Kind
from baselinekit.model.failures import Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.measurements import (
    DROPPED_FIELD,
    KEPT_FIELD,
    FilesRead,
    Imported,
    Job,
    Measured,
    MeasureJob,
)
from baselinekit.model.private_names import hiding
from baselinekit.model.shadows import Shadow
from baselinekit.runners.private_text import Sources
from baselinekit.store import headers


class Screen:
    def __init__(self, root: Path, objects_folder: Path, is_tracked: Callable[[str], bool]) -> None:
        self._root = root
        self._objects_folder = objects_folder
        self._is_tracked = is_tracked

    def screened(self, job: Job, answer: Any, variables: Mapping[str, str]) -> Any:
        """What a fixture returns, or a test names with `baseline`, was asked for and stays."""
        if not isinstance(answer, (Imported, Measured)):
            return answer

        def is_tracked(path: str) -> bool:
            return path == job.file or self._is_tracked(path)  # `record` stages the job's own file.

        sources = Sources(answer.files_read, variables, self._root, is_tracked)
        answer = replace(answer, files_read=_without_private_probes(answer.files_read, sources))
        if isinstance(answer, Imported):
            declarations = tuple(_without_private_ids(each, sources) for each in answer.declarations)
            return replace(answer, declarations=declarations)
        if isinstance(job, MeasureJob) and KEPT_FIELD in answer.provenance:
            return self._without_private_outputs(job, answer, sources)
        return answer

    def _without_private_outputs(
        self, job: MeasureJob, measured: Measured, sources: Sources
    ) -> Measured | Unmeasured:
        data = (self._objects_folder / measured.sha256).read_bytes()
        names, texts = headers.names(data), headers.texts(data)
        dropped = {*job.dropped, *measured.provenance.get(DROPPED_FIELD, ())}
        gone = []
        for name in names:
            if secret := sources.secret_in_name(name):
                dropped.add(hiding(secret, name))
                gone.append(name)
            elif name in dropped or (name in texts and sources.is_private(texts[name])):
                dropped.add(name)
                gone.append(name)
        if gone == names:
            return Unmeasured("all that it gives is private", has_nothing_to_keep=True)
        if dropped or texts:
            measured = replace(measured, provenance={**measured.provenance, DROPPED_FIELD: sorted(dropped)})
        if gone and measured.shadow:
            measured = replace(measured, shadow=self._shadow_without(measured.shadow, gone))
        return replace(measured, sha256=self._copy_without(measured.sha256, gone)) if gone else measured

    def _shadow_without(self, shadow: Shadow, outputs: list[str]) -> Shadow:
        errors = {name: each for name, each in (shadow.precision.errors or {}).items() if name not in outputs}
        precision = replace(shadow.precision, errors=errors)
        return replace(shadow, sha256=self._copy_without(shadow.sha256, outputs), precision=precision)

    def _copy_without(self, name: str, outputs: list[str]) -> str:
        from baselinekit.store.objects import without

        data = without((self._objects_folder / name).read_bytes(), outputs)
        (self._objects_folder / sha256(data)).write_bytes(data)
        return sha256(data)


def _without_private_probes(files_read: FilesRead, sources: Sources) -> FilesRead:
    probes = [each for each in files_read.dependencies if each.kind is Kind.PROBE]
    private = {each for each in probes if sources.secret_in_name(each.name)}
    return replace(files_read, dependencies=files_read.dependencies - private) if private else files_read


def _without_private_ids(declaration: Declaration, sources: Sources) -> Declaration:
    if not declaration.is_test:
        return declaration
    keys = tuple(key for key in declaration.keys if not sources.secret_in_name(key.variant))
    return declaration._replace(keys=keys, has_private_ids=keys != declaration.keys)
