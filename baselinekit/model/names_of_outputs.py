"""What the name of an unedited test's output says of it."""

import re

DRAWS = "(draws)"
"""A check of the random numbers that the test drew for itself. It is never judged, and only explains a change."""
KEYS_OF_CHECKPOINT = ".state_dict"
_UNREAD, _INSIDE = "(unread) ", "(inside) "
_CALL_NUMBER = re.compile(r"#\d+(-\d+)?(?=\.|$)")


def unread(attribute: str) -> str:
    return _UNREAD + attribute


def inside(call: str) -> str:
    """For what modules return inside it."""
    return f"{_INSIDE}{call}: module"


def of_rank(rank: str, name: str) -> str:
    mark = next((mark for mark in (_UNREAD, _INSIDE) if name.startswith(mark)), "")
    return f"{mark}{rank}.{name.removeprefix(mark)}"


def group_of_unseen(name: str) -> str | None:
    """None if the test has seen that output. Otherwise it is compared only if all its group still lines up."""
    if name.startswith(_INSIDE):
        return name.partition(":")[0]
    return name if name.startswith(_UNREAD) else None


def without_numbers(name: str) -> str:
    """`net.decode()#2.ids` gives `net.decode().ids`."""
    return _CALL_NUMBER.sub("", name)


def is_gradient(name: str) -> bool:
    return "grads" in without_numbers(name).split(".")


def is_of_a_call(name: str) -> bool:
    """As opposed to state, and to what the test has not seen."""
    return "()" in name and not name.startswith("(")
