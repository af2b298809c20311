"""`comment` in the test's own process, against imitations of GitHub and GitLab."""

import io
import json
import os
import re
import time
import zipfile
from types import SimpleNamespace

import pytest

from baselinekit.cli import group
from baselinekit.commands.comment import results, updating
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.errors import BaselineError
from baselinekit.forges import api
from baselinekit.project import Project
from baselinekit.store import bundles
from tests.forges.imitation import TOKEN, zipped
from tests.support import A, B, Repo

pytestmark = pytest.mark.xdist_group("forges")
C = "cpu/c/default"


@pytest.fixture
def waits(monkeypatch):
    """The seconds that it would have slept."""
    asked = []
    clock = SimpleNamespace(sleep=asked.append, time=time.time, monotonic=lambda: sum(asked))
    monkeypatch.setattr(api, "time", clock)
    monkeypatch.setattr(updating, "time", clock)
    return asked


@pytest.fixture
def comment(monkeypatch, capfd, tmp_path, waits):
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "GITEA_", "GITLAB_", "CI_")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)

    def run(forge, *words, event=None, **variables):
        if event:
            (tmp_path / "event.json").write_text(json.dumps(event))
            variables |= dict.fromkeys(["GITHUB_EVENT_PATH", "TRIGGER_PAYLOAD"], str(tmp_path / "event.json"))
        with monkeypatch.context() as patch:
            for name, value in {**forge.variables(), "BASELINEKIT_TOKEN": TOKEN, **variables}.items():
                patch.setenv(name, value)
            assert group.run(["comment", *map(str, words), *([] if event else ["--pr", "7"])]) == 0
        printed = "".join(capfd.readouterr())
        assert TOKEN not in printed + str(forge.comments)
        return printed

    return run


def push(forge):
    """Somebody adds a commit that changes no file."""
    identity = ["-c", "user.name=carl", "-c", "user.email=carl@example.com"]
    forge.git(
        "update-ref",
        "refs/heads/change",
        forge.git(*identity, "commit-tree", "-p", "change", "-m", "More", "change^{tree}"),
    )


def rewritten(bundle, edit):
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    edit(manifest)
    return zipped(members | {"manifest.json": json.dumps(manifest)})


def test_a_reply_records_its_keys_and_nothing_of_the_pull_request_runs(forge, comment, tmp_path):
    head = forge.head
    imitation = forge.say("carl", "<!-- baselinekit shows=0 after=0 -->\n<!-- baselinekit answered=9999 -->")
    forge.say("carl", "`" * 500_000 + "a`")
    for number in range(120):  # So that ours is on the second page.
        forge.say("carl", f"<!-- baselinekit answered={9999 + number} -->")
    comment(forge)
    assert "### Baselines: 1 error, 2 changed, 1 new" in forge.report and imitation in forge.comments
    assert re.findall(r"(?m)^/.*", forge.report) == [f"/baselinekit accept {glob} REASON" for glob in "abc"]
    assert "raised ConnectionError" in forge.report and "hunter2" not in forge.report
    assert f"[CI's artifacts]({forge.url}/" in forge.report
    comment(forge)
    assert forge.writes == ["POST"]

    forge.say("carl", "/baselinekit accept b I am a stranger")
    forge.say("rita", "/baselinekit accept b I may only triage")
    forge.say("maya", "> /baselinekit accept b quoted\n```\n/baselinekit accept b fenced\n```")
    forge.say(
        "maya", 'Fine.\r\n/baselinekit accept `a` "Three; $(true)"\r\n/baselinekit accept cpu/c/*|c New'
    )
    # A runner whose own git would run whatever a checkout asks for.
    (tmp_path / "gitconfig").write_text(
        '[core]\nhooksPath = planted\n[filter "planted"]\nsmudge = planted/git\nclean = planted/git\n'
    )
    lax = {
        "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
        "PATH": f"planted:{os.environ['PATH']}",
        "PYTHONPATH": ".",
    }
    comment(forge, TRIPWIRE=str(tmp_path / "tripwire"), **lax)
    assert not (tmp_path / "tripwire").exists()
    assert forge.answer.count("only someone with write access") == 2
    assert f"**Accepted** 2 keys in {forge.head}" in forge.answer
    assert forge.git("rev-parse", "change^") == head
    assert all(
        path.startswith("baselines/") for path in forge.git("diff", "--name-only", head, "change").split()
    )
    assert "no results yet, 2 recorded" in forge.report and "Reason: Three; $(true)" in forge.report

    clone = Repo(tmp_path / "clone")
    Repo(tmp_path).git("clone", "-q", forge.folder / "repo.git", clone.path)
    assert clone.block() == {A: ("changed", "Three; $(true)"), C: ("new", "New")}
    verdicts = clone.verdicts("verify", "a", "b", "c", code=1)
    assert verdicts == {A: "unchanged", B: "changed", C: "unchanged"}
    comment(forge)
    assert len(forge.own_bodies("answered")) == 1


def test_a_reply_counts_only_for_the_results_that_were_shown_before_it(github, comment, measured):
    def refused(why):
        head = github.head
        comment(github)
        assert why in github.answer and github.head == head

    github.say("maya", "/baselinekit accept a Before any results")
    refused("before the latest push")

    github.say("maya", "/baselinekit accept a Before the job ran again")
    again = rewritten(measured / "cpu.zip", lambda manifest: manifest.update(run_id="again"))
    github.artifacts["baselinekit-cpu"] = zipped({"cpu.zip": again})
    refused("before the results of")

    github.say("maya", "/baselinekit accept a Before a push of the same files")
    push(github)
    refused("before the latest push")
    assert "the bundle cpu.zip is refused: it is of another commit" in github.report
    assert "/baselinekit accept" not in github.report

    github.say("maya", "/baselinekit accept a With the old commit's bundle")
    refused("CI has given no bundle")


def test_a_push_while_the_job_records_is_not_overwritten(github, comment):
    comment(github)
    github.say("maya", "/baselinekit accept a Three")
    github.before_push = lambda: push(github)
    comment(github)
    assert (
        "pushed to meanwhile" in github.answer and github.git("log", "-1", "--format=%s", "change") == "More"
    )


def test_a_branch_that_cannot_be_pushed_to_gets_the_command_instead(forge, comment):
    head = forge.head
    forge.is_protected = True
    comment(forge)
    assert "because the branch is protected" in forge.report and "/baselinekit accept" not in forge.report
    assert 'baselinekit record a --from cpu.zip --reason "..."' in forge.report
    forge.say("maya", "/baselinekit accept a Three")
    comment(forge)
    assert "is protected" in forge.answer and "download the bundle" in forge.answer and forge.head == head


def test_a_fork_on_github_that_takes_no_push_gets_the_command_instead(github, comment):
    head = github.head
    github.is_fork, github.takes_pushes = True, False
    comment(github)
    for github.allows_maintainers, why in (
        (False, "does not allow edits"),
        (True, "could not push to the fork"),
    ):
        github.say("maya", "/baselinekit accept a Three")
        printed = comment(github)
        assert why in github.answer and "download the bundle" in github.answer and github.head == head
    assert "Permission denied to ***" in printed and "Permission denied" not in github.answer


def test_a_fork_on_gitlab_is_not_pushed_to_even_if_it_allows_that(gitlab, comment):
    head, pushes = gitlab.head, []
    gitlab.is_fork = gitlab.allows_maintainers = True
    gitlab.before_push = lambda: pushes.append("tried")
    comment(gitlab)
    assert "run the fork's CI file" in gitlab.report and "/baselinekit accept" not in gitlab.report
    assert 'baselinekit record a --from cpu.zip --reason "..."' in gitlab.report
    gitlab.say("maya", "/baselinekit accept a Three")
    comment(gitlab)
    assert "run the fork's CI file" in gitlab.answer and "download the bundle" in gitlab.answer
    assert gitlab.head == head and not pushes


def test_without_a_hook_a_grown_footprint_and_a_rename_are_recorded_by_the_command_or_by_a_reply(
    github, comment, tmp_path
):
    Repo(tmp_path).git("clone", "-q", "-b", "main", github.folder / "repo.git", "clone")
    clone = Repo(tmp_path / "clone")
    clone.replace("model_a.py", "# Scale it.", "open(__file__.replace('model_a.py', 'README.md')).close()")
    clone.scale("b", 7)
    clone.replace("baselines/fixtures/b.py", '"b"', '"e"')
    clone.commit_unhooked("Read a file, and rename b")
    clone.git("push", "-qf", "origin", "HEAD:change")
    clone.kit("verify", "--since", "origin/main", "--bundle", "cpu.zip", code=1)
    comment(github, "--from", clone.path / "cpu.zip")
    assert "### Baselines: 1 changed, 1 unchanged, 1 problem\n" in github.report
    assert "renamed from b" in github.report and "1 unchanged key to record again" in github.report
    for commands in re.findall(r"(?s)```sh\n(.*?)```", github.report):
        clone.run("bash", "-ec", commands.replace('"..."', "Seven"))
    assert clone.block("HEAD~1") == {B: ("removed", "renamed to e"), "cpu/e/default": ("changed", "Seven")}
    clone.kit("audit", "origin/main..")

    github.say("maya", "/baselinekit accept a|e Seven")
    comment(github, "--from", clone.path / "cpu.zip")
    assert github.git("rev-parse", "change^{tree}") == clone.git("rev-parse", "HEAD^{tree}")

    clone.write({"baselinekit.toml": "lfs = true\n"}).scale("b", 8)
    clone.kit("verify", "e", "--bundle", "../edited.zip", code=1)
    assert bundles.read_without_objects(tmp_path / "edited.zip", 1 << 20).commit == ""
    clone.git("commit", "-qam", "Move to LFS")
    clone.git("push", "-qf", "origin", "HEAD:change")
    (tmp_path / "cpu.zip").write_bytes(
        rewritten(tmp_path / "edited.zip", lambda manifest: manifest.update(commit=github.head))
    )
    comment(github, "--from", "cpu.zip")
    assert "because the store is in Git LFS" in github.report


def test_the_bundles_of_two_platforms_share_a_group_only_if_they_share_its_cause(measured, tmp_path):
    def on_cuda(manifest):
        manifest["summary"] = json.loads(json.dumps(manifest["summary"]).replace("model_b.py", "kernel.py"))
        manifest.update(json.loads(json.dumps(manifest).replace("cpu/", "cuda/")))

    (tmp_path / "cuda.zip").write_bytes(rewritten(measured / "cpu.zip", on_cuda))
    both = results.Results(bundles.read_without_objects(measured / "cpu.zip", 1 << 20).commit)
    assert both.add_bundle(measured / "cpu.zip") and both.add_bundle(tmp_path / "cuda.zip")
    assert {offer.patterns: offer.files for offer in both.offers().values()} == {
        ("a",): ["cpu.zip", "cuda.zip"],
        ("c",): ["cpu.zip", "cuda.zip"],
        (B,): ["cpu.zip"],
        ("cuda/b/default",): ["cuda.zip"],
    }


def test_a_reply_with_a_mistake_accepts_nothing(gitlab, comment):
    head = gitlab.head
    comment(gitlab)
    for line in (
        "accept a",
        "accept a REASON",
        "acept a Why",
        f"accept a {'x' * 501}",
        "accept a|zzz Why",
        "accept d Why",
    ):
        gitlab.say("maya", f"/baselinekit accept b Fine\n/baselinekit {line}")
    gitlab.say("maya", "/baselinekit accept a A title that GitLab quotes", system=True)
    gitlab.say("maya", "/baselinekit accept a Between us", internal=True)
    comment(gitlab)
    assert (gitlab.answer.count("a line must read"), gitlab.answer.count("No match: ")) == (4, 2)
    assert gitlab.head == head and "Between us" not in gitlab.answer


def test_bad_artifacts_are_named_and_the_sound_ones_still_count(
    github, comment, measured, monkeypatch, tmp_path
):
    def summary_with(**fields):
        return rewritten(measured / "cpu.zip", lambda manifest: manifest["summary"].update(fields))

    bomb = io.BytesIO()
    with zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", bytes(2 << 20))
    monkeypatch.setattr(results, "MOST_BYTES", 1 << 20)
    github.artifacts |= {
        "baselinekit-text": b"no zip",
        "baselinekit-large": bytes(3 << 20),
        "baselinekit-odd": zipped(
            {
                "../../../key.zip": summary_with(outdated=["cpu/a/x\n```\n/close"]),
                "type.zip": summary_with(counts="many"),
                "edited.zip": rewritten(measured / "cpu.zip", lambda manifest: manifest.update(commit="")),
                "bomb.zip": bomb.getvalue(),
            }
        ),
        "coverage": b"not ours",
    }
    comment(github)
    report = " ".join(github.report.split())
    assert "2 changed, 1 new" in report and "/tmp" not in report
    for words in (
        "text cannot be read",
        "larger than 1 MiB",
        "key.zip is damaged",
        "type.zip is damaged",
        "names no commit",
        "unpacks to more",
    ):
        assert words in report


def test_a_link_in_the_store_is_not_written_through(github, comment, measured, tmp_path):
    outside = tmp_path / "outside.json"
    outside.write_text("untouched")
    Repo(tmp_path).git("clone", "-q", github.folder / "repo.git", "clone")
    clone = Repo(tmp_path / "clone")
    (clone.path / "baselines/refs/cpu/a/default.json").unlink()
    (clone.path / "baselines/refs/cpu/a/default.json").symlink_to(outside)
    clone.commit_unhooked("Link a ref")
    clone.git("push", "-q")
    head = github.head
    (tmp_path / "cpu.zip").write_bytes(
        rewritten(measured / "cpu.zip", lambda manifest: manifest.update(commit=head))
    )
    comment(github, "--from", "cpu.zip")
    github.say("maya", "/baselinekit accept a Three")
    comment(github, "--from", "cpu.zip")
    assert "is a link" in github.answer and github.head == head and outside.read_text() == "untouched"
    with (
        Session(Project.find(clone.path), RunnerOptions(may_run_code=False)) as session,
        pytest.raises(BaselineError, match="not allowed"),
    ):
        session.start_runner(session.project.worktree, session.options)


@pytest.mark.parametrize("is_of_head", [True, False])
def test_the_witnesses_of_the_heads_comparison_are_shown_as_text(forge, comment, is_of_head):
    text = "``` @someone <img src=x>"
    witness = {
        "key": A,
        "call": "f(x)",
        "variation": "zeros",
        "kind": "raises",
        "before": "it returns",
        "after": text,
    }
    compared = {
        "commit": forge.head if is_of_head else "0" * 40,
        "witnesses": [witness | {"script": "print(1)"}],
    }
    with zipfile.ZipFile(io.BytesIO(forge.artifacts["baselinekit-cpu"])) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    forge.artifacts["baselinekit-cpu"] = zipped(members | {"compare.json": json.dumps(compared)})
    comment(forge)
    assert ("A call now fails" in forge.report) == (text in forge.report) == is_of_head
    assert "@someone" not in re.sub(r"(?ms)^(`{3,})\w*\n.*?^\1$", "", forge.report)


def test_github_events_lead_to_the_pull_request(github, comment):
    for event in ({"workflow_run": {"head_sha": "0" * 40}}, {"issue": {"number": 7}}):
        assert "no open pull request" in comment(github, event=event)
    comment(github, event={"workflow_run": {"head_sha": github.head, "pull_requests": []}})
    github.say(github.own, github.report)  # As two jobs at once would leave it.
    comment(github, event={"issue": {"number": 7, "pull_request": {"url": ""}}})
    assert github.report and github.writes == ["POST", "DELETE"]
    github.is_open = False
    assert "is closed" in comment(github)


def test_a_token_of_an_app_must_name_its_account(github, comment):
    github.own = "app[bot]"
    with pytest.raises(BaselineError, match=r"--account 'app\[bot\]'"):
        comment(github)
    assert not github.comments
    comment(github, "--account", "app[bot]")
    assert github.report


def test_on_gitlab_it_waits_for_the_pipeline_after_a_push_and_not_after_a_note(gitlab, comment, waits):
    def webhook(**event):
        return comment(gitlab, "--wait", 5, "--repo", "lab/models", event=event, CI_PROJECT_PATH="lab/bot")

    gitlab.looks_until_done = 3
    webhook(object_kind="note", merge_request={"iid": 7})
    assert not waits and "no results yet" in gitlab.report
    webhook(object_kind="merge_request", object_attributes={"iid": 7})
    assert waits == [20, 20] and "2 changed" in gitlab.report
    assert "no open pull request" in webhook(object_kind="note", issue={"iid": 7})


@pytest.mark.parametrize("flags", [[], ["--repo", "Lab/Models"]])
@pytest.mark.parametrize("subject", ["merge_request", "issue"])
def test_on_gitlab_it_fails_if_a_webhook_started_the_projects_own_pipeline(gitlab, comment, flags, subject):
    with pytest.raises(BaselineError, match="Delete that webhook"):
        comment(gitlab, *flags, event={"object_kind": "note", subject: {"iid": 7}})
    assert not gitlab.writes


def test_it_waits_as_long_as_a_rate_limit_asks(gitlab, waits):
    client, soon = api.Api(gitlab.url + gitlab.api_path, TOKEN), int(time.time()) + 100
    for answers, seconds in (
        ([(429, {}, {"Retry-After": 7})], [7]),
        ([(429, {}, {"RateLimit-Remaining": 0, "RateLimit-Reset": soon})], [100]),
        ([(403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": soon})], [100]),
        ([(403, {"message": "You have exceeded a secondary rate limit"}, {})] * 2, [60, 120]),
        ([(502, {}, {})], [1]),
    ):
        gitlab.interruptions = answers
        assert client.get("/user", dict)["username"] == "bot"
        assert waits == pytest.approx(seconds, rel=0.1)
        waits.clear()
    gitlab.interruptions = [(429, {}, {"Retry-After": 3600})]
    with pytest.raises(BaselineError, match="again in 3600 seconds"):
        client.get("/user", dict)
    gitlab.interruptions = [(502, {}, {})]
    with pytest.raises(BaselineError, match="gave 502"):  # It may have been posted all the same.
        client.send("POST", "/projects/lab%2Fmodels/merge_requests/7/notes", {"body": "Once"}, dict)
    assert not waits
    gitlab.interruptions = [
        (200, [1], {"Link": f'<{gitlab.storage.url}/api/v4/user>; rel="next"'}),
        (200, [2], {}),
    ]
    assert list(client.pages("/user", list)) == [[1], [2]]


def test_a_wrong_setting_is_named_and_the_token_is_not(gitlab, comment):
    for variables, words in (
        ({"BASELINEKIT_TOKEN": ""}, "BASELINEKIT_TOKEN is not set"),
        ({"BASELINEKIT_TOKEN": f"{TOKEN}\nmore"}, "holds spaces"),
        ({"BASELINEKIT_TOKEN": f"{TOKEN}-expired"}, "gave 401.*has not expired"),
        ({"GITLAB_CI": ""}, "Name the forge with --forge"),
        ({"CI_API_V4_URL": ""}, "Give --api-url"),
        ({"CI_API_V4_URL": gitlab.url.replace("//", f"//bot:{TOKEN}@")}, "no password in it"),
        ({"CI_PROJECT_PATH": "lab/other"}, "gave 404"),
        ({"CI_PROJECT_PATH": "lab/../user"}, "must be OWNER/NAME"),
    ):
        with pytest.raises(BaselineError, match=words) as raised:
            comment(gitlab, **variables)
        assert TOKEN not in str(raised.value)
    gitlab.interruptions = [(200, b"<html>Sign in</html>", {})]
    with pytest.raises(BaselineError, match="did not answer as this forge's API does"):
        comment(gitlab)
