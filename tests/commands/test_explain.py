from tests.support import A, model_fixture

C = "cpu/c/default"


def test_code_is_blamed_without_touching_the_working_tree(repo):
    assert repo.json("explain", A)["cause"] is None
    repo.scale("a", 3)
    repo.commit_unhooked("Sneak")
    repo.write({"README.md": "Unstaged.\n"})
    found = repo.json("explain", A)
    assert (found["cause"], found["files"], found["subject"]) == ("code", ["model_a.py"], "Add baselines")
    assert repo.git("status", "--porcelain") == "M README.md"


def test_the_environment_is_blamed_with_what_differs(repo):
    repo.fixture(
        "c", "return model_a.SCALE + len(os.environ.get('MKL_CBWR', ''))", imports="import model_a"
    ).adopt()
    other = {"MKL_CBWR": "AUTO"}
    said = repo.kit("explain", C, env=other).stdout
    assert "The environment moved it" in said
    assert "MKL_CBWR unset -> AUTO" in said
    repo.scale("a", 3)
    assert repo.json("explain", C, env=other)["cause"] == "code and environment"


def test_nondeterminism_is_blamed(repo):
    repo.replace("model_a.py", "* SCALE", "* np.float32(np.random.default_rng().random())")
    assert repo.json("explain", A)["cause"] == "nondeterminism"


def test_the_old_code_runs_under_an_editable_install(empty, tmp_path):
    finder = f"""
import importlib.util, sys

class Finder:
    def find_spec(name, path=None, target=None):
        if name == "model_b":
            return importlib.util.spec_from_file_location(name, {str(empty.path / "elsewhere/model_b.py")!r})

sys.meta_path.insert(0, Finder)
sys.path.append({str(empty.path / "lib")!r})
"""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(finder)
    empty.env["PYTHONPATH"] = str(tmp_path / "site")
    files = {"a": "lib/model_a.py", "b": "elsewhere/model_b.py"}
    for name, path in files.items():
        empty.write(
            {
                path: "def forward(x):\n    return x * 2\n",
                f"baselines/fixtures/{name}.py": model_fixture(name),
            }
        )
    empty.adopt()
    for name, path in files.items():
        empty.replace(path, "2", "3")
        assert empty.json("explain", f"cpu/{name}/default")["cause"] == "code"


def test_old_code_that_reads_todays_file_is_not_trusted(repo):
    repo.write({"gain": "1"}).fixture("c", f"return float(open({str(repo.path / 'gain')!r}).read())").adopt()
    repo.write({"gain": "2"})
    assert "reads gain from the working tree" in repo.kit("explain", C, code=2).stderr
