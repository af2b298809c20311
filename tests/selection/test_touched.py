import re

import pytest

from tests.support import BIN, A, B

HEAVY = {
    "torch",
    "numpy",
    "click",
    "yaml",
    "safetensors",
    "git",
    "pre_commit",
    "msgspec",
    "filelock",
    "dataclasses",
}


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("README.md", "Two", "2"),
        ("model_a.py", "# Scale it.", "# Scale it up."),
        ("model_a.py", "np.tanh(x) * SCALE", "(\n        np.tanh(x)\n        * SCALE\n    )"),
        ("baselines/fixtures/a.py", "import os", "import os  # Unused."),
    ],
)
def test_an_edit_without_meaning_touches_nothing_and_imports_nothing_heavy(repo, path, old, new):
    repo.replace(path, old, new)
    repo.git("add", "-A")
    message = repo.path / ".git/COMMIT_EDITMSG"
    for words in (["check", path], ["prepare-commit-msg", message], ["commit-msg", message]):
        message.write_text(f"Tidy before {words[0]}\n")
        done = repo.run("sh", "baselines/hook.sh", *words, env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = set(re.findall(r"\|\s+(\S+)$", done.stderr, re.MULTILINE))
        assert "baselinekit.selection.touched" in imported
        assert not imported & {*HEAVY, "baselinekit.engine"}
    repo.commit("Tidy")
    assert repo.message() == "Tidy"


@pytest.mark.parametrize(
    ("files", "touched"),
    [
        ({"requirements.txt": "numpy\n"}, {A, B}),
        ({"uv.lock": ""}, {A, B}),
        ({"baselinekit.toml": "timeout = 100\n"}, {A, B}),
        ({"pyproject.toml": "[project]\ndependencies = ['numpy']\n"}, {A, B}),
        ({"pyproject.toml": "[tool.ruff]\nline-length = 80\n"}, set()),
        ({"other.py": "x = 1\n"}, set()),
    ],
)
def test_lock_files_and_config_touch_every_key(repo, files, touched):
    repo.write(files).git("add", "-A")
    assert set(repo.results("check")) == touched


def test_named_files_are_measured_although_nothing_is_staged(repo):
    repo.scale("a", 3)
    assert repo.verdicts("check") == {}
    assert repo.verdicts("check", "model_a.py", code=1) == {A: "changed"}
    assert "changed    cpu/a" in repo.run(BIN / "pre-commit", "run", "--all-files", code=1).text


def test_check_measures_the_index_and_not_the_working_tree(repo):
    repo.scale("a", 3)
    repo.git("add", "-A")
    repo.scale("a", 2.0)
    assert repo.verdicts("check", code=1) == {A: "changed"}


def test_keys_that_cannot_run_in_the_hook_are_unmeasured_without_an_import(repo):
    trap = "import model_a\nif os.environ.get('TRAP'): raise SystemExit"
    repo.fixture("heavy", "return model_a.SCALE", "hook=False", trap)
    repo.fixture("gpu", "return model_a.SCALE", "platforms=['cuda']", trap)
    repo.env["CUDA_VISIBLE_DEVICES"] = ""
    repo.kit("record")
    repo.commit("Add two")
    repo.replace("model_a.py", "SCALE = 2.0", "SCALE = 2.0 + 0")
    repo.commit("Add nothing", "-a", env={"TRAP": "1"})
    expected = {A: "unchanged", "cpu/heavy/default": "unmeasured", "cuda/gpu/default": "unmeasured"}
    assert {key: verdict for key, (verdict, _) in repo.block().items()} == expected


def test_depends_names_what_tracing_cannot_see(repo):
    repo.write({"csrc/deep/kernel.cu": "1"}).fixture("c", "return 1.0", "depends=['csrc/**/*.{cu,h}']")
    repo.adopt()
    repo.write({"csrc/notes.txt": ""}).git("add", "-A")
    assert repo.ran("check") == set()
    repo.write({"csrc/new.h": ""}).git("add", "-A")
    assert repo.ran("check") == {"cpu/c/default"}


def test_a_native_library_counts_with_its_sources(repo):
    repo.write({"csrc/k.c": "int k(void) { return 1; }", ".gitignore": "*.so\n"})
    repo.fixture("c", "return ctypes.CDLL('./k.so').k()", imports="import ctypes")
    repo.run("cc", "-shared", "-o", "k.so", "csrc/k.c")
    repo.adopt()
    repo.replace("csrc/k.c", "1", "2")
    repo.git("add", "-A")
    assert repo.ran("check") == {"cpu/c/default"}
    repo.run("cc", "-shared", "-o", "k.so", "csrc/k.c")
    assert repo.verdicts("check", code=1) == {"cpu/c/default": "changed"}


def test_a_new_read_must_join_the_footprint_and_needs_no_reason(repo):
    repo.write({"extra.txt": "0"})
    repo.replace("model_a.py", "* SCALE", "* SCALE + int(open('extra.txt').read())")
    repo.git("add", "-A")
    blocked = repo.commit("Read more", code=1)
    assert "the footprint of a lacks file extra.txt" in blocked.text
    assert "lacks file extra.txt" in repo.kit("verify", code=1).stderr
    assert repo.follow(blocked) == ["baselinekit record"]
    repo.commit("Read more")
    repo.assert_true()

    repo.replace("model_a.py", " + int(open('extra.txt').read())", "")
    repo.kit("record")
    assert "file extra.txt" in repo.footprint("a")
    repo.kit("record", "--prune")
    assert "extra.txt" not in repo.footprint("a")


def test_source_that_is_read_as_text_counts_unless_a_package_scans_itself_on_import(repo):
    scan = "len([open(f'many/{name}').read() for name in os.listdir('many') if name.endswith('.py')])"
    repo.write({f"many/m{number}.py": "" for number in range(60)})
    repo.write({"many/__init__.py": f"import os\nN = {scan}\n"})
    repo.fixture("c", "return len(open('model_b.py').read())").fixture("e", f"return {scan}")
    repo.fixture("d", "return many.N", imports="import many").kit("record")
    assert "file model_b.py" in repo.footprint("c")
    assert "many/m" not in repo.footprint("d")
    assert "file many/m59.py" in repo.footprint("e")


def test_known_native_readers_are_seen_without_watching_system_calls(empty):
    empty.write({"baselinekit.toml": "trace_native = false\n", "run.sh": "echo 1\n"})
    empty.run(
        "python", "-c", "import numpy, safetensors.numpy as s; s.save_file({'w': numpy.ones(2)}, 'w.st')"
    )
    empty.fixture("c", "return load_file('w.st')", imports="from safetensors.numpy import load_file")
    empty.fixture("d", "return int(subprocess.check_output(['sh', 'run.sh']))", imports="import subprocess")
    empty.kit("record")
    assert "file w.st" in empty.footprint("c")
    assert "file run.sh" in empty.footprint("d")
    empty.git("add", "-A")
    assert empty.ran("check") == {"cpu/d/default"}  # An unwatched subprocess is never served from the memo.


def test_status_names_the_file_and_function_that_touch_each_key(repo):
    repo.replace("model_a.py", "x + 1", "x + 2")
    repo.replace("model_b.py", "tanh", "sin")
    assert repo.json("status")["touched"] == [
        {"key": A, "touched_by": ["model_a.py (unused)"], "state": "in the memo"},
        {"key": B, "touched_by": ["model_b.py (forward)"], "state": "will run"},
    ]
    assert "2 of 2 keys touched" in repo.kit("status").stdout
