"""Refs, footprints and names."""

import json
import random

import pytest

from baselinekit import Tolerance, keys
from baselinekit.errors import BaselineError, Damage
from baselinekit.keys import Verdict
from baselinekit.store import footprints, refs
from baselinekit.store.footprints import Footprint
from baselinekit.store.refs import Ref


def test_random_refs_round_trip_and_any_wrong_field_is_only_ever_damage():
    rng, refused = random.Random(0), 0
    for _ in range(500):
        reason = "".join(chr(rng.choice([10, 34, 60, 92, 233, 0x6570, 0x1F642])) for _ in range(9))
        table = {"grads": Tolerance(atol=rng.choice([0, rng.random()]), exact=rng.random() < 0.5)}
        ref = Ref(
            rng.randbytes(32).hex(), None, Verdict.NEW, reason, tolerance=table, environment={"torch": "2"}
        )
        assert refs.decode(data := ref.encode(), "ref") == ref
        assert data.decode("ascii") == json.dumps(fields := json.loads(data), indent=2, sort_keys=True) + "\n"
        fields[rng.choice(list(fields))] = rng.choice([None, 7, "../x", [1], {"a": [1]}, {"a": {"b": 1}}])
        try:
            refs.decode(json.dumps(fields).encode(), "ref")
        except Damage:
            refused += 1
    assert refused > 300


def test_a_footprint_survives_a_union_merge_and_crlf():
    ours, theirs = (
        Footprint(frozenset({("key", "cpu/a/default"), ("file", name)})) for name in ("a b.py", "é.py")
    )
    merged = (theirs.encode() + ours.encode()).replace(b"\n", b"\r\n")
    assert footprints.decode(merged, "path").facts == ours.facts | theirs.facts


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
    assert keys.case_clashes(["cpu/Net/a/x", "cpu/net/b/x"]) == {"cpu/net/b/x": "cpu/Net/a/x"}
    assert keys.case_clashes(["cpu/Net/x", "cuda/net/x"]) == {"cuda/net/x": "cpu/Net/x"}
    assert keys.case_clashes(["cpu/Net/x", "cuda/Net/x", "cpu/Net/y"]) == {}
