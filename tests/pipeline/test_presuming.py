import pytest

from tests.support import A, B, model_fixture

FILE = "baselines/fixtures/a.py"
SECOND = "\n\n@baselinekit.fixture\ndef c():\n    return 1\n"
EDITS = {
    "a new variant": {FILE: model_fixture("a", options="variants={'default': {}, 'more': {}}")},
    "a renamed variant": {FILE: model_fixture("a", options="variants={'other': {}}")},
    "a renamed fixture": {FILE: model_fixture("c", "a")},
    "a second fixture": {FILE: model_fixture("a") + SECOND},
    "no fixture": {FILE: ""},
    "a new tag": {FILE: model_fixture("a", options="tags=['smoke']")},
    "a new glob": {FILE: model_fixture("a", options="depends=['*.md']")},
    "a pinned image": {FILE: model_fixture("a", options="image='other'")},
    "an unknown platform": {FILE: model_fixture("a", options="platforms=['cpu', 'tpu']")},
    "a failing import": {FILE: "import absent"},
    "a new import": {FILE: "import model_b\n" + model_fixture("a")},
    "a duplicate": {"baselines/fixtures/c.py": model_fixture("a")},
    "a move": {FILE: "", "baselines/fixtures/c.py": model_fixture("a")},
    "a swap": {FILE: model_fixture("b"), "baselines/fixtures/b.py": model_fixture("a")},
}


def test_a_file_with_one_key_is_imported_once(repo, tmp_path):
    log = tmp_path / "imports"
    repo.write({FILE: f"open({str(log)!r}, 'a').write('.')\n" + model_fixture("a")})
    assert repo.verdicts("verify") == {A: "unchanged", B: "unchanged"}
    assert log.read_text() == "."


def test_no_key_runs_twice_when_a_footprint_proves_wrong(repo, tmp_path):
    log = tmp_path / "runs"
    repo.replace("model_b.py", "    return np", f"    open({str(log)!r}, 'a').write('.')\n    return np")
    repo.write(EDITS["a second fixture"])
    assert repo.verdicts("verify", code=1)["cpu/c/default"] == "new"
    assert log.read_text() == "."


@pytest.mark.parametrize("edit", EDITS)
def test_the_result_is_that_of_importing_every_file(repo, edit):
    repo.write(EDITS[edit]).git("add", "-A")
    assert repo.json("verify", code=1) == repo.json("verify", "*", code=1)


def test_a_lone_key_keeps_its_own_timeout(repo):
    repo.fixture("a", "__import__('time').sleep(100)", "timeout=0.5")
    assert "timed out after 0.5 s" in repo.kit("verify", code=1).text
