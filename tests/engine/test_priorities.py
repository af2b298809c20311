"""Which keys a hook runs first."""

from baselinekit.engine.priorities import Waves
from baselinekit.model.keys import Key
from baselinekit.model.measurements import MeasureJob
from baselinekit.selection.memo import LastRun

JOBS = {
    f"{test}{number}": MeasureJob(Key(f"cpu/{test}/{number}"), "test_it.py")
    for test in "abc"
    for number in range(30)
}


def waves(last_runs):
    by_job = {JOBS[name]: LastRun(seconds, frozenset(edits)) for name, (seconds, edits) in last_runs.items()}
    chooser, waiting, found = Waves(by_job.get), dict(JOBS), []
    while waiting:
        put_back = chooser.to_put_back(list(waiting.values()))
        found.append([name for name, job in waiting.items() if job not in put_back])
        waiting = {name: job for name, job in waiting.items() if job in put_back}
    return found


def test_each_edit_is_reached_by_its_cheapest_key_and_then_each_test_by_one():
    first, second, rest = waves({"a1": (3, "fg"), "a2": (1, "f"), "b7": (2, "g"), "c4": (0.5, "")})
    assert (first, second, len(rest)) == (["a2", "b7"], ["a1", "b0", "c4"], 85)


def test_a_fresh_clone_begins_with_one_key_of_each_test():
    first, rest = waves({})
    assert (first, len(rest)) == (["a0", "b0", "c0"], 87)


def test_a_few_keys_all_run_at_once():
    assert not Waves(lambda _: None).to_put_back(list(JOBS.values())[:50])
