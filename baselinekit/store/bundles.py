"""Bundles: measurements carried from one machine to another, as a zip of a manifest and objects.

A bundle is data. Its members are read by the names that the manifest implies and never extracted by
their own, so it cannot write outside the folder given.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec

from baselinekit import encoding
from baselinekit.errors import BaselineError, Damage, NewerFormat
from baselinekit.files import sha256, write_output
from baselinekit.model import tolerance
from baselinekit.model.dependencies import Dependency, Kind
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key, check_key, check_name
from baselinekit.model.measurements import BundledEdit, Measured, OldRun
from baselinekit.model.shadows import NoShadow
from baselinekit.model.summaries import Summary
from baselinekit.store import evidence, footprints, objects, provenance, quotes
from baselinekit.store.refs import (
    Sha256,
    StoredTolerances,
    refuse_newer_format,
)

FORMAT = 3
"""The measurements in formats 1 and 2 are those of an earlier release."""
MAX_MANIFEST_BYTES = 256 << 20
ERRORS_OF_A_ZIP = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    KeyError,
)
_MANIFEST = "manifest.json"
_EDIT = "old_fixture"
"""The field of a measurement's provenance that holds its `BundledEdit`."""


@dataclass(frozen=True, kw_only=True)
class Bundle:
    run_id: str
    measurements: Mapping[Key, Measured]
    removed: frozenset[Key]
    """The keys that have a baseline and that no fixture declares."""
    footprints: Mapping[str, Footprint]
    digests: Mapping[Dependency, str]
    """What each file, folder and glob behind all these held."""
    commit: str = ""
    """The one that was measured. Empty if the working tree differed from it."""
    summary: Summary | None = None


class _OldRun(msgspec.Struct):
    """What the commit of a baseline gave where the bundle was made. Only its shadow's object comes along."""

    baseline: Sha256
    sha256: Sha256
    shadow: Sha256 | None = None
    precision: evidence.StoredPrecision | None = None
    no_shadow: str = ""


class _Measurement(msgspec.Struct):
    sha256: Sha256
    points: dict[str, Sha256]
    tolerance: StoredTolerances
    environment: dict[str, str]
    provenance: dict[str, Any]
    repeated: bool
    shadow: Sha256 | None = None
    precision: evidence.StoredPrecision | None = None
    no_shadow: str = ""
    upgrades: Sha256 | None = None
    """A baseline of an earlier release whose commit was found to compute the same."""
    old_run: _OldRun | None = None


class _Manifest(msgspec.Struct):
    format: Literal[1, 2, 3]
    run_id: str
    measurements: dict[str, _Measurement]
    footprints: dict[str, str]
    digests: list[tuple[Literal["file", "folder", "glob"], str, str]]
    removed: list[str] = []
    commit: str = ""
    summary: Summary | None = None


def write(bundle: Bundle, path: Path, read_object: Callable[[str], bytes]) -> None:
    manifest = {
        "format": FORMAT,
        "run_id": bundle.run_id,
        "measurements": {key: _to_json(measured) for key, measured in bundle.measurements.items()},
        "footprints": {name: footprints.encode(each).decode() for name, each in bundle.footprints.items()},
        "digests": sorted([*dependency, digest] for dependency, digest in bundle.digests.items()),
    }
    if bundle.removed:
        manifest["removed"] = sorted(bundle.removed)
    if bundle.summary:
        manifest |= {"commit": bundle.commit, "summary": msgspec.to_builtins(bundle.summary, enc_hook=str)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        text = json.dumps(manifest, indent=2, sort_keys=True)
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
        for name in _object_names(bundle):
            archive.writestr(zipfile.ZipInfo(_member_name(name)), read_object(name))
    write_output(path, buffer.getvalue())


def _to_json(measured: Measured) -> dict[str, Any]:
    fields = {name: getattr(measured, name) for name in ("sha256", "points", "environment", "repeated")}
    fields["provenance"] = provenance.to_json(measured.provenance)
    if measured.bundled_edit:
        fields["provenance"][_EDIT] = asdict(measured.bundled_edit)
    if measured.old_run and measured.old_run.stands_in:
        fields["upgrades"] = measured.old_run.baseline
    elif measured.old_run and (old := measured.old_run.measured):
        fields["old_run"] = {
            "baseline": measured.old_run.baseline,
            "sha256": old.sha256,
            **_shadow_to_json(old),
        }
    return {**fields, **_shadow_to_json(measured), "tolerance": tolerance.to_json(measured.tolerance)}


def _shadow_to_json(measured: Measured) -> dict[str, Any]:
    if measured.shadow:
        return evidence.to_json(measured.shadow)
    return {"no_shadow": str(measured.no_shadow)} if measured.no_shadow else {}


def read(path: Path, objects_folder: Path, max_object_bytes: float) -> Bundle:
    """Open and check a bundle, leaving each object in `objects_folder` under its sha256."""
    with _opened(path) as archive:
        bundle = _read_manifest(archive, path)
        for name in _object_names(bundle):
            data = _read_member(archive, _member_name(name), max_object_bytes)
            if sha256(data) != name:
                raise ValueError(f"the object {name} has another sha256")
            objects.decode(data, f"the object {name}")
            (objects_folder / name).write_bytes(data)
        return bundle


def read_without_objects(path: Path, max_bytes: int) -> Bundle:
    """`max_bytes` is for the whole bundle, unpacked."""
    with _opened(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_bytes:
            raise ValueError(f"it unpacks to more than the limit of {max_bytes >> 20} MiB")
        return _read_manifest(archive, path)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    if not path.is_file():
        raise BaselineError(f"there is no bundle at {path}. `baselinekit verify --bundle FILE` writes one.")
    try:
        with zipfile.ZipFile(path) as archive:
            refuse_odd_compression(archive)
            yield archive
    except NewerFormat:
        raise
    except (*ERRORS_OF_A_ZIP, BaselineError) as error:
        raise Damage(f"the bundle {path} is damaged ({error}). Download or measure it again.") from error


def refuse_odd_compression(archive: zipfile.ZipFile) -> None:
    """Only with these two does Python unpack no more at a time than it is asked for."""
    for member in archive.infolist():
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} is neither stored nor deflated")


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> Bundle:
    parsed = json.loads(_read_member(archive, _MANIFEST, MAX_MANIFEST_BYTES))
    refuse_newer_format(parsed, f"the bundle {path}", FORMAT)
    bundle = _from_manifest(msgspec.convert(parsed, _Manifest))
    _check(bundle)
    if bundle.summary:
        _check_summary(bundle.summary)
    return bundle


def _object_names(bundle: Bundle) -> list[str]:
    names = set()
    for measured in bundle.measurements.values():
        names.update(measured.objects)
        old = measured.old_run.measured if measured.old_run and not measured.old_run.stands_in else None
        if old and old.shadow:
            names.add(old.shadow.sha256)
    return sorted(names)


def _member_name(object_name: str) -> str:
    return f"objects/{object_name}.safetensors"


def _read_member(archive: zipfile.ZipFile, name: str, limit: float) -> bytes:
    if archive.getinfo(name).file_size > limit:
        raise ValueError(f"{name} is larger than the limit of {limit / 1e6:.0f} MB")
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size + 1)  # Its header may lie about its size.


def _from_manifest(manifest: _Manifest) -> Bundle:
    return Bundle(
        run_id=manifest.run_id,
        measurements={Key(key): _measured(stored, manifest) for key, stored in manifest.measurements.items()},
        removed=frozenset(map(Key, manifest.removed)),
        footprints={
            name: footprints.decode(text.encode(), name, name) for name, text in manifest.footprints.items()
        },
        digests={Dependency(Kind(kind), name): digest for kind, name, digest in manifest.digests},
        commit=manifest.commit,
        summary=manifest.summary,
    )


def _measured(stored: _Measurement, manifest: _Manifest) -> Measured:
    facts = dict(stored.provenance)
    edit = _edit_from(facts.pop(_EDIT, None))
    shadow = evidence.shadow_from(stored.shadow, stored.precision)
    measured = Measured(
        stored.sha256,
        points=stored.points,
        tolerance=tolerance.from_json(stored.tolerance),  # type: ignore[arg-type]
        environment=stored.environment,
        provenance=provenance.from_json(facts, is_of_earlier_format=manifest.format < FORMAT),
        shadow=shadow,
        no_shadow=None if shadow else quotes.why_no_shadow(stored.no_shadow or NoShadow.NOT_IN_BUNDLE.value),
        bundled_edit=edit,
        repeated=stored.repeated,
        ran_now=False,
        run_id=manifest.run_id,
        is_from_bundle=True,
    )
    if stored.upgrades:
        return replace(measured, old_run=OldRun(stored.upgrades, measured, stands_in=True))
    if old := stored.old_run:
        shadow = evidence.shadow_from(old.shadow, old.precision)
        no_shadow = quotes.why_no_shadow(old.no_shadow) if old.no_shadow else None
        return replace(
            measured, old_run=OldRun(old.baseline, Measured(old.sha256, shadow=shadow, no_shadow=no_shadow))
        )
    return measured


def _edit_from(stored: object) -> BundledEdit | None:
    with suppress(ValueError, BaselineError):
        edit = encoding.convert(stored, BundledEdit)
        check_key(edit.key)
        return edit
    return None


def _check_summary(summary: Summary) -> None:
    if not all(group.drifts for group in summary.groups):
        raise ValueError("one of its groups has no key")
    for key in (
        *summary.outdated,
        *(key for group in summary.groups if group.verdict.moves_ref for key in group.keys),
    ):
        check_key(key)


def _check(bundle: Bundle) -> None:
    for key in bundle.removed:
        check_key(key)
    for key in bundle.measurements:
        footprint = bundle.footprints.get(key.fixture)
        if footprint is None or key not in footprint.declaration.keys:
            raise ValueError(f"{key} has no footprint")
    paths = [dependency.name for dependency in bundle.digests]
    for fixture, (declaration, dependencies, *_) in bundle.footprints.items():
        check_name("fixture", fixture)
        for key in declaration.keys:
            check_key(key)
        if len(declaration.files) != 1:
            raise ValueError(f"{fixture} is not declared in one file")
        for file in [*declaration.files, *(each.name for each in dependencies if each.kind is Kind.FILE)]:
            if Dependency(Kind.FILE, file) not in bundle.digests:
                raise ValueError(f"it has no hash of {file}")
        paths += [*declaration.case_files, *(each.name for each in dependencies)]
    for path in paths:
        if path.startswith("/") or ".." in PurePosixPath(path).parts:
            raise ValueError(f"{path!r} is outside the repository")
