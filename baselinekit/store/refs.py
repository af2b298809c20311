"""Refs: one small JSON file for each key, naming its object and saying why."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from baselinekit import tolerance
from baselinekit.errors import BaselineError, Damage, NewerFormat
from baselinekit.keys import Verdict
from baselinekit.tolerance import Tolerances

SHA256 = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class Ref:
    sha256: str | None
    """None in the tombstone of a removed key."""
    previous: str | None
    verdict: Verdict
    reason: str | None = None
    drift: str | None = None
    measured: str | None = None
    """Where and how, in the words of the review block."""
    tolerance: Tolerances = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    renamed_from: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "format": 1, "tolerance": tolerance.to_json(self.tolerance)}

    def encode(self) -> bytes:
        # This is the one layout that pretty-format-json leaves alone.
        return json.dumps(self.to_json(), indent=2, sort_keys=True).encode() + b"\n"


def decode(data: bytes, path: str) -> Ref:
    cure = f"Restore it with `git checkout HEAD -- {path}`, or run `baselinekit record` for its key."
    if re.search(rb"^(<{7}|>{7}) ", data, re.MULTILINE):
        raise Damage(f"{path} holds conflict markers. {cure}")
    try:
        fields = json.loads(data)
        if (version := fields.pop("format")) != 1:
            raise NewerFormat(path, version)
        fields["verdict"] = Verdict(fields["verdict"])
        fields["tolerance"] = tolerance.from_json(fields["tolerance"])
        ref = Ref(**fields)
        if not all(name is None or SHA256.fullmatch(name) for name in (ref.sha256, ref.previous)):
            raise ValueError("a sha256 is not 64 hexadecimal digits")
        if (ref.sha256 is None) != (ref.verdict is Verdict.REMOVED):
            raise ValueError("only a removed key has no sha256")
        texts = (ref.reason, ref.drift, ref.measured, ref.renamed_from, *ref.environment.values())
        if (
            not all(text is None or isinstance(text, str) for text in texts)
            or type(ref.provenance) is not dict
        ):
            raise ValueError("a field has the wrong type")
    except NewerFormat:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, BaselineError) as error:
        raise Damage(f"{path} is not a valid ref ({type(error).__name__}: {error}). {cure}") from error
    return ref


def live(ref: Ref | None) -> Ref | None:
    """`ref`, unless it is a tombstone."""
    return ref if ref and ref.sha256 else None
