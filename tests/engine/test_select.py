import pytest

from baselinekit.config import Config, Platform
from baselinekit.engine.discover import Discovery
from baselinekit.engine.select import pinned_image, select, why_not_in_hook
from baselinekit.errors import BaselineError
from baselinekit.model.choice import Choice, Shard
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from tests.engine.values import GPU, A, B, declaration, known, ref, runs_anywhere

BOTH = (declaration("a", keys=(A, GPU), tags=("smoke",)), declaration("b"))


def selected(choice=Choice(), declarations=BOTH, baselines=(), why_not_run=runs_anywhere, **discovery):  # noqa: B008
    declared = {each.fixture: Footprint(each) for each in declarations}
    return select(
        choice,
        known(*BOTH),
        Discovery(declared, **discovery),
        {key: ref(1) for key in baselines},
        why_not_run,
    )


@pytest.mark.parametrize(
    ("choice", "keys"),
    [
        (Choice(), [A, B, GPU]),
        (Choice(patterns=("a",)), [A, GPU]),
        (Choice(tags=("smoke",), platforms=("cpu",)), [A]),
        (Choice(keys=frozenset([B])), [B]),
    ],
)
def test_each_part_of_a_choice_narrows_it(choice, keys):
    selection = selected(choice)
    assert (sorted(selection.jobs), selection.total) == (keys, 3)


def test_shards_split_the_keys():
    shards = [selected(Choice(shard=Shard(number, 2))).keys for number in (1, 2)]
    assert sorted(shards[0] + shards[1]) == [A, B, GPU]


def test_a_key_that_cannot_run_is_unmeasured_and_one_of_a_broken_file_has_failed():
    selection = selected(
        declarations=BOTH[:1],
        broken={"b": Failed("no good", ran_now=False)},
        why_not_run=lambda key, _: Unmeasured("no GPU") if key == GPU else None,
    )
    assert list(selection.jobs) == [A]
    assert selection.not_run == {GPU: Unmeasured("no GPU"), B: Failed("no good", ran_now=False)}


def test_only_a_key_with_a_baseline_is_removed():
    selection = selected(declarations=[declaration("a")], baselines=[A, GPU], gone=frozenset("b"))
    assert (list(selection.jobs), selection.removed) == ([A], (GPU,))


def test_keys_that_differ_only_by_case_both_fail():
    selection = selected(declarations=[declaration("a", keys=(A, Key("cpu/a/Default")))])
    assert not selection.jobs
    assert ["differ only by case" in each.error for each in selection.not_run.values()] == [True, True]


@pytest.mark.parametrize(
    ("choice", "said"), [(Choice(patterns=("cpu/a/defualt",)), A), (Choice(tags=("smok",)), "smoke")]
)
def test_an_unknown_name_is_refused_with_the_closest(choice, said):
    with pytest.raises(BaselineError, match=f"Did you mean '{said}'"):
        selected(choice)


def test_what_keeps_a_fixture_out_of_the_hook():
    assert why_not_in_hook(declaration("a", runs_in_hook=False), Config()) == "hook=False"
    assert [
        bool(why_not_in_hook(declaration("a", tags=tags), Config(hook_tags=("x",))))
        for tags in [(), ("x", "y"), ("y",)]
    ] == [False, False, True]


def test_a_fixtures_own_image_outranks_its_platforms_even_if_it_is_none():
    config = Config(platforms={"cpu": Platform("cpu", image="ci:1")})
    assert [
        pinned_image(A, declaration("a", images=images), config)
        for images in ({}, {"cpu": "own"}, {"cpu": ""})
    ] == ["ci:1", "own", ""]
