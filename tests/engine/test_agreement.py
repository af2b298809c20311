"""Variants that compute one function, held against each other."""

import numpy as np

from baselinekit import Tolerance
from baselinekit.engine.agreement import disagreements, groups_of
from baselinekit.engine.discover import Discovery
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.shadows import Precision, Shadow
from tests.engine.values import OBJECTS, declaration, measured, object_of, ref

EAGER, FUSED, BROKEN = (Key.of("cpu", "a", name) for name in ("eager", "fused", "broken"))
Y = np.linspace(1, 2, 32, dtype="float32")


def texts(measurements, refs=None):
    return [each.text for each in disagreements([EAGER, FUSED], measurements, refs or {}, OBJECTS)]


def run(real, shadow=None, **fields):
    if shadow is not None:
        fields["shadow"] = Shadow(object_of({"y": Y * np.float32(shadow)}), Precision())
    return measured({"y": Y * np.float32(real)}, **fields)


def test_each_platform_has_its_group_without_known_failures():
    keys = (EAGER, FUSED, BROKEN, Key("cuda/a/eager"), Key("cuda/a/fused"))
    declared = declaration("a", keys=keys, agree=(("eager", "fused", "broken"),), xfail={BROKEN: "known"})
    assert groups_of(Discovery({"a": Footprint(declared)})) == [[EAGER, FUSED], list(keys[3:])]


def test_without_shadows_the_rule_decides():
    assert texts({EAGER: run(1), FUSED: run(1.000001)}) == []
    [text] = texts({EAGER: run(1), FUSED: run(1.01)})
    assert text.startswith(f"{FUSED} does not agree with {EAGER}: y off by")


def test_shadows_decide_both_ways_unless_a_tolerance_is_stated():
    assert texts({EAGER: run(1, 1), FUSED: run(1.01, 1)}) == []
    assert len(texts({EAGER: run(1, 1), FUSED: run(1, 1.000001)})) == 1
    assert texts({EAGER: run(1, 1), FUSED: run(1.01, 1.01, tolerance={"*": Tolerance(atol=0.1)})}) == []


def test_a_key_that_was_not_chosen_takes_part_with_its_baseline():
    [text] = texts({FUSED: run(2)}, {EAGER: ref({"y": Y})})
    assert text.endswith(f"If {EAGER} has moved too, record them together.")


def test_variants_need_an_output_in_common():
    [text] = texts({EAGER: run(1), FUSED: measured({"z": Y})})
    assert "no output in common" in text
