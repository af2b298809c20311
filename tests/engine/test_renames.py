"""Which key was which. Each old key is given as its baseline and what its old fixture gives on the new code."""

import pytest

from baselinekit.engine.renames import NewKey, OldKey, Pairing, renamed_alike
from baselinekit.model.keys import Key
from tests.engine.values import OBJECTS, measured, ref

NOT_RUN = None


def key(name):
    return Key(f"cpu/{name}" if name.count("/") > 1 else f"cpu/{name}/default")


def renames(olds, news, new_sources=("model.py",)):
    def file(name):
        return (name.partition("/")[0],)

    pairing = Pairing(
        {key(name): OldKey(ref(was), file(name), frozenset(["model.py"])) for name, (was, _) in olds.items()},
        {
            key(name): NewKey({(): measured(now)}, file(name), frozenset(new_sources))
            for name, now in news.items()
        },
        OBJECTS.stored,
    )
    pairing.pair_unchanged_namesakes()
    pairing.pair_the_rest({key(name): measured(now) for name, (_, now) in olds.items() if now is not NOT_RUN})
    names = {key(name): name for name in (*olds, *news)}
    return {names[new]: names[old] + "?" * (new in pairing.guessed) for new, old in pairing.renames.items()}


CASES = {
    "several at once": (
        {"f/a": (1.0, 1.0), "f/b": (2.0, 2.0)},
        {"f/x": 2.0, "f/y": 1.0},
        {"f/x": "f/b", "f/y": "f/a"},
    ),
    "the code swaps the values of renamed ids": (
        {"f/t/a": (1.0, 2.0), "f/t/b": (2.0, 1.0)},
        {"f/t/x": 2.0, "f/t/y": 1.0},
        {"f/t/x": "f/t/a", "f/t/y": "f/t/b"},
    ),
    "the code swaps the values of moved tests that cannot be run": (
        {"f/a": (1.0, NOT_RUN), "f/b": (2.0, NOT_RUN)},
        {"g/a": 2.0, "g/b": 1.0},
        {"g/a": "f/a?", "g/b": "f/b?"},
    ),
    "look-alikes go by their names": (
        {"f/test_mean": (1.0, 1.0), "f/test_shape": (1.0, 1.0)},
        {"f/test_its_shape": 1.0, "f/test_the_mean": 1.0},
        {"f/test_its_shape": "f/test_shape", "f/test_the_mean": "f/test_mean"},
    ),
    "one of two look-alikes is removed": (
        {"f/test_mean": (1.0, 1.0), "f/test_shape": (1.0, 1.0)},
        {"f/test_shapes": 1.0},
        {"f/test_shapes": "f/test_shape"},
    ),
    "an unrelated test": ({"f/a": (1.0, 1.0)}, {"f/x": 2.0}, {}),
    "a new test with the values that the old one no longer gives": ({"f/a": (1.0, 3.0)}, {"f/x": 1.0}, {}),
    "a namesake with other outputs": ({"f/a": ({"y": 1.0}, NOT_RUN)}, {"g/a": {"z": 1.0}}, {}),
    "a swap": (
        {"f/a": (1.0, 1.0), "f/b": (2.0, 2.0)},
        {"f/a": 2.0, "f/b": 1.0},
        {"f/a": "f/b", "f/b": "f/a"},
    ),
    "a swap by the code": ({"f/a": (1.0, 2.0), "f/b": (2.0, 1.0)}, {"f/a": 2.0, "f/b": 1.0}, {}),
    "a chain": (
        {"f/a": (1.0, 1.0), "f/b": (2.0, 2.0)},
        {"f/b": 1.0, "f/c": 2.0},
        {"f/b": "f/a", "f/c": "f/b"},
    ),
    "a rename onto a removed test": ({"f/a": (1.0, 1.0), "f/b": (2.0, 2.0)}, {"f/b": 1.0}, {}),
    "another machine's rounding": ({"f/a": (1.0, NOT_RUN)}, {"g/x": 1.0000001}, {"g/x": "f/a"}),
    "the only candidate in its file": ({"f/a": (1.0, NOT_RUN)}, {"f/x": 2.0}, {"f/x": "f/a?"}),
    "two candidates": ({"f/a": (1.0, NOT_RUN)}, {"f/x": 2.0, "f/y": 3.0}, {}),
    "an edited test in a file that has moved": (
        {"f/a": (1.0, 1.0), "f/b": (2.0, 2.0)},
        {"g/a": 1.0, "g/b": [2.0, 3.0]},
        {"g/a": "f/a", "g/b": "f/b"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_which_key_was_which(case):
    olds, news, expected = CASES[case]
    assert renames(olds, news) == expected


def test_equal_values_from_other_code_are_no_rename():
    assert renames({"f/a": (1.0, 1.0)}, {"g/a": 1.0}, new_sources=["other.py"]) == {}


def test_a_key_that_cannot_run_here_follows_its_neighbours():
    keys = map(Key, ["cuda/new/t/half", "cuda/new/u/default", "cuda/newer/t/half", "cuda/new/t/added"])
    gone = {"cuda/old/t/half", "cuda/old/u/default"}
    assert renamed_alike(keys, gone, {Key("cpu/new/t/default"): Key("cpu/old/t/default")}) == {
        "cuda/new/t/half": "cuda/old/t/half",
        "cuda/new/u/default": "cuda/old/u/default",
    }
