"""Bundles: measurements carried from one machine to another, as a zip of a manifest and objects.

A bundle is data. Its members are read by the names that the manifest implies and never extracted by
their own, so it cannot write outside the folder given.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from baselinekit import keys
from baselinekit.errors import BaselineError, Damage, NewerFormat
from baselinekit.files import sha256, write_atomically
from baselinekit.measurements import Fact, Measurement
from baselinekit.store import footprints, objects
from baselinekit.store.footprints import Footprint
from baselinekit.store.refs import SHA256

MAX_MANIFEST_BYTES = 256 << 20


@dataclass(frozen=True)
class Bundle:
    run_id: str
    measurements: Mapping[str, Measurement]
    footprints: Mapping[str, Footprint]
    digests: Mapping[Fact, str]
    """What each file, folder and glob in the footprints held."""


def write(bundle: Bundle, path: Path) -> None:
    manifest = {
        "format": 1,
        "run_id": bundle.run_id,
        "measurements": {key: found.to_json() for key, found in bundle.measurements.items()},
        "footprints": {name: footprint.encode().decode() for name, footprint in bundle.footprints.items()},
        "digests": sorted([*fact, digest] for fact, digest in bundle.digests.items()),
    }
    sources = {name: found for found in bundle.measurements.values() for name in found.objects}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        text = json.dumps(manifest, indent=2, sort_keys=True)
        archive.writestr(zipfile.ZipInfo("manifest.json"), text, zipfile.ZIP_DEFLATED)
        for name, found in sorted(sources.items()):
            archive.writestr(zipfile.ZipInfo(f"objects/{name}.safetensors"), found.read(name))
    write_atomically(path, buffer.getvalue())


def read(path: Path, folder: Path, max_object_bytes: float) -> Bundle:
    """Open and check a bundle, leaving its objects in `folder`."""
    if not path.is_file():
        raise BaselineError(f"there is no bundle at {path}. `baselinekit verify --bundle FILE` writes one.")
    try:
        with zipfile.ZipFile(path) as archive:
            bundle = _parse(json.loads(_member(archive, "manifest.json", MAX_MANIFEST_BYTES)), path, folder)
            for name in {name for found in bundle.measurements.values() for name in found.objects}:
                if not SHA256.fullmatch(name):
                    raise ValueError(f"{name!r} is no sha256")
                data = _member(archive, f"objects/{name}.safetensors", max_object_bytes)
                if sha256(data) != name:
                    raise ValueError(f"the object {name} has another sha256")
                objects.decode(data, f"the object {name}")
                (folder / name).write_bytes(data)
            return bundle
    except NewerFormat:
        raise
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
        *(ValueError, LookupError, TypeError, AttributeError, BaselineError),
    ) as error:
        raise Damage(f"the bundle {path} is damaged ({error}). Download or measure it again.") from error


def _member(archive: zipfile.ZipFile, name: str, limit: float) -> bytes:
    if archive.getinfo(name).file_size > limit:
        raise ValueError(f"{name} is larger than the limit of {limit / 1e6:.0f} MB")
    return archive.read(name)


def _parse(manifest: dict[str, Any], path: Path, folder: Path) -> Bundle:
    if manifest["format"] != 1:
        raise NewerFormat(f"the bundle {path}", manifest["format"])
    run_id = str(manifest["run_id"])
    prints = {name: footprints.decode(text.encode(), name) for name, text in manifest["footprints"].items()}
    measurements = {}
    for key, data in manifest["measurements"].items():
        keys.check_key(key)
        found = replace(Measurement.from_json(data, folder, ran=False), run_id=run_id)
        if not found.sha256 or key not in prints[keys.fixture_of(key)].of("key"):
            raise ValueError(f"{key} has no object or no footprint")
        if not all(isinstance(value, str) for value in found.environment.values()):
            raise ValueError(f"the environment of {key} is not text")
        measurements[key] = replace(found, provenance=dict(found.provenance))
    digests = {(kind, value): digest for kind, value, digest in manifest["digests"]}
    for name, footprint in prints.items():
        keys.check_name("fixture", name)
        for key in footprint.of("key"):
            keys.check_key(key)
        if missing := [
            fact for fact in footprint.only(("file", "defined")) if ("file", fact[1]) not in digests
        ]:
            raise ValueError(f"it has no hash of {missing[0][1]}")
    named = [value for footprint in prints.values() for value in footprint.of(*footprints.READ, "cases")]
    for value in [*named, *(value for _, value in digests)]:
        if value.startswith("/") or ".." in PurePosixPath(value).parts:
            raise ValueError(f"{value!r} is outside the repository")
    return Bundle(run_id, measurements, prints, digests)
