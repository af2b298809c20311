"""What differs on macOS and on machines with GPUs, with a stand-in for the one call that differs."""

import json
import subprocess
import sys

import pytest

from baselinekit import environment
from baselinekit.processes import hardware
from tests.support import A, B

RESET_AS_ON_MACOS = """
import select, socket

receive, poll = socket.recv_fds, select.poll
made = []

def socketpair(type=socket.SOCK_STREAM, real=socket.socketpair):
    return real(type=socket.SOCK_SEQPACKET if type == socket.SOCK_DGRAM else type)  # It tells of the end.

def recv_fds(*args):
    answer = receive(*args)
    if not answer[0]:
        open(__file__ + ".reset", "w").close()
        raise ConnectionResetError
    return answer

socket.socketpair, socket.recv_fds = socketpair, recv_fds
"""
TWO_GPUS = """
import importlib.util, os
exists, find_spec = os.path.exists, importlib.util.find_spec
os.path.exists = lambda path: path == "/dev/nvidiactl" or exists(path)
importlib.util.find_spec = lambda name, *rest: None if name == "torch" else find_spec(name, *rest)
"""
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="it stands in for other systems")


def customised(repo, code):
    repo.env["PYTHONPATH"] = str(repo.path.with_name("site"))
    return repo.write({"../site/sitecustomize.py": code})


@ON_LINUX
def test_the_parent_outlives_a_child_whose_socket_is_reset(repo):
    customised(repo, RESET_AS_ON_MACOS)
    assert repo.verdicts("verify", "--runner", "spawn") == {A: "unchanged", B: "unchanged"}
    assert (repo.path / "../site/sitecustomize.py.reset").exists()


@pytest.mark.parametrize("setting", ["env = {CUDA_VISIBLE_DEVICES = '1'}", ""])
def test_every_key_reaches_the_gpu_that_its_platform_wants(empty, setting):
    customised(empty, TWO_GPUS).env["CUDA_VISIBLE_DEVICES"] = "0,1"
    empty.write(
        {
            "baselinekit.toml": f"[platforms.cuda-big]\navailable = 'gpu:is_big'\n{setting}\n",
            "gpu.py": "import os\nis_big = lambda: os.environ['CUDA_VISIBLE_DEVICES'] == '1'\n",
        }
    )
    empty.fixture("a", "return 1", "platforms=['cuda-big'], variants=baselinekit.matrix(n=[1, 2, 3, 4])")
    assert list(empty.verdicts("record").values()) == ["new"] * 4


def test_a_driver_with_a_cpu_build_of_torch_is_no_cuda(monkeypatch):
    import torch

    monkeypatch.setattr(hardware, "_has_gpu_driver", lambda: True)
    has_cuda = torch.version.cuda or torch.version.hip
    assert hardware.why_unavailable("cuda", {}) == ("" if has_cuda else "this build of torch has no CUDA")


def test_apple_chips_are_told_apart_and_a_ref_without_the_name_stays_exact():
    m1, m3, unnamed = ({"machine": "arm64", "processor": name} for name in ("Apple M1", "Apple M3", "arm64"))
    assert not environment.is_same_machine(m1, m3)
    assert environment.is_same_machine(unnamed, m3)


SETTINGS = """
import json
from baselinekit.worker import context, torch_settings
torch_settings.apply(context.current())
import torch, torch._inductor.config as inductor
def state():
    with torch.backends.cudnn.flags():
        pass
    return [torch_settings.uses_tf32(), torch.backends.cuda.matmul.fp32_precision, inductor.deterministic, torch.backends.cudnn.deterministic]
before = state()
torch.backends.fp32_precision = "tf32"
torch_settings.set_determinism("default")
print(json.dumps([before, state()]))
"""


@pytest.mark.slow
def test_our_settings_mask_none_of_the_projects_and_bench_lifts_them():
    before, after = json.loads(subprocess.check_output([sys.executable, "-c", SETTINGS]))
    assert before == [False, "none", True, True]
    assert after == [True, "tf32", False, False]


@ON_LINUX
def test_a_signal_does_not_make_a_native_open_fail(empty):
    body = """
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
        libc = ctypes.CDLL(None)
        failures = sum(libc.close(libc.open(b"/dev/null", 0)) != 0 for _ in range(5000))
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert not failures
        return 1
    """
    assert empty.fixture("a", body, imports="import ctypes, signal").verdicts("record") == {A: "new"}
