"""The `provenance` of a ref or of a bundle's measurement, where our fields stand beside a case file's notes."""

from collections.abc import Mapping
from typing import Any, TypeVar

from baselinekit.model.provenance import Provenance, Release, Repeats

Value = TypeVar("Value")

_RELEASE = "baselinekit_edition"
"""Under this name, earlier releases numbered their ways of measuring."""
_KEPT = "what the test gets"
_KEPT_BY_FIRST_RELEASES = "what the test's modules return"


def to_json(provenance: Provenance) -> dict[str, Any]:
    where_they_apply = {
        "timeout": provenance.timeout,
        "arithmetic": provenance.is_in_float64 and "float64",
        "layers": provenance.has_captured_layers and "captured",
        "ranks": provenance.ranks,
        "runs_alone": provenance.runs_alone,
        "runs_in_order": provenance.runs_in_order,
        "repeats": provenance.repeats and provenance.repeats.value,
        "hub": provenance.hub,
        "kept": provenance.is_unedited_test and _KEPT,
        "hidden_keys": provenance.hides_keys,
        _RELEASE: provenance.measured_by and provenance.measured_by.value,
    }
    fields = {**provenance.notes, **{name: value for name, value in where_they_apply.items() if value}}
    if provenance.is_screened:
        fields["dropped"] = list(provenance.dropped)
    return fields


def from_json(stored: Mapping[str, Any], *, is_of_earlier_format: bool) -> Provenance:
    """A note that has the name of one of our fields, and no value that ours can have, stays a note."""
    notes = dict(stored)

    def take(name: str, kind: type[Value]) -> Value | None:
        return notes.pop(name) if type(notes.get(name)) is kind else None

    def take_one_of(name: str, *values: Any) -> Any:
        return notes.pop(name) if notes.get(name) in values else None

    dropped, repeats = take("dropped", list), take_one_of("repeats", *Repeats)
    release = take_one_of(_RELEASE, *Release) or (Release.FIRST if is_of_earlier_format else None)
    return Provenance(
        timeout=take("timeout", float) or take("timeout", int),
        is_in_float64=bool(take_one_of("arithmetic", "float64")),
        has_captured_layers=bool(take_one_of("layers", "captured")),
        ranks=take("ranks", int) or 0,
        runs_alone=bool(take("runs_alone", bool)),
        runs_in_order=bool(take("runs_in_order", bool)),
        repeats=Repeats(repeats) if repeats else None,
        hub={name: str(revision) for name, revision in (take("hub", dict) or {}).items()},
        is_unedited_test=bool(take_one_of("kept", _KEPT, _KEPT_BY_FIRST_RELEASES)),
        is_screened=dropped is not None,
        dropped=tuple(map(str, dropped or ())),
        hides_keys=bool(take("hidden_keys", bool)),
        measured_by=Release(release) if release else None,
        notes=notes,
    )
