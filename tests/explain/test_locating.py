"""From the operation where two runs part to the line that was edited."""

from baselinekit.explain.locating import Locator
from tests.explain.logs import entry, log

SOURCE = """\
GAIN = 3
def forward(x):
    y = x @ x
    if y.ndim > 1:
        y = y.relu()
    return scale(
        y,
        2,
    )
def scale(y, by):
    return y * by * GAIN
"""
BEFORE = [entry("mm", 3, 2.0), entry("relu", 5, 1.0, 0)]
OLD = log(*BEFORE, entry("mul", 11, 6.0, 1, callers=[6]))


def located(old, new, *entries):
    locator = Locator(lambda _: SOURCE.encode(), lambda _: SOURCE.replace(old, new).encode())
    found = locator.in_code(OLD, log(*entries), is_widened=True)
    return found and (found.line, found.op, found.diff)


def test_an_edit_of_the_operations_own_line_under_a_new_one():
    edit = "def scale(y, by):\n    return y *", "\ndef scale(y, by):\n    return y /"
    line, op, diff = located(*edit, *BEFORE, entry("div", 12, 1.5, 1, callers=[6]))
    assert (line, op, diff) == (12, "div", ("- return y * by * GAIN", "+ return y / by * GAIN"))


def test_an_argument_on_another_line_of_the_call():
    assert located("2,", "4,", *BEFORE, entry("mul", 11, 12.0, 1, callers=[6])) == (
        8,
        "mul",
        ("- 2,", "+ 4,"),
    )


def test_a_condition_that_now_skips_an_operation():
    assert located("> 1", "> 2", BEFORE[0], entry("mul", 11, 12.0, 0, callers=[6]))[:2] == (4, "relu")


def test_a_constant_is_found_where_it_is_first_used():
    assert located("GAIN = 3", "GAIN = 4", *BEFORE, entry("mul", 11, 8.0, 1, callers=[6])) == (11, "mul", ())


def test_the_same_values_name_no_line():
    assert located("y * by", "by * y", *OLD.entries) is None


def test_without_a_recorded_log_an_upgrade_is_found_at_its_librarys_first_operation():
    new = log(BEFORE[0], entry("relu", 5, 1.0, 0, library="timm"))
    locator = Locator(lambda _: SOURCE.encode(), lambda _: SOURCE.encode())
    assert locator.in_libraries(None, new, ["timm"]).line == 5
    assert locator.in_libraries(None, new, ["scipy"]) is None
