from baselinekit.config import Config
from baselinekit.model.keys import Key
from baselinekit.model.measurements import MeasureJob
from baselinekit.processes.scheduling import MOST_ON_ONE_ACCELERATOR, Schedule


def jobs(file, count, platform="cpu", expected="a sha256"):
    return [MeasureJob(Key.of(platform, file, str(n)), file, expected=expected) for n in range(count)]


def keys(turns):
    return [turn.job.key.partition("/")[2] for turn in turns]


def test_each_core_keeps_to_one_file_and_the_last_file_is_shared_out():
    schedule = Schedule(Config(), 2, [*jobs("a", 2), *jobs("b", 4)])
    of_a, of_b = schedule.turns_to_start()
    assert keys([of_a, of_b]) == ["a/0", "b/0"]
    for expected in ("a/1", "b/1", "b/2"):
        schedule.end(of_a)
        [of_a] = schedule.turns_to_start()
        assert keys([of_a]) == [expected]


def test_no_process_expects_company_where_each_key_gets_a_core():
    assert [turn.followers for turn in Schedule(Config(), 2, jobs("a", 2)).turns_to_start()] == [0, 0]
    assert [turn.followers for turn in Schedule(Config(), 2, jobs("a", 3)).turns_to_start()] == [1, 1]


def test_keys_with_stored_bits_run_side_by_side_on_an_accelerator():
    turns = list(Schedule(Config(), 16, jobs("a", 9, "xpu")).turns_to_start())
    assert [turn.has_shared_its_accelerator for turn in turns] == [True] * MOST_ON_ONE_ACCELERATOR


def test_any_other_key_has_the_accelerator_to_itself():
    for config, first in ((Config(), jobs("a", 2, "xpu", "")), (Config(isolate=True), jobs("a", 2, "xpu"))):
        [turn] = Schedule(config, 16, [*first, *jobs("b", 2, "xpu")]).turns_to_start()
        assert not turn.has_shared_its_accelerator
