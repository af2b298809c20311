import os
import tempfile
from pathlib import Path

import pytest

from baselinekit.selection.source import edited_functions
from tests.support import A, B, needs

C = "cpu/c/default"


def touch(repo, model="a"):
    repo.replace(f"model_{model}.py", "x + 1", "x + 2")
    repo.git("add", "-A")


def test_the_commit_after_record_runs_nothing_again(repo, tmp_path):
    log = tmp_path / "runs"
    repo.replace("model_a.py", "    return np", f"    open({str(log)!r}, 'a').write('.')\n    return 2 * np")
    repo.kit("record", "--reason", "twice")
    assert log.read_text() == ".."
    repo.commit("Double", "-a", env={"PATH": os.defpath})
    assert log.read_text() == ".."


def test_record_repeats_what_the_hook_measured_and_does_not_measure_it_again(repo, tmp_path):
    log = tmp_path / "runs"
    seeds = f"open({str(log)!r}, 'a').write(__import__('os').environ['PYTHONHASHSEED'])"
    repo.replace("model_a.py", "    return np", f"    {seeds}\n    return 2 * np")
    repo.follow(repo.commit("Double", "-a", code=1))
    assert log.read_text() == "01"


def test_a_function_that_never_ran_does_not_run_the_key(repo):
    touch(repo)
    assert [(r["verdict"], r["measured"]) for r in repo.results("check").values()] == [("unchanged", False)]


def test_a_repeat_after_lines_have_moved_still_knows_which_functions_ran(repo):
    repo.scale("a", 3)
    repo.commit("Triple", "-a", code=1)
    repo.write({"model_a.py": "\n" * 50 + repo.read("model_a.py")})
    repo.kit("record", "--reason", "three")
    repo.replace("model_a.py", "tanh", "sin")
    repo.git("add", "-A")
    assert repo.verdicts("check", code=1) == {A: "changed"}


def test_verify_and_globs_bypass_the_memo(repo):
    assert repo.ran("verify") == repo.ran("record", "--all") == {A, B}
    assert repo.ran("record", "a") == {A}


@pytest.mark.parametrize("variable", ["MKL_CBWR", "ATEN_CPU_CAPABILITY", "PYTORCH_JIT"])
def test_a_steering_variable_is_another_environment(repo, variable):
    touch(repo)
    assert repo.ran("check", env={"UNRELATED": "1"}) == set()
    assert repo.ran("check", env={variable: "1"}) == {A}


def test_a_variable_that_no_key_read_may_change_or_go(repo):
    touch(repo)
    assert repo.ran("check", env={"MKL_CBWR": "AUTO", "SSH_AUTH_SOCK": "one"}) == {A}
    assert repo.ran("check", env={"MKL_CBWR": "AUTO", "SSH_AUTH_SOCK": "two"}) == set()
    assert repo.ran("check", env={"MKL_CBWR": "AUTO"}) == set()


@needs("cc")
def test_a_native_library_of_the_project_may_read_any_variable(repo):
    source = '#include <stdlib.h>\nint gain(void) { return getenv("GAIN") ? 2 : 1; }\n'
    repo.write({".gitignore": "*.so\n", "gain.c": source}).run(
        "cc", "-shared", "-fPIC", "gain.c", "-o", "gain.so"
    )
    repo.fixture("c", "return ctypes.CDLL('./gain.so').gain()", imports="import ctypes")
    repo.git("add", "-A")
    repo.kit("record")
    assert repo.ran("check") == set()
    assert repo.verdicts("check", env={"GAIN": "2"}, code=1) == {C: "changed"}


def test_other_config_or_packages_are_another_environment(repo, tmp_path):
    touch(repo)
    packages = {"PYTHONPATH": str(tmp_path / "packages")}
    (tmp_path / "packages").mkdir()
    assert (repo.ran("check", env=packages), repo.ran("check", env=packages)) == ({A}, set())
    (tmp_path / "packages/thing-1.0.dist-info").mkdir()
    assert repo.ran("check", env=packages) == {A}
    repo.write({"baselinekit.toml": "threads = 2\n"}).git("add", "-A")
    assert repo.ran("check") == {A, B}


def test_variables_and_files_outside_the_repository_count_once_read(repo, tmp_path):
    (outside := tmp_path / "weights").write_text("1")
    repo.fixture("c", f"return float(os.environ.get('GAIN', 1)) * float(open({str(outside)!r}).read())")
    repo.kit("record")
    assert repo.ran("check") == set()
    assert repo.verdicts("check", env={"GAIN": "2"}, code=1) == {C: "changed"}
    outside.write_text("3")
    assert repo.verdicts("check", code=1) == {C: "changed"}
    assert str(tmp_path) not in b"".join(repo.store().values()).decode(errors="replace")


def test_an_ignored_file_counts_in_the_memo_and_not_in_the_footprint(repo):
    repo.write({".gitignore": "weights/\n", "weights/w": "1"}).fixture(
        "c", "return float(open('weights/w').read())"
    )
    repo.kit("record")
    assert "weights" not in repo.footprint("c")
    repo.write({"weights/w": "2"})
    assert repo.verdicts("check", code=1) == {C: "changed"}


def test_a_file_that_changes_during_the_run_is_not_remembered(repo):
    repo.write({"n": "1"}).fixture("c", "n = int(open('n').read())\nopen('n', 'w').write('2')\nreturn n")
    repo.git("add", "-A")
    repo.kit("check", code=1)
    repo.git("add", "-A")
    assert repo.ran("check", code=1) == {C}


def test_a_same_size_edit_with_the_same_time_never_runs_stale_bytecode(repo):
    repo.run("python", "-c", "import model_a")
    before = (repo.path / "model_a.py").stat()
    repo.scale("a", 3.0)
    os.utime(repo.path / "model_a.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert repo.verdicts("verify", code=1)[A] == "changed"


def test_a_damaged_memo_is_a_miss(repo):
    touch(repo)
    for at, path in enumerate(sorted((repo.path / ".git/baselinekit/memo").iterdir())):
        path.write_bytes([b"", b"[{}]", b"\xff"][at % 3])
    assert repo.ran("check") == {A}
    assert repo.ran("check") == set()


def test_the_memo_stays_under_its_size(repo):
    repo.write({"baselinekit.toml": "memo_mb = 0.1\n"})
    repo.fixture(
        "c", "return case.draw.normal(8000, seed=case.variant)", "variants=baselinekit.matrix(n=range(8))"
    )
    repo.kit("record")
    assert 0 < sum(path.stat().st_size for path in (repo.path / ".git/baselinekit/memo").iterdir()) <= 100_000


def test_commands_share_the_memo_without_a_lock(repo):
    repo.scale("a", 3)
    repo.git("add", "-A")
    for process in [repo.start("baselinekit", "check") for _ in range(4)]:
        assert "changed    cpu/a" in process.communicate()[0]
    assert repo.ran("check", code=1) == set()


def test_a_helper_that_torch_compile_inlines_is_not_missed(empty):
    empty.write(
        {"helper.py": "def inner(x):\n    return x * 2\n\n\ndef outer(x):\n    return inner(x) + 1\n"}
    )
    empty.fixture(
        "c",
        "return torch.compile(helper.outer, backend='eager')(torch.ones(2))",
        imports="import helper\nimport torch",
    )
    empty.kit("record")
    empty.replace("helper.py", "* 2", "* 3")
    empty.git("add", "-A")
    assert empty.verdicts("check", code=1) == {C: "changed"}


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [
        ("def f():\n  'a'\n  return 1", 'def f():\n  "a"\n  return (1)  # One.', []),
        ("def f():\n  'a'\n  return 1", "def f():\n  'b'\n  return 1", None),
        ("def f():\n  'a'\n  return 1", "def f():\n  'a'\n  return 2", ["f"]),
        (
            "class C:\n  def f(s):\n    def g(): return 1",
            "class C:\n  def f(s):\n    def g(): return 2",
            ["C.f"],
        ),
        ("def f(): return 1", "def f(): return 1.0", ["f"]),
        ("def f(): yield g()", "def f(): return g()", None),
        ("def f(): pass", "def f(): break", None),
        ("def f(x):\n  # type: (int) -> int\n  pass", "def f(x):\n  # type: (float) -> int\n  pass", None),
    ],
)
def test_which_functions_an_edit_is_confined_to(old, new, edited):
    found = edited_functions(old.encode(), new.encode())
    assert (found if found is None else [function.name for function in found]) == edited


def with_library(repo, tmp_path, source, body):
    """Records a key `c` that uses an installed module, and returns the variables under which it is installed."""
    packages = {
        "settings_library.py": source,
        "settings_library-1.dist-info/RECORD": "settings_library.py,,\n",
    }
    repo.write({f"../packages/{name}": text for name, text in packages.items()})
    repo.env["PYTHONPATH"] = str(tmp_path / "packages")
    repo.fixture("c", body, imports="import settings_library").kit("record")
    assert repo.ran("check") == set()


@pytest.mark.parametrize("name", ["TEMPERATURE", "PATH_LENGTH", "USERS", "LANGEVIN_STEP", "XDG_GAIN", "TMP"])
def test_a_variable_that_a_library_read_counts_whatever_its_name(repo, tmp_path, name):
    source = "import os\ndef get(name):\n    return os.environ.get(name, '1')\n"
    with_library(repo, tmp_path, source, f"return float(settings_library.get({name!r}))")
    assert repo.verdicts("check", env={name: "2"}, code=1) == {C: "changed"}


@pytest.mark.parametrize("copy", ["dict(os.environ)", "os.environ.copy()", "dict(os.environ.items())"])
def test_a_library_that_copies_the_variables_for_the_project_may_read_a_new_one(repo, tmp_path, copy):
    source = f"import os\ndef get(name):\n    return {copy}.get(name, '1')\n"
    with_library(repo, tmp_path, source, "return float(settings_library.get('GAIN'))")
    assert repo.verdicts("check", env={"GAIN": "2"}, code=1) == {C: "changed"}


def test_a_library_that_goes_through_the_variables_on_import_reads_only_its_own(repo, tmp_path):
    repo.env["WINDOW_ID"] = "1"
    source = "import os\nGAIN = dict(os.environ).get('SETTINGS_LIBRARY_GAIN', '1')\n"
    with_library(repo, tmp_path, source, "return float(settings_library.GAIN)")
    assert repo.ran("check", env={"WINDOW_ID": "2", "NEW": "1"}) == set()
    assert repo.verdicts("check", env={"SETTINGS_LIBRARY_GAIN": "2"}, code=1) == {C: "changed"}


def test_a_project_that_lists_the_variables_depends_on_their_names_alone(repo):
    repo.env["WINDOW_ID"] = "1"
    repo.fixture("c", "return sum(name.startswith('EXPERT_') for name in os.environ)").kit("record")
    assert repo.ran("check", env={"WINDOW_ID": "2"}) == set()
    assert repo.verdicts("check", env={"EXPERT_1": "on"}, code=1) == {C: "changed"}


@pytest.mark.parametrize("folder", ["/dev/shm", "/run", "/usr/local/share"])
@pytest.mark.parametrize("read", ["float(open({!r}).read())", "np.loadtxt({!r})"])
def test_a_file_counts_wherever_it_lies(repo, folder, read):
    if not os.access(folder, os.W_OK):
        pytest.skip(f"cannot write to {folder}")
    with tempfile.NamedTemporaryFile("w", dir=folder) as file:
        print("1", file=file, flush=True)
        repo.fixture("c", "return " + read.format(file.name)).kit("record")
        assert repo.ran("check") == set()
        Path(file.name).write_text("2")
        assert repo.verdicts("check", code=1) == {C: "changed"}
