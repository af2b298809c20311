"""Where two logs part, by their values."""

from baselinekit.explain import lining_up
from tests.explain.logs import entry, log

OLD = log(entry("mm", 1, 2.0), entry("mul", 2, 6.0, 0), entry("tanh", 3, 0.9, 1))


def ops(parting):
    return [[each.op for each in side] for side in parting]


def parting(new, tolerance=lining_up.IN_FLOAT64):
    return ops(lining_up.parting(OLD, new, tolerance, lambda place: place))


def test_a_refactor_that_arrives_at_the_same_value_is_passed_over():
    halves = [entry("mm", 1, 2.0), entry("add", 2, 4.0, 0), entry("add", 2, 6.0, 0, 1)]
    assert parting(log(*halves, entry("tanh", 3, 0.9, 2))) == [[], []]
    assert parting(log(*halves, entry("tanh", 3, 0.8, 2))) == [["tanh"], ["tanh"]]


def test_an_added_operation_leads_up_to_the_first_that_both_have():
    new = log(
        entry("mm", 1, 2.0), entry("relu", 1, 1.0, 0), entry("mul", 2, 3.0, 1), entry("tanh", 3, 0.7, 2)
    )
    assert parting(new) == [["mul"], ["relu", "mul"]]


def test_a_new_value_that_reaches_no_output_is_passed_over():
    assert parting(log(entry("max", 1, 7.0), entry("mm", 1, 2.0), entry("tanh", 3, 0.9, 1))) == [[], []]


def test_rounding_counts_only_in_float64():
    new = log(entry("mm", 1, 2.0), entry("mul", 2, 6.000001, 0), entry("tanh", 3, 0.9000001, 1))
    assert parting(new, lining_up.IN_OWN_DTYPE) == [[], []]
    assert parting(new) == [["mul"], ["mul"]]


def test_a_change_of_precision_shows_in_the_dtypes():
    new = log(entry("mm", 1, 2.0), entry("mul", 2, 6.0, 0, dtype="torch.bfloat16"), entry("tanh", 3, 0.9, 1))
    assert ops(lining_up.in_other_dtypes(OLD, new)) == [["mul"], ["mul"]]


def test_after_an_upgrade_nothing_is_blamed_beyond_a_recorded_log_that_stops_early():
    new = log(*OLD.entries[:2], entry("tanh", 3, 0.8, 1))
    assert lining_up.first_new_value(OLD, new).op == "tanh"
    assert lining_up.first_new_value(log(*OLD.entries[:2], is_whole=False), new) is None
