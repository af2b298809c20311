import pytest

from tests.support import A, B

OTHER_TEST = {"test_other.py": "def test_other():\n    assert True\n"}


def test_pytest_runs_each_key_as_an_item(repo):
    repo.write(OTHER_TEST).fixture("g", "return 1", "platforms=['mps'], image='none'").kit("record")
    repo.scale("a", 3)
    for words in ([], ["-n", "2"]):
        said = repo.run("pytest", "--baselines", *words, code=1).stdout
        assert "1 failed, 2 passed, 1 skipped" in said
        assert f"changed    {A}  loss" in said
        assert "baselinekit record a --reason" in said
    assert "1 passed, 3 deselected" in repo.run("pytest", "--baselines", "-k", B).stdout


def test_the_selected_keys_of_a_file_are_measured_together_and_reported_apart(repo, tmp_path):
    body = f"print(os.getpid(), file=open({str(tmp_path / 'runs')!r}, 'a'))\nreturn [1, 2, 3, 4][case.params['n']]"
    repo.write({"baselinekit.toml": "jobs = 1\n"})  # A second core would take the second key.
    repo.fixture("c", body, "variants=baselinekit.matrix(n=range(4))").kit("record")
    repo.replace("baselines/fixtures/c.py", "[1, 2, 3, 4]", "[1, 2, 30, 40]")
    repo.write({"../runs": ""})
    said = repo.run("pytest", "--baselines", "-k", "cpu/c and not 3", code=1).stdout
    assert "1 failed, 2 passed" in said
    assert "changed    cpu/c/n=2" in said and "cpu/c/n=1" not in said and "cpu/c/n=3" not in said
    first, second = repo.read("../runs").split()[:2]
    assert first == second


@pytest.mark.parametrize("words", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_it_fails_when_no_key_could_be_measured(empty, words):
    empty.write(OTHER_TEST | {"baselinekit.toml": "[platforms.ipu]\navailable = 'builtins:bool'\n"})
    assert "no key was measured: there are none" in empty.run("pytest", "--baselines", *words, code=1).stdout
    empty.fixture("c", "return 1", "platforms=['ipu']").kit("record")
    assert (
        "no key was measured: builtins:bool says" in empty.run("pytest", "--baselines", *words, code=1).stdout
    )
    empty.run("pytest", "--baselines", "-k", "test_other", *words)


def test_it_fails_on_damage_that_no_key_shows_and_still_runs_the_rest(repo):
    repo.write({"baselines/refs/cuda/a/default.json": "{", "baselines/fixtures/new.py": "import absent\n"})
    said = repo.run("pytest", "--baselines", code=1).stdout
    assert "cuda/a/default.json is not a valid ref" in said
    assert "new.py cannot be imported" in said
    assert "1 failed, 2 passed" in said


def test_the_plugin_costs_nothing_when_not_asked_for(repo):
    check = "import sys\n\ndef test_modules():\n    print([name for name in sys.modules if name.startswith('baselinekit')])\n"
    said = repo.write({"test_other.py": check}).run("pytest", "-s").stdout
    assert "['baselinekit', 'baselinekit.pytest_plugin']" in said
