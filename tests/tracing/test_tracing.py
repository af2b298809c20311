"""Roundabout ways to depend on a file. All are recorded in one repository, and then all are edited."""

import pytest

from tests.support import Repo

pytestmark = pytest.mark.slow
ONE, TWO = "def value():\n    return 1\n", "def value():\n    return 2\n"
IMPORTS = "import ast, ctypes, glob, importlib, runpy, shutil, sys, tempfile"
NATIVE_THREAD = """
    import native
    found, thread, libc = [], ctypes.c_ulong(), ctypes.CDLL(None)
    work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: found.append(native.value()))
    libc.pthread_create(ctypes.byref(thread), None, work, None)
    libc.pthread_join(thread, None)
    return found
"""


def executes(name, call):
    return (
        f"text, scope = open('{name}.py').read(), {{}}\n{call}\nreturn scope['value']()",
        {f"{name}.py": ONE},
        {f"{name}.py": TWO},
    )


# The fixture's body, the files before, and the files after.
WAYS = {
    "native_thread": (NATIVE_THREAD, {"native.py": ONE}, {"native.py": TWO}),
    "compiled": executes("e1", "exec(compile(text, '<config>', 'exec'), scope)"),
    "prefixed": executes("e2", "exec('import math\\n' + text, scope)"),
    "parsed": executes("e3", "import e3\nexec(compile(ast.parse(text), 'tree', 'exec'), scope)"),
    "run_path": executes("e4", "scope = runpy.run_path('e4.py')"),
    "copied": executes(
        "e5",
        "with tempfile.TemporaryDirectory() as folder:\n    shutil.copy('e5.py', folder + '/twin.py')\n"
        "    sys.path.insert(0, folder)\n    scope = vars(importlib.import_module('twin'))",
    ),
    "globbed": ("return len(glob.glob('d/*/override.json'))", {"d/x/other": ""}, {"d/x/override.json": ""}),
    "lexists": ("return os.path.lexists('flag')", {}, {"flag": ""}),
    "optional": (
        "sys.path.insert(0, 'plug')\nreturn importlib.util.find_spec('fast') is None",
        {"plug/x": ""},
        {"plug/fast.py": ""},
    ),
    "vendored": (
        "sys.path[:0] = ['v1', 'v2']\nimport vv\nreturn vv.value()",
        {"v1/x": "", "v2/vv.py": ONE},
        {"v1/vv.py": TWO},
    ),
    "appended": ("open('log', 'a').close()\nreturn open('log').read()", {"log": "1"}, {"log": "2"}),
    "linked": (
        "with tempfile.TemporaryDirectory() as folder:\n    os.symlink(os.path.abspath('t'), folder + '/l')\n    return open(folder + '/l').read()",
        {"t": "1"},
        {"t": "2"},
    ),
}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    repo = Repo.new(tmp_path_factory.mktemp("tracing") / "repo")
    for name, (body, before, _) in WAYS.items():
        repo.write(before).fixture(name, body, imports=IMPORTS)
    repo.adopt()
    for *_, after in WAYS.values():
        repo.write(after)
    repo.git("add", "-A")
    return repo.verdicts("check", code=1)


@pytest.mark.xdist_group("tracing")
@pytest.mark.parametrize("way", WAYS)
def test_the_edit_is_not_missed(verdicts, way):
    assert verdicts.get(f"cpu/{way}/default") == "changed"


def test_an_import_hook_that_rewrites_source_still_does(empty):
    body = """
        class Loader(importlib.machinery.SourceFileLoader):
            def source_to_code(self, data, path):
                return super().source_to_code(data.replace(b"1", b"10"), path)

        assert Loader("m", "m.py").load_module().value() == 10
        return 1
    """
    empty.write({"m.py": ONE}).fixture("c", body, imports=IMPORTS).kit("record")
    assert "file m.py" in empty.read("baselines/footprints/c.txt")


def test_an_untracked_file_stops_the_commit_if_found_and_warns_if_listed(repo):
    repo.write({"local.flag": "", "d/stray": ""}).fixture(
        "c", "return [os.path.exists('local.flag'), len(os.listdir('d'))]"
    ).kit("record")
    said = repo.commit("Add c", code=1).text
    assert "error: c reads local.flag" in said
    assert "warning: c lists a folder that holds d/stray" in said
