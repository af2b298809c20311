import json
import re

from tests.support import A, B


def test_log_comes_from_the_refs_even_where_messages_were_lost(repo):
    repo.change("a", 3, "three")
    repo.commit_unhooked("No block", "--amend")
    repo.change("b", 7, "seven")
    repo.change("a", 4, "four")
    rows = repo.json("log", "a")["results"]
    assert [(row["verdict"], row["reason"]) for row in rows] == [
        ("changed", "four"),
        ("changed", "three"),
        ("new", None),
    ]
    assert rows[0]["drift"].startswith("loss ")
    first, last = (
        re.search(r"loss (\S+) ->", rows[1]["drift"])[1],
        re.search(r"-> (\S+);", rows[0]["drift"])[1],
    )
    assert (
        f"Total drift since HEAD~3:\n  changed    {A}  loss {first} -> {last}"
        in repo.kit("log", "a", "--since", "HEAD~3").stdout
    )


def test_log_and_message_read_the_one_line_json_form(repo):
    table = {
        "cuda/control/Speech/slim/bfloat16": {
            "reason": "torch upgrade (#1)",
            "sha256": "b" * 64,
            "verdict": "changed",
        },
        "cpu/control/Speech/slim/default": {
            "reason": "As before",
            "sha256": "7" * 64,
            "verdict": "unchanged",
        },
    }
    repo.commit_unhooked(
        f"Review\nMeasured twice. Review reasons: {json.dumps(table)}\nIn CI.", "--allow-empty"
    )
    repo.change("a", 3)
    rows = repo.json("log")["results"]
    assert [row["key"] for row in rows] == [A, *table, A, B]
    assert "torch upgrade (#1)" in repo.kit("log", "cuda/*").stdout
    assert repo.json("message", "HEAD~") == table


def test_diff_gives_each_tensors_errors_without_torch(repo):
    repo.change("a", 3, "three")
    repo.fixture("c", "return 1").kit("record")
    assert repo.verdicts("diff", "HEAD~") == {A: "changed", "cpu/c/default": "new"}
    repo.kit("gc")
    done = repo.kit("diff", "HEAD~", "HEAD", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert " numpy" in done.stderr and " torch" not in done.stderr
    logits = json.loads(done.stdout)["results"][0]["tensors"][0]
    assert (logits["name"], logits["share"], logits["finite"], len(logits["index"])) == (
        "logits",
        1.0,
        True,
        2,
    )
    assert abs(logits["relative_error"] - 0.5) < 1e-6
    assert logits["ulps"] > 1e6
    assert "reason: three" in repo.kit("diff", "HEAD~..HEAD").stdout


def test_git_shows_objects_as_text(repo):
    assert "+logits  float32[3, 4]" in repo.git("show", "HEAD", "--", "baselines/objects")
