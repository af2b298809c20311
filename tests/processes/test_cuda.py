import pytest
import torch

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.xdist_group("cuda"),
]
KEY = "cuda/a/default"
MATMUL = "return case.randn(256, 256) @ case.randn(256, 256) * model_a.SCALE"


@pytest.fixture
def gpu(empty):
    empty.write({"model_a.py": "SCALE = 1\n"})
    return empty.fixture("a", MATMUL, "platforms=['cpu', 'cuda']", "import model_a\nimport torch")


def test_the_loop_and_what_the_ref_records(gpu):
    gpu.adopt()
    environment = gpu.ref(KEY)["environment"]
    assert (environment["gpu"], environment["tf32"]) == (torch.cuda.get_device_name(), "off")
    assert {"driver", "cuda", "cudnn", "CUBLAS_WORKSPACE_CONFIG"} <= environment.keys()
    gpu.scale("a", 2)
    gpu.follow(gpu.commit("Double", "-a", code=1), "twice")
    gpu.commit("Double", "-a")
    assert gpu.block()[KEY] == ("changed", "twice")
    gpu.kit("audit")


def test_tf32_is_caught_and_named(gpu):
    gpu.kit("record")
    gpu.write({"model_a.py": "import torch\nSCALE = 1\ntorch.backends.cuda.matmul.allow_tf32 = True\n"})
    result = gpu.results("verify", "--platform", "cuda", code=1)[KEY]
    assert "TF32" in result["hint"]
    assert result["environment_changes"] == ["tf32 off -> on"]


def test_a_bundle_is_stored_where_there_is_no_gpu(gpu):
    gpu.kit("verify", "--platform", "cuda", "--bundle", "../gpu.zip", code=1)
    assert gpu.verdicts("record", "--from", "../gpu.zip", env={"CUDA_VISIBLE_DEVICES": ""}) == {KEY: "new"}
    gpu.kit("verify", "--platform", "cuda")


def test_running_out_of_memory_and_a_late_fault_are_clear_errors(empty):
    empty.fixture("a", "return torch.ones(2**42, device='cuda')", "platforms=['cuda']", "import torch")
    empty.fixture(
        "b", "case.randn(4)[case.randint(9, 99, 4)]\nreturn 1", "platforms=['cuda']", "import torch"
    )
    results = empty.results("record", code=1)
    assert "ran out of memory" in results[KEY]["detail"]
    assert "device-side assert" in results["cuda/b/default"]["detail"]


def test_a_triton_kernels_body_is_not_missed(empty):
    pytest.importorskip("triton")
    source = (
        "import triton\nimport triton.language as tl\n\n@triton.jit\ndef fill(out):\n    tl.store(out, 1.5)\n"
    )
    body = "y = case.randn(1)\nkernel.fill[(1,)](y)\nreturn y"
    empty.write({"kernel.py": source}).fixture("a", body, "platforms=['cuda']", "import kernel").kit("record")
    empty.replace("kernel.py", "1.5", "2.5")
    empty.git("add", "-A")
    assert empty.verdicts("check", code=1) == {KEY: "changed"}


def test_bench_waits_for_the_device(empty):
    body = "case.timed(lambda: torch.cuda._sleep(50_000_000))\nreturn 1"
    empty.fixture("a", body, "platforms=['cuda']", "import torch")
    assert (
        empty.json("bench", "--seconds", "0.1")["results"][0]["latency_ms"] > 5
    )  # 50 million cycles at under 10 GHz.
