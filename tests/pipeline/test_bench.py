import random

import pytest

from baselinekit.compare.speed import ratio
from tests.support import A


def test_the_interval_covers_the_true_ratio_as_often_as_it_says():
    rng = random.Random(0)
    found = [ratio([(1, 1.2 * rng.lognormvariate(0, 0.1)) for _ in range(16)], 0.05) for _ in range(1000)]
    assert 940 <= sum(each.low <= 1.2 <= each.high for each in found) <= 975


@pytest.mark.parametrize(("factor", "verdict"), [(1.2, "slower"), (0.8, "faster"), (1.02, "same")])
def test_a_few_disturbed_rounds_do_not_sway_the_verdict(factor, verdict):
    assert ratio([(1, factor)] * 14 + [(1, 5), (5, 1)], 0.05).verdict == verdict


def test_only_a_wide_interval_calls_for_more_rounds():
    assert ratio([(1, 0.8), (1, 1.4)] * 8, 0.05).is_vague(0.05)
    assert not ratio([(1, 0.98), (1, 1.02)] * 8, 0.05).is_vague(0.05)


def test_against_times_both_revisions_and_fails_on_a_slowdown(repo, tmp_path):
    # The fixture's clock is its own, so that the verdict does not depend on this machine's load.
    clock = "import baselinekit.fixtures.timing as timing\nimport model_a\nnow = [0.0]\ntiming.perf_counter = lambda: now[0]"
    repo.fixture(
        "c",
        "case.timed(lambda: now.append(now.pop() + model_a.SCALE / 1000), items=4)\nreturn 1",
        imports=clock,
    ).adopt()
    repo.scale("a", 2.4)
    words = ("bench", "c", "--against", "HEAD", "--rounds", "6", "--seconds", "0.1")
    [row] = repo.json(*words, "--markdown", tmp_path / "table.md", code=1)["results"]
    assert (row["verdict"], row["ratio"], row["latency_ms"]) == (
        "slower",
        pytest.approx(1.2),
        pytest.approx(2.4),
    )
    assert row["items_per_second"] == pytest.approx(4 / 0.0024)
    assert "| 2 ms | 1.20 (1.20 to 1.20) | slower |" in (tmp_path / "table.md").read_text()


def test_wrong_outputs_are_not_timed(repo):
    repo.scale("a", 3)
    found = repo.json("bench", "--seconds", "0.01", code=1)
    assert ([row["key"] for row in found["results"]], found["untimed"][0]["key"]) == (["cpu/b/default"], A)
