"""Footprints that state each fact once, and that merge without a driver."""

import pytest

from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.project import Project
from baselinekit.selection.touched import touched_between
from baselinekit.store import footprints, writing
from baselinekit.store.imports import ImportGraph, imports_in
from baselinekit.store.view import Store
from tests.engine.values import declaration, dependencies
from tests.support import Repo

PACKAGE = {
    "baselinekit.toml": "",
    "pkg/__init__.py": "from . import one\nfrom .sub.two import X\n",
    "pkg/one.py": "import os\n\n\ndef f():\n    from pkg import lazy\n",
    "pkg/lazy.py": "",
    "pkg/sub/__init__.py": "",
    "pkg/sub/two.py": "from ..one import f\n",
    **{f"{name}.py": "import pkg\n" for name in "abc"},
}
IMPORTED = ["file pkg/__init__.py", "file pkg/one.py", "file pkg/sub/__init__.py", "file pkg/sub/two.py"]


def footprint(name, *more, variants=("default",), slow=()):
    keys = tuple(Key.of("cpu", name, variant) for variant in variants)
    return Footprint(
        declaration(name, keys=keys)._replace(files=(f"{name}.py",)),
        dependencies(f"file {name}.py", *IMPORTED, *more),
        slow=frozenset(Key.of("cpu", name, variant) for variant in slow),
    )


class Stored(Repo):
    """Footprints are given to it, so no key runs."""

    def project(self):
        return Project.find(self.path)

    def record(self, *given, **options):
        """Commits them. Returns the files of the store that this changes."""
        self.git("add", "-A")
        by_name = {each.declaration.fixture: each for each in given}
        writing.write_and_stage(self.project(), footprints=by_name, refs={}, **options)
        changed = self.git("diff", "--cached", "--name-only", "baselines/footprints").split()
        self.commit_unhooked("Record", "--allow-empty")
        return changed

    def footprints(self):
        project = self.project()
        on_disk, committed = (Store(project, tree).footprints for tree in (WORKTREE, project.git.head))
        assert on_disk == committed
        return list(on_disk.or_refuse().values())

    def touched(self, files):
        self.write(files).git("add", "-A")
        project = self.project()
        head = project.git.head
        touched = touched_between(project, head, INDEX, project.git.changes(head, INDEX))
        self.git("reset", "-q", "--hard")
        return sorted(touched.fixtures)


@pytest.fixture
def stored(tmp_path):
    return Stored.new(tmp_path / "repo", PACKAGE)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("import a.b as c, d  # import e\nimport f, \\\n  g", {"a.b", "d", "f", "g"}),
        ("\ufefffrom a import (\r\n  b,  # (c)\r\n  d as e,\r\n)\r\n", {"a.b", "a.d"}),
        ('"""\nimport a\n"""\nX = "\'\'\'"\n# """\nimport b\nY = \'\'\'\nimport c\'\'\'', {"b"}),
        ("try:\n    import a\nexcept ImportError:\n    pass\nif X:\n\timport b\nimported = 1", set()),
        ("from a import (\n" + "# b\n#" * 5000, set()),
    ],
    ids=["plain", "as saved on Windows", "in strings", "conditional", "unclosed"],
)
def test_only_imports_that_are_certain_to_run_are_followed(source, names):
    assert {each.name for each in imports_in(source.encode())} == names


def test_imports_lead_to_the_same_files_on_disk_and_in_git(stored):
    stored.write(
        {
            "src/lib/__init__.py": "import lib.os\n",
            "src/lib/os.py": "import json\nfrom .... import far\n",
            "src/lib/json.py": "",
            "tests/helper.py": "import lib\n",
            "tests/unit/test_it.py": "import helper, linked\n",
        }
    )
    (stored.path / "linked.py").symlink_to("a.py")
    stored.git("add", "-A")
    expected = {
        "tests/unit/test_it.py",
        "tests/helper.py",
        "linked.py",
        "src/lib/__init__.py",
        "src/lib/os.py",
    }
    for tree in (WORKTREE, INDEX):
        assert ImportGraph(stored.project(), tree).reached_from(["tests/unit/test_it.py"]) == expected


def test_a_new_module_changes_no_footprint_and_is_guarded(stored):
    stored.record(footprint("a"), footprint("b"))
    assert (
        stored.read("baselines/footprints/a.txt")
        == "defined a.py\nformat 3\nimport a.py\nkey cpu/a/default\n"
    )
    stored.write({"pkg/new.py": ""}).commit_unhooked("Not imported")
    assert stored.touched({"pkg/new.py": "X = 1"}) == stored.touched({"pkg/lazy.py": "X = 1"}) == []

    stored.write({"pkg/sub/__init__.py": "import os\nimport pkg.new\n"})
    assert stored.record(footprint("a", "file pkg/new.py")) == []
    assert stored.touched({"README.md": ""}) == []
    assert stored.touched({"pkg/new.py": "X = 1"}) == ["a", "b"]
    assert stored.touched({"pkg/sub/__init__.py": "import os; import pkg.new\n"}) == ["a", "b"]


def test_a_fixture_whose_file_was_moved_keeps_its_imports(stored):
    stored.record(footprint("a"))
    stored.git("mv", "a.py", "d.py")
    assert Store(stored.project(), WORKTREE).footprints == {"a": footprint("a")}


def test_a_module_whose_import_stopped_halfway_is_not_followed(stored):
    stored.write({"pkg/gpu.py": "import triton\nfrom . import lazy\n"})
    stored.record(footprint("a", "file pkg/gpu.py"))
    assert stored.footprints() == [footprint("a", "file pkg/gpu.py")]


def test_what_many_fixtures_read_is_stored_once(stored):
    data = [f"probe data/{number}" for number in range(6)]
    given = [footprint("a", *data), footprint("b", *data, "folder pkg"), footprint("c", *data, "glob *.cu")]
    stored.record(*given[:2])
    assert stored.record(given[2]) == ["baselines/footprints/c.txt"]
    assert b"".join(stored.store().values()).count(b"probe data/3") == 1
    assert stored.footprints() == given
    assert stored.record(*given) == []

    [shared] = (stored.path / "baselines/footprints/+shared").iterdir()
    assert stored.touched({shared: "format 3\n"}) == ["a", "b", "c"]
    shared.unlink()
    assert len(Store(stored.project(), WORKTREE).footprints.damaged) == 3
    stored.record(*given)
    assert stored.footprints() == given


def test_a_new_read_is_one_file_that_also_covers_the_fixtures_of_another_branch(stored):
    stored.record(footprint("a"), footprint("b"))
    stored.git("checkout", "-qb", "lazy")
    stored.write({"pkg/one.py": "def g():\n    from pkg import lazy\n"})
    assert len(stored.record(footprint("a", "file pkg/lazy.py"), footprint("b"))) == 1
    stored.git("checkout", "-q", "main")
    stored.record(footprint("c"))
    stored.git("merge", "-q", "lazy")
    assert stored.touched({"pkg/lazy.py": "X = 1"}) == ["a", "c"]

    stored.write({"d.py": "import pkg\n"}).record(footprint("d"))
    assert stored.touched({"pkg/lazy.py": "X = 1"}) == ["a", "c"]
    stored.record(*map(footprint, "abcd"), afresh=True)
    assert stored.footprints() == list(map(footprint, "abcd"))
    assert not (stored.path / "baselines/footprints/+shared").exists()


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_module_that_is_found_by_listing_covers_another_branch_too(stored, is_committed):
    stored.record(footprint("a", "folder plugins"))
    stored.git("checkout", "-qb", "plugin")
    stored.write({"plugins/new.py": "", "a.py": "import pkg\nX = 1\n"})
    if is_committed:
        stored.commit_unhooked("Without the hook")
    stored.record(footprint("a", "folder plugins", "file plugins/new.py"))
    stored.git("checkout", "-q", "main")
    stored.record(footprint("b", "folder plugins"))
    stored.git("merge", "-q", "plugin")
    assert stored.footprints() == [footprint(name, "folder plugins", "file plugins/new.py") for name in "ab"]


def test_branches_that_change_different_keys_of_one_fixture_merge_as_plain_text(stored):
    stored.record(footprint("a", variants=["1", "2"]))
    stored.git("checkout", "-qb", "other")
    stored.record(footprint("a", "probe x", variants=["1", "3"], slow=["3"]))
    stored.git("checkout", "-q", "main")
    stored.record(footprint("a", "probe y", variants=["2", "4"]))
    stored.git("merge", "-q", "other")
    assert stored.footprints() == [footprint("a", "probe x", "probe y", variants=["3", "4"], slow=["3"])]

    again = footprint("a", "probe x", "probe y", variants=["1"])
    stored.record(again)
    assert stored.footprints() == [again]


def test_older_footprints_open_as_they_are_and_migrate_in_one_step(stored):
    old = [footprint("a", "probe x"), footprint("b", slow=["default"])]
    for each in old:
        stored.write(
            {
                f"baselines/footprints/{each.declaration.fixture}.txt": footprints.encode(each).replace(
                    b"format 3", b"format 2"
                )
            }
        )
    assert len(stored.record(*old)) == 2
    assert "format 2\n" in stored.read("baselines/footprints/b.txt")
    assert stored.footprints() == old

    assert "2 footprints migrated" in stored.kit("record", "--migrate").stdout
    stored.commit("Migrate")
    assert "format 3\nimport b.py\n" in stored.read("baselines/footprints/b.txt")
    assert stored.footprints() == old
    assert "Every footprint is in the current format" in stored.kit("record", "--migrate").stdout


NET = "import numpy as np\n\n\ndef net():\n    return np.ones(2)\n"
TEST = "import pkg\n\n\ndef test_it(baseline):\n    baseline(pkg.net())\n"
SETTINGS = {
    "pyproject.toml": "[project]\nversion = '1.0'\n[tool.baselinekit]\ntests = ['tests']\n"
    "[tool.pytest.ini_options]\naddopts = '-q'\n",
    "setup.cfg": "[metadata]\nversion = 1.0\n",
    "uv.lock": '[[package]]\nname = "pkg"\nversion = "1.0"\nsource = { editable = "." }\n\n'
    '[[package]]\nname = "numpy"\nversion = "2.0"\nsource = { registry = "x" }\n',
}


def test_two_green_branches_and_a_version_bump(tmp_path):
    package = {"pkg/__init__.py": "from .net import net\n", "pkg/net.py": NET}
    reader = TEST.replace("pkg.net()", "len(open('setup.cfg').read())")
    tests = {"tests/test_net.py": TEST, "tests/test_reader.py": reader}
    repo = Stored.new(
        tmp_path / "repo", SETTINGS | package | tests | {".gitignore": "__pycache__/\n"}
    ).adopt()
    every_test = ["tests/test_net/test_it", "tests/test_reader/test_it"]
    bumped = {name: text.replace("1.0", "1.1") for name, text in SETTINGS.items()}
    assert repo.touched(bumped) == ["tests/test_reader/test_it"]
    for name, old, new in [
        ("pyproject.toml", "-q", "-v"),
        ("setup.cfg", "metadata", "tool:pytest"),
        ("uv.lock", "2.0", "2.1"),
    ]:
        assert repo.touched({name: SETTINGS[name].replace(old, new)}) == every_test

    repo.git("checkout", "-qb", "module")
    repo.write({"pkg/extra.py": "", "tests/conftest.py": "", "pkg/net.py": "from . import extra\n" + NET})
    repo.git("add", "-A")
    repo.commit("Add a module")
    repo.git("checkout", "-q", "main")
    repo.write({"tests/test_more.py": TEST}).git("add", "-A")
    repo.kit("record")
    repo.commit("Add a test")
    repo.git("merge", "-q", "--no-verify", "module")
    repo.kit("verify")
    for name in ("pkg/extra.py", "tests/conftest.py"):
        assert repo.touched({name: "X = 1\n"}) == ["tests/test_more/test_it", *every_test]
