"""Edits that change no statement, and reads that Python raises no event for.

As in test_tracing.py, all are recorded in one repository, and then all are edited.
"""

import importlib._bootstrap_external
import sys

import pytest

from tests.support import A, Repo

IMPORTS = "import ctypes, inspect, subprocess, sys, helper\nlibc = ctypes.CDLL(None)"
HELPER = """
import inspect
def length(path):
    return len(open(path).read())
def first_line(thing):
    return thing.__doc__
def described(thing):
    return len(inspect.getdoc(thing))
"""
INSTALLED = {"helper.py": HELPER, "plugged.py": "import host\nN = host.hook()\n", "space/part.py": "N = 1\n"}
DOCUMENTED = '''"""1"""\nimport sys\ndef f():\n    """2"""\n    return sys._getframe().f_lineno  # 3\n'''
NATIVE_LISTING = """
    libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
    folder = ctypes.c_void_p(libc.opendir(b"listed"))
    return len(list(iter(lambda: libc.readdir(folder), None)))
"""


def documented(name, body, old, new):
    return f"import {name}\n{body}", {f"{name}.py": DOCUMENTED}, {f"{name}.py": DOCUMENTED.replace(old, new)}


# The fixture's body, the files before, and the files after.
CHANGING = {
    "docstring": documented("d1", "return int(d1.f.__doc__)", "2", "4"),
    "docstring_by_library_directly": documented("d9", "return helper.first_line(d9.f)", "2", "4"),
    "docstring_by_library": documented("d2", "return helper.described(d2.f)", "2", "22"),
    "line_number": documented("d3", "return d3.f()", "import sys", "\nimport sys"),
    "comment": documented("d4", "return inspect.getsource(d4.f).count('3')", "3", "4"),
    "text_by_library": documented("d5", "return helper.length('d5.py')", "3", "33"),
    "text_by_subprocess": documented(
        "d6", "return len(subprocess.check_output(['cat', 'd6.py']))", "3", "33"
    ),
    "size": ("return os.path.getsize('rows')", {"rows": "a"}, {"rows": "ab"}),
    "size_of_source": documented("d7", "return os.stat('d7.py').st_size", "3", "33"),
    "size_in_listing": ("return [e.stat().st_size for e in os.scandir('s')]", {"s/1": "a"}, {"s/1": "ab"}),
    "mode": ("return os.access('tool', os.X_OK) + len(open('tool').read())", {"tool": ""}, {}),
    "probed_natively": ("return libc.access(b'flag1', 0)", {}, {"flag1": ""}),
    "probed_by_subprocess": ("return subprocess.call(['test', '-e', 'flag2'])", {}, {"flag2": ""}),
    "listed_natively": (NATIVE_LISTING, {"listed/1": ""}, {"listed/2": ""}),
    "called_by_an_import": (
        "import host, plugged\nreturn plugged.N",
        {"host.py": "def hook():\n    return 1\n"},
        {"host.py": "def hook():\n    return 2\n"},
    ),
}
HARMLESS = {
    "unread_comment": documented("h1", "return 1", "3", "4"),
    "comment_beside_a_read_docstring": documented("h2", "return int(h2.f.__doc__)", "3", "4"),
    "only_existence": ("return os.path.isfile('there')", {"there": "a"}, {"there": "ab"}),
    "same_size": ("return os.path.getsize('same')", {"same": "a"}, {"same": "b"}),
    "imported_by_subprocess": (
        "return subprocess.call([sys.executable, '-Sc', 'import h3'], cwd='sub')",
        {"sub/h3.py": "N = 1\n"},
        {"sub/h3.py": "N = 1  # One.\n"},
    ),
}


def with_installed_modules(repo):
    folder = repo.path.with_name("installed")
    record = "".join(f"{name},,\n" for name in INSTALLED)
    repo.write({folder / name: text for name, text in {**INSTALLED, "x-1.dist-info/RECORD": record}.items()})
    repo.env["PYTHONPATH"] = str(folder)
    return repo


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    repo = Repo.new(tmp_path_factory.mktemp("subtle") / "repo", {".gitignore": "__pycache__\n"})
    ways = CHANGING | HARMLESS
    for name, (body, before, _) in ways.items():
        repo.write(before).fixture(name, body, imports=IMPORTS)
    with_installed_modules(repo).adopt()
    for *_, after in ways.values():
        repo.write(after)
    (repo.path / "tool").chmod(0o755)
    repo.git("add", "-A")
    return repo.results("check", code=1)


@pytest.mark.slow
@pytest.mark.xdist_group("subtle")
@pytest.mark.parametrize("way", CHANGING)
def test_the_edit_is_not_missed(results, way):
    assert results.get(f"cpu/{way}/default", {}).get("verdict") == "changed"


@pytest.mark.slow
@pytest.mark.xdist_group("subtle")
@pytest.mark.parametrize("way", HARMLESS)
def test_what_nothing_reads_runs_no_key(results, way):
    assert not results.get(f"cpu/{way}/default", {}).get("measured")


@pytest.mark.parametrize(
    ("module", "file"),
    [
        ("helper", "helper.py"),
        ("colorsys", "src/colorsys/__init__.py"),
        ("space.part", "space/part.py"),
        ("helper", "vendor/helper.py"),
    ],
)
def test_a_new_module_that_hides_an_installed_one_is_not_missed(empty, module, file):
    imports = f"import sys\nsys.path.insert(0, 'vendor')\nimport {module} as module"
    with_installed_modules(empty).fixture("a", "return getattr(module, 'N', 1)", imports=imports)
    empty.kit("record")
    empty.commit_unhooked("Record")
    empty.write({file: "N = 2\n"}).git("add", "-A")
    assert empty.verdicts("check", code=1) == {A: "changed"}


def test_the_daemons_templates_do_not_outlive_such_edits(empty):
    slow = "import os, time, colorsys\ntime.sleep(0.5)\nN = os.path.getsize('rows') * getattr(colorsys, 'N', 1)\n"
    empty.write({"slow.py": slow, "rows": "a"}).fixture("a", "return slow.N", imports="import slow").adopt()
    del empty.env["BASELINEKIT_DAEMON"]
    empty.kit("daemon", "start")
    try:
        for number, edit in enumerate([{"rows": "ab"}, {"colorsys.py": "N = 2\n"}]):
            empty.replace("baselines/fixtures/a.py", "slow.N", f"slow.N + 0 * {number}")
            empty.git("add", "-A")
            assert empty.ran("check") == {A}
            empty.write(edit).git("add", "-A")
            assert empty.verdicts("check", code=1) == {A: "changed"}
            empty.git("reset", "-q", "--hard")
    finally:
        empty.kit("daemon", "stop")


def test_imports_still_look_at_files_through_the_private_function_that_we_replace(monkeypatch, tmp_path):
    asked, original = [], importlib._bootstrap_external._path_stat
    monkeypatch.setattr(importlib._bootstrap_external, "_path_stat", lambda p: asked.append(p) or original(p))
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert importlib.util.find_spec("absent_module") is None
    assert str(tmp_path) in asked
