"""Refs as files: a small JSON document for each key."""

import json
import re
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec

from baselinekit.errors import BaselineError, Damage, NewerFormat
from baselinekit.model import tolerance
from baselinekit.model.refs import Ref
from baselinekit.model.verdict import Verdict
from baselinekit.store import evidence, provenance, quotes
from baselinekit.store.evidence import StoredPrecision

Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
StoredTolerances = dict[str, dict[Literal["atol", "rtol", "k", "exact", "report_only"], bool | int | float]]


FORMAT = 4
"""Format 3 and those before it were measured by an earlier release. Format 2 has a shadow with less evidence."""
NO_SHADOW = "no_shadow"
"""The field of a ref's provenance that says why it has none."""


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1, 2, 3, 4]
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
    shadow: Sha256 | None = None
    precision: StoredPrecision | None = None
    moved_by_test: bool = False
    upgraded: bool = False

    def __post_init__(self) -> None:
        if (self.sha256 is None) != (self.verdict == "removed"):
            raise ValueError("a removed key has no sha256, and every other has one")
        if (self.shadow is None) != (self.precision is None):
            raise ValueError("shadow and precision go together")


def to_json(ref: Ref) -> dict[str, Any]:
    as_they_are = (
        "sha256",
        "previous",
        "verdict",
        "reason",
        "drift",
        "measured",
        "environment",
        "renamed_from",
    )
    fields = {name: getattr(ref, name) for name in as_they_are}
    fields["format"] = FORMAT
    fields["tolerance"] = tolerance.to_json(ref.tolerance)
    fields["provenance"] = provenance.to_json(ref.provenance)
    if ref.why_no_shadow:
        fields["provenance"][NO_SHADOW] = str(ref.why_no_shadow)
    if ref.shadow:
        fields |= evidence.to_json(ref.shadow)
    if ref.is_moved_by_its_test:
        fields["moved_by_test"] = True
    if ref.is_upgraded:
        fields["upgraded"] = True
    return fields


def encode(ref: Ref) -> bytes:
    """One that was read and not altered stays as it is, in whichever format."""
    # This is the one layout that pretty-format-json leaves alone.
    return ref.file or json.dumps(to_json(ref), indent=2, sort_keys=True).encode() + b"\n"


@lru_cache(maxsize=20_000)  # The working tree, the index and HEAD have mostly the same.
def decode(data: bytes, path: str) -> Ref:
    cure = f"Restore it with `git checkout HEAD -- {path}`, or run `baselinekit record` for its key."
    if re.search(rb"^(<{7}|>{7}) ", data, re.MULTILINE):
        raise Damage(f"{path} holds conflict markers. {cure}")
    try:
        parsed = json.loads(data)
        refuse_newer_format(parsed, path, FORMAT)
        document = msgspec.convert(parsed, _Document)
        ref = _from_document(document)
        if not _quotes_a_run(document):
            object.__setattr__(ref, "file", data.replace(b"\r\n", b"\n"))
        return ref
    except NewerFormat:
        raise
    except (ValueError, RecursionError, BaselineError) as error:
        raise Damage(f"{path} is not a valid ref ({error}). {cure}") from error


def _from_document(document: _Document) -> Ref:
    facts = dict(document.provenance)
    why_no_shadow = facts.pop(NO_SHADOW, None)
    is_of_earlier_format = document.format < FORMAT and document.sha256 is not None
    return Ref(
        sha256=document.sha256,
        previous=document.previous,
        verdict=Verdict(document.verdict),
        reason=document.reason,
        drift=document.drift,
        measured=document.measured,
        tolerance=tolerance.from_json(document.tolerance),  # type: ignore[arg-type]
        environment=document.environment,
        provenance=provenance.from_json(facts, is_of_earlier_format=is_of_earlier_format),
        renamed_from=document.renamed_from,
        shadow=evidence.shadow_from(document.shadow, document.precision),
        why_no_shadow=None if why_no_shadow is None else quotes.why_no_shadow(str(why_no_shadow)),
        is_moved_by_its_test=document.moved_by_test,
        is_upgraded=document.upgraded,
    )


def _quotes_a_run(document: _Document) -> bool:
    """Such a file is never put back as it was."""
    stored = document.provenance.get(NO_SHADOW)
    return stored is not None and quotes.why_no_shadow(str(stored)) != quotes.as_it_was_written(str(stored))


def refuse_newer_format(document: object, what: str, newest: int = 1) -> None:
    """Call before anything else is checked, since a later format may have other fields."""
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > newest:
        raise NewerFormat(what, version, newest)
