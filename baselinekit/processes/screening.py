"""Taking an unedited test's text out of a job's answer, before any of it can be committed."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from baselinekit.files import sha256
from baselinekit.model.accounts import NoBaseline, Unrecorded
from baselinekit.model.checks import is_check
from baselinekit.model.dependencies import Kind
from baselinekit.model.failures import Unmeasured
from baselinekit.model.keys import Key
from baselinekit.model.measurements import (
    FilesRead,
    Imported,
    Measured,
    MeasureJob,
)
from baselinekit.processes.private_sources import PrivateSources
from baselinekit.store import headers, texts

_SHORTEST_COMMIT_ID = 7


def without_private_names(answer: Any, sources: PrivateSources, has_ref: Callable[[Key], bool]) -> Any:
    """The part that needs the variables and files of the machine that ran the job."""
    if not isinstance(answer, (Imported, Measured)):
        return answer
    answer = replace(answer, files_read=_without_private_probes(answer.files_read, sources))
    if isinstance(answer, Imported):
        return _without_private_ids(answer, sources, has_ref)
    if answer.provenance.is_unedited_test and sources.exist:
        return replace(answer, has_read_private=True)
    return answer


def without_text(job: MeasureJob, measured: Measured, folder: Path, head: str) -> Measured | Unmeasured:
    """Its objects are in `folder`. What a fixture returns, or a test names with `baseline`, was asked for and stays."""
    if not measured.provenance.is_unedited_test:
        return measured
    data = (folder / measured.sha256).read_bytes()
    hides_keys = measured.has_read_private if job.hides_keys is None else job.hides_keys
    keys = measured.dict_keys if hides_keys else ()
    names = headers.names(data)
    renamed = texts.names_without(keys, names)
    found = {
        renamed.get(name, name): text for name, text in (headers.texts(data) | dict(measured.texts)).items()
    }
    # Text that names the current commit would change with each.
    of_commit = (name for name, text in found.items() if head[:_SHORTEST_COMMIT_ID] in text)
    dropped = {
        name
        for name in (*job.dropped, *measured.provenance.dropped, *of_commit)
        if texts.LEFT_OUT not in name
    }
    if all(renamed.get(name) in dropped or name in dropped for name in names):
        return Unmeasured("nothing that it gives can be kept", has_nothing_to_keep=True)
    provenance = replace(
        measured.provenance,
        is_screened=bool(dropped or found or renamed),
        dropped=tuple(sorted(dropped)),
        hides_keys=bool(renamed),
    )
    shown = {name: text for name, text in found.items() if not is_check(text)}
    measured = replace(measured, provenance=provenance, texts=shown, dict_keys=())
    return with_checks(measured, folder, dropped=dropped, keys=keys)


def with_checks(
    measured: Measured, folder: Path, *, dropped: Collection[str] = (), keys: Collection[str] = ()
) -> Measured:
    """With a check for each text in its objects, which are in `folder`, and for each of these keys of dicts."""
    copy = partial(_copy_with_checks, folder, dropped, keys)
    shadow = measured.shadow
    if shadow:
        name, new_names = copy(shadow.sha256)
        shadow = replace(shadow, sha256=name, precision=shadow.precision.renamed(new_names))
    return replace(measured, sha256=copy(measured.sha256)[0], shadow=shadow)


def _copy_with_checks(
    folder: Path, dropped: Collection[str], keys: Collection[str], name: str
) -> tuple[str, dict[str, str]]:
    """The copy's sha256, and what each output that is left is called there."""
    original = (folder / name).read_bytes()
    outputs = headers.names(original)
    renamed = texts.names_without(keys, outputs)
    gone = {output for output in outputs if output in dropped or renamed.get(output) in dropped}
    data = texts.without_text(original, dropped=gone, renamed=renamed)
    if data is not original:
        name = sha256(data)
        (folder / name).write_bytes(data)
    return name, {output: renamed.get(output, output) for output in outputs if output not in gone}


def _without_private_probes(files_read: FilesRead, sources: PrivateSources) -> FilesRead:
    """They stay as a kind that the memo minds, and that no footprint has."""
    private = sources.private_probes
    if not private:
        return files_read
    for_the_memo = {each._replace(kind=Kind.OUTSIDE_PROBE) for each in private}
    return replace(files_read, dependencies=files_read.dependencies - private | for_the_memo)


def _without_private_ids(
    imported: Imported, sources: PrivateSources, has_ref: Callable[[Key], bool]
) -> Imported:
    """An id that a ref is named after is public by now."""
    declarations, without_key = [], list(imported.without_key)
    for declaration in imported.declarations:
        ids = declaration.keys if declaration.is_test else ()
        if private := {key for key in ids if sources.may_have_given(key.variant) and not has_ref(key)}:
            public = tuple(key for key in declaration.keys if key not in private)
            declaration = declaration._replace(keys=public, has_private_ids=True)
            without_key += [Unrecorded(declaration.fixture, NoBaseline.PRIVATE_ID)] * len(private)
        declarations.append(declaration)
    return replace(imported, declarations=tuple(declarations), without_key=tuple(without_key))
