import os

import pytest

from tests.support import A, B, model_fixture

FILE = "baselines/fixtures/a.py"
SECOND = "\n\n@baselinekit.fixture\ndef c():\n    return 1\n"
C = "cpu/c/default"

# Each edit, the verdicts of the keys other than B, and the problem.
EDITS = {
    "a renamed variant": (
        {FILE: model_fixture("a", options="variants={'other': {}}")},
        {A: "removed", "cpu/a/other": "new"},
        None,
    ),
    "a renamed fixture": ({FILE: model_fixture("c", "a")}, {A: "removed", C: "new"}, None),
    "a second fixture": ({FILE: model_fixture("a") + SECOND}, {A: "unchanged", C: "new"}, None),
    "a new tag": ({FILE: model_fixture("a", options="tags=['smoke']")}, {A: "unchanged"}, "lacks tag smoke"),
    "a new glob": (
        {FILE: model_fixture("a", options="depends=['*.md']")},
        {A: "unchanged"},
        "lacks glob *.md",
    ),
    "a pinned image": (
        {FILE: model_fixture("a", options="image='other'")},
        {A: "unmeasured"},
        "lacks image cpu other",
    ),
    "an unknown platform": (
        {FILE: model_fixture("a", options="platforms=['cpu', 'tpu']")},
        {A: "error"},
        None,
    ),
    "a new import that the text does not show": (
        {FILE: "__import__('model_b')\n" + model_fixture("a")},
        {A: "unchanged"},
        "lacks file model_b.py",
    ),
    "a move": (
        {FILE: "", "baselines/fixtures/c.py": model_fixture("a")},
        {A: "unchanged"},
        "lacks defined baselines/fixtures/c.py",
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_hook_verify_and_pytest_agree_on_an_edit_to_a_declaration(repo, edit):
    files, verdicts, problem = EDITS[edit]
    repo.write(files).git("add", "-A")
    for command in ("verify", "check"):
        report = repo.json(command, code=1)
        assert {row["key"]: row["verdict"] for row in report["results"] if row["key"] != B} == verdicts
        assert [problem in text for text in report["problems"]] == ([True] if problem else [])
    assert (problem or "failed") in repo.run("pytest", "--baselines", code=1).stdout


def test_reports_and_bundles_are_written_through_links_and_into_pipes(repo, tmp_path):
    words = []
    for flag in ("markdown", "junit", "html", "bundle"):
        (tmp_path / flag).symlink_to(f"{flag}.target")
        words += [f"--{flag}", tmp_path / flag]
    repo.kit("verify", *words)
    assert [path.is_symlink() and path.stat().st_size > 0 for path in words[1::2]] == [True] * 4
    assert repo.run("baselinekit", "verify", "--markdown", "/dev/stdout").stdout.startswith(
        "### Baselines: 2 unchanged"
    )
    assert "Name another file" in repo.kit("verify", "--junit", f"{os.devnull}/x", code=2).stderr
