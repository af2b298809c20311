"""Keys that run in several processes."""

import os
import signal
import socket

import pytest

import baselinekit
from baselinekit import read_baseline
from baselinekit.errors import BaselineError
from baselinekit.worker.context import KeyContext
from baselinekit.worker.ranks.forking import LOOPBACK
from tests.support import Repo, is_running, wait_until

HEAD = "import os, time, torch, torch.distributed as dist\nfrom baselinekit import capture, fixture\n"
PROJECT = """\
import torch

REDUCE_IN = torch.float32


def only_on_rank_1(x):
    import late

    return x * late.FACTOR * float(open("scale.txt").read())


def unused():
    return 1
"""
FIXTURES = (
    HEAD
    + """\
import project
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard


@fixture(ranks=2)
def outputs(case):
    x = case.randn(4)
    own = project.only_on_rank_1(x) if case.rank else x
    whole = DTensor.from_local(x + case.rank, dist.init_device_mesh("cpu", (2,)), [Shard(0)])
    return {"ranks": case.ranks, "drawn": x, "own": own, "whole": whole}


@fixture(ranks=2)
def apart(case):
    x = case.randn(4)
    return project.only_on_rank_1(x) if case.rank else x


@fixture(variants={"one": {}, "two": {}}, ranks={"two": 2}, agree=True)
def collectives(case):
    parts = (case.randn(2, 16) / 3).sin()
    if case.ranks == 1:
        sums = dict.fromkeys(("reduced", "scattered", "passed"), parts.sum(0))
        return {**sums, "swapped": parts, "pickled": parts}
    own, other = parts[case.rank], 1 - case.rank
    reduced, half, scattered = own.clone(), torch.empty(8), torch.empty(16)
    dist.all_reduce(reduced, async_op=True).wait()
    dist.reduce_scatter_tensor(half, own)
    dist.all_gather(list(scattered.chunk(2)), half)
    swapped, received = torch.empty(2, 16), torch.empty(16)
    dist.all_to_all_single(swapped, own.repeat(2, 1))
    for work in [dist.isend(own, other), dist.irecv(received, other)]:
        work.wait()
    pickled = [None, None]
    dist.all_gather_object(pickled, own.clone())
    sums = {"reduced": reduced, "scattered": scattered, "passed": own + received}
    return {**sums, "swapped": swapped, "pickled": torch.stack(pickled)}


@fixture(ranks=2)
def mixed(case):
    model = case.init_weights(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8)))
    policy = MixedPrecisionPolicy(torch.bfloat16, project.REDUCE_IN)
    for module in (model[0], model):
        fully_shard(module, mesh=dist.init_device_mesh("cpu", (2,)), mp_policy=policy)
    return capture(model, case.randn(2, 4, 8)[case.rank])["grads"]
"""
)
OUTPUTS, APART, MIXED = "cpu/outputs/default", "cpu/apart/default", "cpu/mixed/default"
on_one_worker = [pytest.mark.slow, pytest.mark.xdist_group("ranks")]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    files = {
        "project.py": PROJECT,
        "late.py": "FACTOR = 2\n",
        "scale.txt": "3",
        "baselines/fixtures/f.py": FIXTURES,
    }
    return Repo.new(tmp_path_factory.mktemp("ranks") / "repo", files).adopt()


@pytest.fixture
def ranked(recorded):
    yield recorded
    recorded.git("reset", "-q", "--hard")


class TestRecordedKeys:
    pytestmark = on_one_worker

    def test_the_outputs_are_rank_0s_and_those_of_the_others_that_differ(self, ranked):
        kept = read_baseline(OUTPUTS, path=ranked.path)
        assert sorted(kept) == ["drawn", "own", "rank1.own", "ranks", "whole"]
        drawn = kept["drawn"]
        assert (kept["ranks"], kept["rank1.own"].tolist()) == (2, (drawn * 2 * 3).tolist())
        assert kept["whole"].tolist() == [*drawn.tolist(), *(drawn + 1).tolist()]

    def test_the_shadow_follows_each_collective(self, ranked):
        assert ranked.ref("cpu/collectives/two")["shadow"] == ranked.ref("cpu/collectives/one")["shadow"]

    def test_what_only_one_rank_uses_is_known_to_the_footprint_and_the_memo(self, ranked):
        footprint = ranked.footprint("outputs")
        assert {"file late.py", "file scale.txt"} <= set(footprint.splitlines())
        assert "folder" not in footprint
        ranked.replace("project.py", "return 1", "return 2")
        ranked.git("add", "-A")
        # It makes no collective, so none of gloo's threads enters Python, which would hide its calls before 3.12.
        assert not ranked.results("check")[APART]["measured"]
        ranked.replace("project.py", "x * late", "-x * late")
        ranked.git("add", "-A")
        verdicts = ranked.verdicts("check", code=1)
        assert (verdicts[OUTPUTS], verdicts[APART]) == ("changed", "changed")

    def test_explain_names_the_rank(self, ranked):
        ranked.replace("project.py", "x * late", "x.exp() * late")
        assert "It first differs on rank 1 at project.py:9 (exp)" in ranked.kit("explain", OUTPUTS).stdout

    def test_a_narrower_reduction_loses_precision_and_one_wrong_rank_disagrees(self, ranked):
        ranked.replace("project.py", "torch.float32", "torch.bfloat16")
        ranked.replace("baselines/fixtures/f.py", "own + received", "own + received * (1 + case.rank * 1e-5)")
        said = ranked.kit("verify", "mixed", "collectives", code=1).text
        assert "less precise: the reduction across ranks now runs in bfloat16" in said
        assert "cpu/collectives/two does not agree with cpu/collectives/one: rank1.passed" in said


def test_a_footprint_is_the_same_whether_or_not_gloos_threads_enter_python(empty):
    """They do so by chance, to free a tensor. A callback makes it certain, and a key with no collective rules it out."""
    project = "def double(x):\n    return 2 * x\n\n\ndef usage():\n    return double.__doc__\n"
    fixtures = """\
import project


def quiet(case):
    if case.ranks == 1:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    return project.double(case.randn(4))


@fixture(ranks=2)
def called_back(case):
    x = case.randn(4)
    time.sleep(case.rank / 2)
    return dist.all_reduce(x, async_op=True).get_future().then(lambda _: project.double(x)).wait()


fixture("with_ranks", ranks=2)(quiet)
fixture("with_own_group")(quiet)
"""
    empty.env["GLOO_SOCKET_IFNAME"] = LOOPBACK
    empty.write({"project.py": project, "baselines/fixtures/f.py": HEAD + fixtures}).adopt()
    for name in ("called_back", "with_ranks", "with_own_group"):
        reads = [line for line in empty.footprint(name).splitlines() if line.endswith(" project.py")]
        assert reads == ["file project.py"], name
    empty.replace("project.py", "2 * x", "3 * x")
    empty.git("add", "-A")
    assert list(empty.verdicts("check", code=1).values()) == ["changed"] * 3


FAILURES = (
    HEAD
    + """\
torch.ones(1 << 17).sin()  # It starts OpenMP's threads, which a forked rank lacks.


def fail(case):
    open(f"{os.environ['PIDS']}/{os.getpid()}", "w").close()
    torch.ones(1 << 17).sin()
    dist.barrier()
    if case.rank and case.variant == "raises":
        raise ValueError("bad shard")
    if case.rank and case.variant == "crashes":
        os.abort()
    if case.rank and case.variant == "sleeps":
        time.sleep(999)
    if case.rank == 0 or case.variant != "leaves":
        dist.all_reduce(torch.ones(1))
    return 1


fixture("fail", variants=dict.fromkeys(["raises", "crashes", "leaves"], {}), ranks=2, timeout=600)(fail)
fixture("slow", variants={"sleeps": {}}, ranks=2, timeout=int(os.environ["SECONDS_ALLOWED"]))(fail)
"""
)


@pytest.fixture
def failing(empty, tmp_path):
    (tmp_path / "pids").mkdir()
    empty.env["PIDS"] = str(tmp_path / "pids")
    empty.write({"baselines/fixtures/f.py": FAILURES}).kit("init")
    return empty


def test_a_failing_rank_ends_the_key_with_its_own_error(failing):
    results = failing.results("verify", "--threads", "2", env={"SECONDS_ALLOWED": "8"}, code=1)
    errors = {key.rpartition("/")[2]: result["detail"] for key, result in results.items()}
    assert errors["raises"].startswith(
        "on rank 1, it raised ValueError: bad shard\n  at baselines/fixtures/f.py:11"
    )
    assert errors["crashes"].startswith("on rank 1, it crashed with SIGABRT")
    assert "f.py:13 in fail" in errors["crashes"]
    assert "rank 0 waits at baselines/fixtures/f.py:17 in fail\n  rank 1 has returned" in errors["leaves"]
    assert errors["sleeps"].startswith("on rank 1, it timed out after 8 s")
    assert "rank 1 is at baselines/fixtures/f.py:15" in errors["sleeps"]
    pids = os.listdir(failing.env["PIDS"])
    assert (len(pids), any(map(is_running, pids))) == (8, False)


def test_no_rank_outlives_a_killed_command(failing):
    command = failing.start("baselinekit", "verify", "slow", env={"SECONDS_ALLOWED": "600"})
    wait_until(lambda: len(os.listdir(failing.env["PIDS"])) == 2, 200)
    command.send_signal(signal.SIGKILL)
    command.communicate()
    wait_until(lambda: not any(map(is_running, os.listdir(failing.env["PIDS"]))))


@pytest.mark.parametrize("ranks", [0, 65, True, 2.0, "2", [2], {"default": None}, {"defualt": 2}])
def test_ranks_that_make_no_sense_are_refused(ranks):
    with (
        KeyContext(),
        pytest.raises(BaselineError, match=r"fixture f: ranks (must be a whole|names 'defualt')"),
    ):
        baselinekit.fixture("f", ranks=ranks)(lambda: 1)


TRAINING = """\
import torch, torch.distributed as dist


def train(rank, sums, queue):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    torch.manual_seed(0)
    net = torch.nn.Linear(4, 2)
    loss = net(torch.randn(2, 3, 4)[rank]).square().sum()
    loss.backward()
    dist.all_reduce(net.weight.grad)
    net.weight.grad /= 2
    if queue:
        queue.put(loss.item())
    else:
        sums[rank] = rank + 1
    dist.destroy_process_group()
"""
TESTS = """\
import os, torch
from training import train

os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="{port}")


def test_spawn():
    sums = torch.zeros(2, dtype=torch.int64)
    torch.multiprocessing.spawn(train, (sums, None), nprocs=2)
    assert sums.tolist() == [1, 2]


def test_processes():
    context = torch.multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    ranks = [context.Process(target=train, args=(rank, None, queue)) for rank in range(2)]
    for each in ranks:
        each.start()
    assert queue.get() > 0
    for each in ranks:
        each.join()
"""


def test_a_test_keeps_what_its_own_ranks_compute_and_needs_no_port(empty):
    spawn, processes = (f"cpu/test_it/test_{name}/default" for name in ("spawn", "processes"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        empty.write({"training.py": TRAINING, "test_it.py": TESTS.format(port=taken.getsockname()[1])})
        empty.git("add", "-A")
        empty.kit("init", "--tests", "test_it.py")
        empty.kit("record")
        assert {"shared", "(inside) rank0.target(): module", "rank1.final.grads.Linear.weight"} <= set(
            read_baseline(spawn, path=empty.path)
        )
        assert "rank1.sent" in read_baseline(processes, path=empty.path)
        empty.replace("training.py", "/= 2", "/= 2.0001")
        causes = {key: result["cause"] for key, result in empty.results("verify", code=1).items()}
    assert causes == {spawn: "logic", processes: "logic"}
