import pytest
from hypothesis import given
from hypothesis import strategies as st

from baselinekit.engine.triage import patterns_for
from baselinekit.model.keys import Key

NAMES = st.sampled_from(["a", "a1", "a_b", "a_c", "ab", "b", "cpu"])
KEYS = st.builds(
    Key.of, st.sampled_from(["cpu", "cuda"]), st.lists(NAMES, min_size=1, max_size=3).map("/".join), NAMES
)


@given(st.dictionaries(KEYS, st.booleans(), max_size=30))
def test_the_globs_of_a_group_match_all_of_it_and_nothing_else(is_member):
    keys = [key for key in is_member if is_member[key]]
    # A key's own name is also a glob for the keys below it, which no other can avoid.
    others = {key for key in is_member if not key.matches(keys)}
    patterns = patterns_for(keys, others)
    assert all(key.matches(patterns) for key in keys)
    assert not any(key.matches(patterns) for key in others if patterns)


@pytest.mark.parametrize(
    ("keys", "patterns"),
    [
        (["cpu/norm/a", "cpu/norm/b"], ("norm",)),
        ([f"cpu/tests/test_a/test_{n}/default" for n in range(9)], ("tests/test_a",)),
        ([f"cpu/attention_{n}/default" for n in range(9)], ("attention_*",)),
        ([f"cpu/{name}/bfloat16" for name in "wxyz"], ("*/bfloat16",)),
    ],
)
def test_they_are_few(keys, patterns):
    others = {"cpu/tests/test_b/test_1/default", *(f"cpu/{name}/default" for name in "wxyz")}
    assert patterns_for(list(map(Key, keys)), set(map(Key, others))) == patterns
