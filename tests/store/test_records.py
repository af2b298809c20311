"""Refs, footprints and names."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from baselinekit import Tolerance
from baselinekit.errors import BaselineError, Damage
from baselinekit.model import keys
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.provenance import Provenance, Release, Repeats
from baselinekit.model.refs import Ref
from baselinekit.model.shadows import Precision, Shadow
from baselinekit.model.verdict import Verdict
from baselinekit.store import footprints, refs
from tests.engine.values import declaration, dependencies

HASHES = st.binary(min_size=32, max_size=32).map(bytes.hex)
TEXTS = st.text() | st.just("caf\udce9")
TOLERANCES = st.builds(Tolerance, atol=st.integers(0, 9) | st.floats(0, 1), exact=st.booleans())


@given(HASHES, TEXTS, st.dictionaries(st.text(), TOLERANCES, max_size=2))
def test_any_ref_round_trips_byte_for_byte(sha256, reason, table):
    ref = Ref(
        sha256=sha256,
        previous=None,
        verdict=Verdict.NEW,
        reason=reason,
        tolerance=table,
        environment={"torch": "2"},
    )
    data = refs.encode(ref)
    assert refs.decode(data, "ref") == ref
    assert refs.encode(replace(refs.decode(data, "ref"))) == data
    assert data.decode("ascii") == json.dumps(json.loads(data), indent=2, sort_keys=True) + "\n"


@given(st.dictionaries(TEXTS | st.text("ab.: ", max_size=300), st.floats(min_value=0).map(abs)))
def test_the_errors_of_any_outputs_round_trip(errors):
    shadow = Shadow("b" * 64, Precision(errors=errors))
    ref = Ref(sha256="a" * 64, previous=None, verdict=Verdict.NEW, shadow=shadow)
    assert refs.decode(refs.encode(ref), "ref") == ref


def test_errors_repeat_little_of_their_names_and_are_checked():
    errors = {f"Net.to_{letter}.weight.grad": 1.2e-7 for letter in "kqv"}
    shadow = Shadow("b" * 64, Precision(errors=errors))
    data = refs.encode(Ref(sha256="a" * 64, previous=None, verdict=Verdict.NEW, shadow=shadow))
    assert b'"0:Net.to_k.weight.grad:0=1.2e-7 7:q:12=1.2e-7 7:v:12=1.2e-7"' in data
    for wrong in (b"70:q:12=1", b"7:q:12=-1", b"7:q:12=1.2.3", b"7:%ff:12=1", b"q"):
        with pytest.raises(Damage, match="is not a valid ref"):
            refs.decode(data.replace(b"7:q:12=1.2e-7", wrong), "ref")


def test_provenance_round_trips_beside_notes_that_have_the_names_of_its_fields():
    notes = {"layers": 12, "kept": "for now", "source": {"run": 7}}
    ours = Provenance(
        timeout=3.0, ranks=2, is_screened=True, repeats=Repeats.BY_SHADOW, measured_by=Release.SECOND
    )
    for provenance in (
        replace(ours, notes=notes),
        replace(ours, has_captured_layers=True, is_unedited_test=True),
    ):
        ref = Ref(sha256="a" * 64, previous=None, verdict=Verdict.NEW, provenance=provenance)
        assert refs.decode(refs.encode(ref), "ref") == ref


NOT_TEXT = [7, True, ["x"], {"a": "b"}]
NOT_TABLES = [None, 7, "x", ["x"]]
WRONG_VALUES = {
    "format": [None, 0, "1", 1.5, True, 99],
    "sha256": [*NOT_TEXT, None, "../x", "A" * 64, "a" * 63, "a" * 64 + "\n"],
    "previous": [*NOT_TEXT, "../x"],
    "verdict": [*NOT_TEXT, None, "unchanged", "error", "removed"],
    "tolerance": [
        *NOT_TABLES,
        {"a": 1},
        {"a": {"b": 1}},
        {"a": {"atol": "1"}},
        {"a": {"atol": -1}},
        {"a": {"exact": "no"}},
        {"a": {"exact": 2}},
    ],
    "environment": [*NOT_TABLES, {"a": 1}, {"a": None}],
    "provenance": NOT_TABLES,
    "unknown": [None],
    **dict.fromkeys(["reason", "drift", "measured", "renamed_from"], NOT_TEXT),
}


@pytest.mark.parametrize("field", WRONG_VALUES)
def test_every_wrong_field_is_damage(field):
    good = refs.to_json(Ref(sha256="a" * 64, previous=None, verdict=Verdict.NEW))
    assert good.keys() <= WRONG_VALUES.keys()
    for value in WRONG_VALUES[field]:
        with pytest.raises(Damage, match=r"^the/path "):
            refs.decode(json.dumps(good | {field: value}).encode(), "the/path")


def test_a_footprint_survives_a_union_merge_and_crlf():
    declared = declaration(
        "a", tags=("t",), runs_in_hook=False, images={"cpu": "ci:1", "cuda": ""}, case_files=("a b.json",)
    )
    ours, theirs = (Footprint(declared, dependencies(line)) for line in ("probe x", "file é.py"))
    merged = (footprints.encode(theirs) + footprints.encode(ours)).replace(b"\n", b"\r\n")
    assert footprints.decode(merged, "a", "path") == Footprint(
        declared, ours.dependencies | theirs.dependencies
    )


@pytest.mark.parametrize(
    "name",
    [
        "",
        "../x",
        "/x",
        "a//b",
        "a/./b",
        "a\\b",
        "a:b",
        "a b",
        "x.",
        "NUL",
        "a/com1.txt",
        ".git",
        'a"b',
        "a\n",
        "<b>",
    ],
)
def test_a_name_that_would_escape_the_store_or_not_check_out_is_refused(name):
    with pytest.raises(BaselineError) as refused:
        keys.check_name("fixture", name)
    assert repr(name) in str(refused.value)


def test_names_clash_by_case_in_any_folder_or_footprint():
    assert keys.case_clashes(map(Key, ["cpu/Net/a/x", "cpu/net/b/x"])) == {"cpu/net/b/x": "cpu/Net/a/x"}
    assert keys.case_clashes(map(Key, ["cpu/Net/x", "cuda/net/x"])) == {"cuda/net/x": "cpu/Net/x"}
    assert keys.case_clashes(map(Key, ["cpu/Net/x", "cuda/Net/x", "cpu/Net/y"])) == {}
