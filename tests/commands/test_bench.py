import random

import pytest

from baselinekit.verdict.speed import ratio, ratio_after_enough_rounds
from tests.support import A

# The fixture's clock is its own, so that the verdict does not depend on this machine's load.
CLOCK = "import baselinekit.worker.fixtures.timing as timing\nimport model_a\nnow = [0.0]\ntiming.perf_counter = lambda: now[0]"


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


def on_a_shared_machine(factor, rng):
    """Its neighbours come and go, so that each round finds it at one of several speeds."""
    pairs, speeds = [], (430, 505, 505, 650, 670, 700, 750)

    def extend():
        took = [rng.choice(speeds) * rng.uniform(0.98, 1.02) for _ in range(32)]
        pairs.extend((old, new * factor) for old, new in zip(took[:16], took[16:], strict=True))
        return pairs

    return ratio_after_enough_rounds(extend, 0.05).verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (1.2, "slower"), (1 / 1.2, "faster")])
def test_a_noisy_machine_seldom_gives_a_wrong_verdict(factor, verdict):
    rng = random.Random(0)
    assert [on_a_shared_machine(factor, rng) for _ in range(400)].count(verdict) >= 380


def test_against_warns_when_it_cannot_tell(repo, tmp_path):
    turns = tmp_path / "turns"
    body = f"""
        with open({str(turns)!r}, "a") as file:
            cost = (1, 3, 2)[file.tell() % 3] / 1000
            file.write(".")
        case.timed(lambda: now.append(now.pop() + cost))
        return 1
    """
    repo.fixture("c", body, imports=CLOCK).adopt()
    said = repo.kit("bench", "c", "--against", "HEAD", "--rounds", "6", "--seconds", "0.1")
    assert "cpu/c/default is too noisy here to rule out a change" in said.stderr


def test_against_times_both_revisions_and_fails_on_a_slowdown(repo, tmp_path):
    repo.fixture(
        "c",
        "case.timed(lambda: now.append(now.pop() + model_a.SCALE / 1000), items=4)\nreturn 1",
        imports=CLOCK,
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


@pytest.mark.parametrize("option", ["--seconds", "--threshold"])
def test_nan_is_refused(repo, option):
    assert "expected a number, not 'nan'" in repo.kit("bench", option, "nan", code=2).stderr


def test_each_round_has_a_memory_layout_of_its_own(repo, tmp_path):
    log = tmp_path / "addresses"
    body = f"""
        # Several, since one alone may fit a hole that every round inherits.
        arrays = [np.empty(16384, "float32") for _ in range(8)]
        print(os.getppid(), [array.ctypes.data for array in arrays], file=open({str(log)!r}, "a"))
        case.timed(lambda: now.append(now.pop() + 0.001))
        return 1
    """
    repo.fixture("c", body, imports=CLOCK).adopt()
    log.unlink()
    repo.kit("bench", "c", "--against", "HEAD", "--seconds", "0.1")
    rounds = log.read_text().splitlines()
    assert len(rounds) >= 32
    assert len(set(rounds)) == len(rounds)
