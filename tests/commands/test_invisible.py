"""Users' code computes as it does without us, on machines that have more or less than the one that recorded it."""

import pytest

from tests.support import Repo

pytestmark = pytest.mark.slow


def suite(tmp_path, library, test, **more):
    files = {
        ".gitignore": "__pycache__\n",
        "baselinekit.toml": "tests = ['tests']\n",
        "lib.py": f"import subprocess, sys, torch\n\n{library}",
        "tests/test_it.py": f"import torch, lib\n\n{test}",
    }
    repo = Repo.new(tmp_path / "repo", files | more)
    repo.git("add", "-A")
    return repo


def test_a_fixtures_key_of_the_cpu_sees_no_gpu(empty, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from baselinekit.processes import hardware\n"
        "hardware._has_gpu_driver, hardware._torch_is_for_cpus_only = lambda: True, lambda: False\n"
    )
    empty.env |= {"CUDA_VISIBLE_DEVICES": "0", "PYTHONPATH": str(tmp_path)}
    empty.fixture("a", "assert os.environ['CUDA_VISIBLE_DEVICES'] == ''\nreturn 1.5")
    assert empty.verdicts("record") == {"cpu/a/default": "new"}


def test_our_determinism_brings_no_warning_that_a_project_turns_into_an_error(tmp_path):
    library = "def put(x):\n    return x.clone().put_(torch.tensor([0]), torch.tensor([2.0]))\n"
    test = "def test_it():\n    lib.put(torch.randn(3))\n"
    repo = suite(tmp_path, library, test, **{"pytest.ini": "[pytest]\nfilterwarnings = error\n"})
    assert list(repo.verdicts("record").values()) == ["new"]


def test_a_test_that_fails_only_in_its_shadow_is_told_why(tmp_path):
    library = (
        "def f(x):\n    assert not torch._C._len_torch_dispatch_stack(), 'under a mode'\n    return x * 1.1\n"
    )
    said = suite(tmp_path, library, "def test_it():\n    lib.f(torch.randn(3))\n").kit("record").text
    assert "under a mode" in said and "nothing to keep" not in said


def test_what_only_the_filter_sees_fails_no_verify_of_a_store_from_a_machine_without_it(tmp_path):
    library = (
        'def f(x):\n    code = \'print(open("scale" + ".txt").read())\'\n'
        "    return x * float(subprocess.check_output([sys.executable, '-c', code]))\n"
    )
    settings = {"baselinekit.toml": "tests = ['tests']\ntrace_native = false\n", "scale.txt": "1.5"}
    repo = suite(tmp_path, library, "def test_it():\n    lib.f(torch.randn(3))\n", **settings)
    repo.kit("record")
    repo.replace("baselinekit.toml", "trace_native = false\n", "")
    assert "Only Linux shows" in repo.kit("verify").text
    repo.kit("record")
    assert "scale.txt" in repo.footprint("tests/test_it/test_it")


def test_one_keys_subprocess_excuses_no_gap_in_the_footprint_of_another(repo):
    repo.write({"scale.txt": "1.5"}).git("add", "-A")
    repo.fixture("c", "return float(os.popen('cat scale' + '.txt').read())")
    repo.fixture("d", "return float(open('scale.txt').read())").kit("record")
    footprint = "baselines/footprints/d.txt"
    repo.replace(footprint, "file scale.txt\n", "")
    assert "the footprint of d lacks file scale.txt" in repo.kit("verify", code=1).stderr


@pytest.mark.parametrize(
    ("new", "said", "unsaid"),
    [
        (
            "x * torch.tensor([1, -1, 1])",
            "changed only in their signs: lib.f() differs only in signs",
            "logic",
        ),
        ("x * torch.tensor([1, -2, 1])", "the logic changed", "signs"),
    ],
)
def test_a_report_says_if_only_signs_changed(tmp_path, new, said, unsaid):
    repo = suite(tmp_path, "def f(x):\n    return x * 1\n", "def test_it():\n    lib.f(torch.randn(3))\n")
    repo.kit("record")
    repo.replace("lib.py", "x * 1", new)
    report = repo.kit("verify", code=1).text
    assert said in report and unsaid not in report


def test_a_test_that_failed_at_first_gets_its_baseline_once_it_is_mended(tmp_path):
    repo = suite(
        tmp_path, "def f(x):\n    return x * 2\n", "def test_it():\n    assert lib.f(torch.ones(1)) == 3\n"
    )
    assert "it is left out" in repo.kit("record").text
    repo.commit_unhooked("Guard the tests")
    repo.replace("tests/test_it.py", "== 3", "== 2")
    assert repo.verdicts("record") == {"cpu/tests/test_it/test_it/default": "new"}
