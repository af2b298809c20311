import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.workloads import edits

pytestmark = pytest.mark.xdist_group("zoo")


@pytest.mark.parametrize("kind", edits.EDITS)
def test_an_edit_runs_exactly_the_models_that_use_it_and_misses_nothing(zoo, kind):
    edit, models = edits.EDITS[kind]
    results, wrong = edits.trial(zoo, edit)
    assert {key.split("/")[1] for key, result in results.items() if result["measured"]} == set(models.split())
    # A docstring counts as an edit, also where nothing reads it.
    assert bool(wrong) == (bool(models) and kind != "a docstring")
    assert not edits.missed(results, wrong)


def test_random_edits_miss_nothing(zoo):
    changed_results = []

    @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.integers(0, 10**6))
    def trial(seed):
        zoo.git("reset", "-q", "--hard")
        results, wrong = edits.trial(zoo, edits.at_random(seed))
        assert not edits.missed(results, wrong)
        changed_results.append(len(wrong))

    trial()
    assert sum(map(bool, changed_results)) >= 8


def test_the_first_commit_in_a_fresh_clone_measures_only_the_edited_model(zoo):
    clone = zoo.clone("fresh")
    clone.run("pre-commit", "install")
    clone.replace("zoo/mlp.py", "* 1.0)", "* 1.0 + 0)")
    assert "2 of 16 keys touched by zoo/mlp.py" in clone.commit("Add nothing", "-a").text
    assert clone.block() == {"cpu/mlp/narrow": ("unchanged", None), "cpu/mlp/wide": ("unchanged", None)}


def test_fork_spawn_and_the_daemon_give_the_same_bits(zoo):
    served = zoo.json("daemon", "status")["commands"]
    warm = zoo.results("verify", "cpu/transformer/wide")
    assert zoo.json("daemon", "status")["commands"] == served + 1
    cold = zoo.clone("cold")
    for results in (
        warm,
        *(cold.results("verify", "cpu/transformer/wide", "--runner", r) for r in ("fork", "spawn")),
    ):
        assert [(result["verdict"], result["drift"]) for result in results.values()] == [("unchanged", None)]
