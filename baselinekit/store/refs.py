"""Refs as files: a small JSON document for each key."""

import json
import re
from typing import Annotated, Any, Literal

import msgspec

from baselinekit.errors import BaselineError, Damage, NewerFormat
from baselinekit.model import tolerance
from baselinekit.model.refs import Ref
from baselinekit.model.verdict import Verdict

Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
StoredTolerances = dict[str, dict[Literal["atol", "rtol", "k", "exact", "report_only"], bool | int | float]]


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    sha256: Sha256 | None
    previous: Sha256 | None
    verdict: Literal["new", "changed", "removed"]
    tolerance: StoredTolerances
    reason: str | None = None
    drift: str | None = None
    measured: str | None = None
    environment: dict[str, str] = {}
    provenance: dict[str, Any] = {}
    renamed_from: str | None = None

    def __post_init__(self) -> None:
        if (self.sha256 is None) != (self.verdict == "removed"):
            raise ValueError("a removed key has no sha256, and every other has one")


def to_json(ref: Ref) -> dict[str, Any]:
    return {**vars(ref), "format": 1, "tolerance": tolerance.to_json(ref.tolerance)}


def encode(ref: Ref) -> bytes:
    # This is the one layout that pretty-format-json leaves alone.
    return json.dumps(to_json(ref), indent=2, sort_keys=True).encode() + b"\n"


def decode(data: bytes, path: str) -> Ref:
    cure = f"Restore it with `git checkout HEAD -- {path}`, or run `baselinekit record` for its key."
    if re.search(rb"^(<{7}|>{7}) ", data, re.MULTILINE):
        raise Damage(f"{path} holds conflict markers. {cure}")
    try:
        parsed = json.loads(data)
        refuse_newer_format(parsed, path)
        fields = msgspec.structs.asdict(msgspec.convert(parsed, _Document))
        del fields["format"]
        fields["verdict"] = Verdict(fields["verdict"])
        fields["tolerance"] = tolerance.from_json(fields["tolerance"])
        return Ref(**fields)
    except NewerFormat:
        raise
    except (ValueError, RecursionError, BaselineError) as error:
        raise Damage(f"{path} is not a valid ref ({error}). {cure}") from error


def refuse_newer_format(document: object, what: str) -> None:
    """Call before anything else is checked, since a later format may have other fields."""
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > 1:
        raise NewerFormat(what, version)
