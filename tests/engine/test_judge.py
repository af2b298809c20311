import pytest

from baselinekit import Tolerance
from baselinekit.engine.judge import judge_key
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.refs import tombstone
from tests.engine.values import HERE, OBJECTS, A, measured, object_of, ref

EXACT = {"*": Tolerance(exact=True)}


@pytest.mark.parametrize(
    ("measurement", "stored", "verdict", "drift"),
    [
        (measured(1.0), None, "new", ""),
        (measured(1.0), tombstone(object_of(1.0), "gone"), "new", ""),
        (measured(1.0), ref(1.0), "unchanged", ""),
        (measured(1.000001), ref(1.0), "unchanged", "output 1 -> 1.000001"),
        (measured(2.0), ref(1.0), "changed", "output 1 -> 2"),
        (measured(1.0, tolerance=EXACT), ref(1.0), "changed", "tolerance default -> *: exact=True"),
        (measured(1.0), ref(1.0, sha256="0" * 64), "error", "0" * 64 + " is missing."),
        (Failed("it crashed"), ref(1.0), "error", "it crashed"),
        (Unmeasured("no GPU"), ref(1.0), "unmeasured", "no GPU"),
    ],
)
def test_verdicts(measurement, stored, verdict, drift):
    result = judge_key(A, measurement, stored, OBJECTS)
    assert (result.verdict, result.drift, result.sha256) == (verdict, drift, stored and stored.sha256)


@pytest.mark.parametrize(
    ("here", "verdict"),
    [
        (HERE, "changed"),
        (HERE | {"yaml": "6.0", "torch": "2.13", "instructions": "AVX2"}, "changed"),
        ({"device": "cpu", "machine": "x86_64"}, "changed"),
        (HERE | {"numpy": "2.1"}, "unchanged"),
        (HERE | {"machine": "aarch64"}, "unchanged"),
        (HERE | {"MKL_CBWR": "AUTO"}, "unchanged"),
        (HERE | {"image": "ci:1"}, "unchanged"),
    ],
)
def test_exact_gives_way_to_another_machine_and_not_to_other_imports(here, verdict):
    measurement = measured(1.000001, tolerance=EXACT, environment=here)
    assert judge_key(A, measurement, ref(1.0, tolerance=EXACT), OBJECTS).verdict == verdict


def test_exact_does_not_give_way_to_a_setting_that_the_code_changed():
    measurement = measured(1.000001, tolerance=EXACT, environment=HERE | {"tf32": "on"})
    stored = ref(1.0, tolerance=EXACT, environment=HERE | {"tf32": "off"})
    assert judge_key(A, measurement, stored, OBJECTS).verdict == "changed"


@pytest.mark.parametrize("stored", [None, ref(1.0), ref(5.0)])
def test_a_tuning_point_that_disagrees_is_an_error_whatever_the_ref(stored):
    result = judge_key(A, measured(1.0, points={"TILE=2": object_of(2.0)}), stored, OBJECTS)
    assert (result.verdict, "TILE=2 disagrees" in result.detail) == ("error", True)
