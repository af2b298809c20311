"""`coverage --mutate`."""

import os
import signal

import pytest

from baselinekit.commands.mutate import LinesRun, _in_seeded_order
from tests.support import Repo, fixture_file, is_running, wait_until

pytestmark = pytest.mark.slow

LIBRARY = """\
import os
import time

from untracked.scales import SCALE

FIRST = [SCALE][0]


def forward(x):
    unused = x - x
    while False:
        time.sleep(SCALE)
    if x is None:
        os.abort()
    return x * SCALE


def stale(x):
    return x + x


def never_called(x):
    return x / x
"""
NOTE = "open(os.environ['LOG'], 'a').write(f'{case.key} {os.getpid()}\\n')\n"
CACHE = "if library.SCALE != 2: open('cache/last', 'w').close()\n"
IMPORT = "import library"
FILES = {
    ".gitignore": "__pycache__\ncache\n",
    "cache/last": "",
    "baselinekit.toml": "timeout = 3\njobs = 1\n",
    "library.py": LIBRARY,
    "baselines/fixtures/a.py": fixture_file(
        "a", NOTE + CACHE + "return library.forward(np.arange(3.0))", "", IMPORT
    ),
    "baselines/fixtures/b.py": fixture_file("b", NOTE + "return library.forward(np.ones(2))", "", IMPORT),
    "baselines/fixtures/c.py": fixture_file("c", "return library.stale(np.ones(2))", "", IMPORT),
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    repo = Repo.new(tmp_path_factory.mktemp("mutate") / "repo", FILES).write(
        {"untracked/scales.py": "SCALE = 2.0\n"}
    )
    repo.env["LOG"] = os.devnull
    repo.kit("record")
    repo.commit_unhooked("Baselines")
    repo.git("rm", "-qr", "--cached", "untracked")
    return repo


@pytest.fixture
def library(recorded, tmp_path):
    repo = recorded.copy(tmp_path / "repo")
    (tmp_path / "tmp").mkdir()
    repo.env |= {"LOG": str(tmp_path / "log"), "TMPDIR": str(tmp_path / "tmp")}
    return repo


def everything(repo):
    """Each file with the time of its last write, but for the caches of bytecode and of watched imports."""
    paths = (path for folder in (repo.path, repo.path / "../tmp") for path in folder.rglob("*"))
    return {
        path: path.stat().st_mtime_ns
        for path in paths
        if path.is_file()
        and not {"bytecode", "watched"} & {*path.parts}
        and not path.match("baselinekit/memo/*.pyc")
    }


def test_each_edit_is_caught_or_shown_and_nothing_is_left_behind(library):
    library.replace("baselines/fixtures/c.py", "ones", "zeros")
    library.git("status")
    before = everything(library)
    found = library.json("coverage", "--mutate", 99)
    assert everything(library) == before
    fields = ("file", "line", "before", "after", "caught", "verdict")
    assert [tuple(each[field] for field in fields) for each in found["mutants"]] == [
        ("library.py", 6, "FIRST = [SCALE][0]", "FIRST = [SCALE][1]", True, "error"),
        ("library.py", 10, "unused = x - x", "unused = x + x", False, None),
        ("library.py", 11, "while False:", "while True:", True, "error"),
        ("library.py", 13, "if x is None:", "if x is not None:", True, "error"),
        ("library.py", 15, "return x * SCALE", "return x / SCALE", True, "changed"),
        ("untracked/scales.py", 1, "SCALE = 2.0", "SCALE = 4.0", True, "changed"),
    ]
    assert found["not_passing"] == {"cpu/c/default": "changed"}
    # Both run for their lines and without an edit. Then only the edit that `a` misses gets as far as `b`.
    ran = library.read("../log").split()
    assert (ran.count("cpu/a/default"), ran.count("cpu/b/default")) == (2 + 5, 2 + 1)


def test_since_edits_only_the_changed_lines_and_plain_coverage_points_to_it(library):
    library.git("add", "untracked")
    library.replace("library.py", "x - x", "x * x")
    assert library.kit("coverage", "--mutate", 5, "--since", "HEAD").stdout.splitlines()[1:] == [
        "survived   library.py:10  run by 2 keys",
        "    - unused = x * x",
        "    + unused = x / x",
        "The baselines caught 0 of 1 edit. These lines offer no more.",
    ]
    plain = library.write({"baselines/refs/cpu/c/default.json": "{"}).kit("coverage").stdout
    assert "lines run, not lines guarded. `baselinekit coverage --mutate" in plain
    assert "unmeasured cpu/c/default  its ref is damaged" in plain


def test_coverage_sees_the_lines_that_follow_a_late_import(empty):
    empty.write({"late.py": "def one():\n    import colorsys\n    return colorsys.ONE_THIRD * 3\n"})
    empty.write({"caller.py": "import late\n\n\ndef two():\n    one = late.one()\n    return one * 2\n"})
    empty.fixture("a", "gain = 1\nreturn caller.two() * gain", imports="import caller").adopt()
    assert empty.json("coverage")["unguarded"] == []


def test_the_seed_chooses_the_edits(library):
    library.replace("library.py", "while False:", "while False:  # pragma: no mutate")

    def edits(*words):
        return {each["after"] for each in library.json("coverage", "--mutate", *words)["mutants"]}

    two = edits(2)
    assert edits(1) < two != edits(2, "--seed", 1)


def test_a_table_and_a_file_that_is_only_imported_do_not_crowd_the_rest_out(tmp_path):
    (tmp_path / "called.py").write_text(f"TABLE = {list(range(50))}\ndef f(x):\n    return -x\n")
    (tmp_path / "imported.py").write_text("A = 1\nB = 2\ndef g(x):\n    return -x\n")
    ran = {"called.py": [1, 2, 3], "imported.py": [1, 2, 3]}
    lines = LinesRun(by_key={"cpu/a/default": ran}, to_edit=dict.fromkeys(ran))
    places = [(each.file, each.edit.line) for each in _in_seeded_order(tmp_path, lines, seed=0)]
    assert sorted(places[:2]) == [("called.py", 1), ("called.py", 3)]
    assert sorted(places[51:]) == [("imported.py", 1), ("imported.py", 2)]


def test_an_interrupt_during_a_hang_leaves_nothing(library):
    library.git("add", "untracked")
    library.replace("library.py", "while False:", "while (False):")
    library.replace("baselinekit.toml", "timeout = 3", "timeout = 300")
    library.write({"../log": ""}).git("status")
    before = everything(library)
    command = library.start("baselinekit", "coverage", "--mutate", "1", "--since", "HEAD")
    wait_until(lambda: len(library.read("../log").splitlines()) == 5, 120)
    command.send_signal(signal.SIGINT)
    assert (command.communicate()[1].strip(), command.returncode) == ("Interrupted.", 130)
    wait_until(lambda: not is_running(library.read("../log").split()[-1]))
    assert everything(library) == before
