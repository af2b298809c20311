import os
import signal
import subprocess
import sys

import pytest

from tests.support import A, ancestors, hanging_once

pytestmark = pytest.mark.xdist_group("ray")

# A cluster of one node, on loopback, that lasts until its standard input closes.
CLUSTER = """
import sys, ray
context = ray.init(address="local", num_cpus=2, num_gpus=1, include_dashboard=False, _node_ip_address="127.0.0.1",
                   object_store_memory=100 << 20, log_to_driver=False)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    local = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    local["HOME"] = str(tmp_path_factory.mktemp("ray"))  # Where Ray keeps the token that its clients need.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=os.environ | local, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield local | {"RAY_ADDRESS": address}


def test_ray_ships_the_working_tree_and_agrees_with_the_local_runner(repo, cluster, tmp_path):
    repo.write(
        {
            "baselinekit.toml": "[platforms.gpu]\ndevice = 'cuda'\navailable = 'os:getpid'\n",
            "untracked.txt": "5",
        }
    )
    where = f"open({str(tmp_path / 'where')!r}, 'w').write(os.getcwd())"
    repo.fixture("c", f"{where}\nreturn float(open('untracked.txt').read())")
    repo.scale("a", 3)
    remote = repo.results("record", "--all", "--reason", "three", "--runner", "ray", env=cluster)
    assert (tmp_path / "where").read_text() != str(repo.path)
    stored = repo.store()
    repo.git("reset", "-q", "--", "baselines/refs")
    repo.git("checkout", "baselines/refs")
    (repo.path / "baselines/refs/cpu/c/default.json").unlink()
    assert repo.results("record", "--all", "--reason", "three") == remote
    assert (remote[A]["verdict"], repo.store()) == ("changed", stored)

    repo.fixture(
        "g", "raise ValueError('given GPU ' + os.environ['CUDA_VISIBLE_DEVICES'])", "platforms=['gpu']"
    )
    assert "given GPU 0" in repo.kit("verify", "g", "--runner", "ray", env=cluster, code=1).stdout


def test_a_lost_worker_is_retried(repo, cluster, tmp_path):
    hung_process = hanging_once(repo, tmp_path)
    command = repo.start("baselinekit", "verify", "--runner", "ray", env=cluster)
    worker = next(pid for pid, words in ancestors(hung_process()).items() if words.startswith("ray::"))
    os.kill(worker, signal.SIGKILL)
    assert "3 unchanged" in command.communicate()[0]
    assert command.returncode == 0


def test_the_hooks_budget_holds_on_the_cluster(repo, cluster):
    repo.write({"baselinekit.toml": "hook_budget = 5\n"}).commit_unhooked("Set a budget")
    repo.replace("model_a.py", "    return np.tanh", "    __import__('time').sleep(200)\n    return np.tanh")
    repo.git("add", "-A")
    result = repo.results("check", "--runner", "ray", env=cluster)[A]
    assert (result["verdict"], "hook_budget" in result["detail"]) == ("unmeasured", True)


def test_shadows_run_on_the_cluster(repo, cluster):
    repo.fixture("c", "return case.randn(64).sin() * 1.1").kit("record", "c", "--runner", "ray", env=cluster)
    repo.replace("baselines/fixtures/c.py", "1.1", "1.100001")
    [result] = repo.results("verify", "c", "--runner", "ray", env=cluster, code=1).values()
    assert result["cause"] == "logic"


def test_tests_run_on_the_cluster(repo, cluster):
    repo.write(
        {"test_it.py": "import torch\n\n\ndef test_it():\n    torch.nn.Linear(3, 2)(torch.randn(3))\n"}
    )
    repo.kit("init", "--tests", "test_it.py")
    assert repo.verdicts("record", "test_it", "--runner", "ray", env=cluster) == {
        "cpu/test_it/test_it/default": "new"
    }
    assert repo.results("verify", "test_it")["cpu/test_it/test_it/default"]["judged_by"] == "bits"


def test_ranks_get_a_placement_group_and_share_cores_if_they_must(repo, cluster):
    body = "x = torch.ones(2) * case.rank\ntorch.distributed.all_reduce(x)\nreturn x"
    repo.fixture("c", body, "ranks=3, platforms=['cpu', 'cuda'], shadow=False", "import torch")
    results = repo.results("verify", "c", "--runner", "ray", env=cluster, code=1)
    assert [result["verdict"] for result in results.values()] == ["new", "unmeasured"]
    assert "no node of the Ray cluster has 3" in str(results["cuda/c/default"])
