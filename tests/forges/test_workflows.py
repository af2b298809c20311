"""The workflows that `init --ci` writes."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from baselinekit import config
from baselinekit.commands.init import ci
from baselinekit.errors import BaselineError
from baselinekit.project import Project
from tests.forges.imitation import TOKEN, GitHub, GitLab, zipped
from tests.support import CHECKOUT, needs

SOURCE = "git+https://git.example.com/lab/baselinekit.git@0123abc"
VERIFY, COMMENT = ".github/workflows/baselinekit.yml", ".github/workflows/baselinekit-comment.yml"
GITLAB_VERIFY, GITLAB_COMMENT = ".gitlab/baselinekit.yml", ".gitlab/baselinekit-comment.yml"


def write(repo, forge, **options):
    return "\n".join(ci.write_and_stage(Project.find(repo.path), ci.Workflows(forge=forge, **options)))


def test_users_files_are_replaced_only_when_asked(empty):
    empty.write({".gitlab-ci.yml": "test:\r\n  script: pytest\r\n", VERIFY: "name: Mine\n"})
    assert "Add `- local: .gitlab/baselinekit.yml`" in write(empty, "gitlab", source=SOURCE, overwrite=True)
    assert (empty.path / ".gitlab-ci.yml").read_bytes() == b"test:\r\n  script: pytest\r\n"
    assert "--overwrite replaces it" in write(empty, "github", source=SOURCE)
    assert empty.read(VERIFY) == "name: Mine\n"
    write(empty, "github", overwrite=True)
    assert SOURCE in empty.read(VERIFY)
    empty.write({VERIFY: "\ufeff" + empty.read(VERIFY).replace("\n", "\r\n")})
    assert write(empty, "github") == ""
    assert empty.git("diff", "--cached", "--name-only").split() == [
        COMMENT,
        VERIFY,
        GITLAB_COMMENT,
        GITLAB_VERIFY,
    ]


def test_a_missing_gitlab_ci_file_is_shown_and_not_written_over_auto_devops(empty):
    shown = [line for line in write(empty, "gitlab", source=SOURCE).splitlines() if line.startswith("    ")]
    assert not (empty.path / ".gitlab-ci.yml").exists()
    main = yaml.safe_load("\n".join(shown))
    assert main["include"] == [{"local": GITLAB_VERIFY}] and main["start-pipeline"].keys() == {"script"}


def released_recipe():
    text = Path(__file__).with_name("gitlab-0.2.0.yml").read_text()
    for blank, value in (
        ("@PYTHON@", "3.9"),
        ("@SOURCE@", SOURCE),
        ("@PROJECT@", " -e '.[models]'"),
        ("@LIBRARIES@", "click tomli"),
    ):
        text = text.replace(blank, value)
    return text


def test_an_unedited_gitlab_recipe_is_brought_up_to_date(empty, monkeypatch):
    monkeypatch.setattr(ci, "_installed_source", lambda: "")
    main = f"include:\n  - local: {GITLAB_VERIFY}\n"
    empty.write({GITLAB_VERIFY: released_recipe().replace("\n", "\r\n"), ".gitlab-ci.yml": main})
    said = write(empty, "gitlab")
    assert "Delete the webhook" in said and "is unsafe" not in said
    jobs = yaml.safe_load(empty.read(GITLAB_VERIFY))
    assert "comment-on-baselines" not in jobs
    assert jobs[".baselinekit"] == {
        "image": "python:3.9",
        "stage": ".post",
        "needs": [],
        "variables": {"BASELINEKIT_SOURCE": SOURCE},
    }
    assert """}" -e '.[models]'\n""" in empty.read(GITLAB_VERIFY)
    assert "start-pipeline" in yaml.safe_load(empty.read(".gitlab-ci.yml"))
    # The release that the old file names would push to forks.
    assert SOURCE not in empty.read(GITLAB_COMMENT) and "The jobs fail until" in said
    assert "Delete the webhook" not in write(empty, "gitlab")


def test_an_edited_gitlab_recipe_is_kept_and_called_unsafe(empty):
    edited = released_recipe().replace("  needs: []\n", "  needs: []\n  tags: [large]\n")
    empty.write({GITLAB_VERIFY: edited})
    said = write(empty, "gitlab", source=SOURCE)
    assert "is unsafe" in said and "Delete the webhook" in said and empty.read(GITLAB_VERIFY) == edited
    assert "is unsafe" not in write(empty, "gitlab", overwrite=True)
    assert "comment-on-baselines" not in empty.read(GITLAB_VERIFY)


def test_baselinekit_is_installed_from_an_address_and_never_by_name(empty, monkeypatch):
    for source in (
        "baselinekit",
        "https://me:secret@example.com/b.whl",
        "https://example.com/$(id)",
        "https://example.com/${{x}}",
    ):
        with pytest.raises(BaselineError, match="--source must be an address"):
            ci.Workflows(forge="github", source=source)
    empty.write({"pyproject.toml": "[project]\nname = 'models'\n[project.optional-dependencies]\ndev = []\n"})
    for record, source in (
        ({"url": "file:///home/me/baselinekit", "dir_info": {}}, ""),
        ({"url": "https://secret@example.com/b.git", "vcs_info": {"vcs": "git", "commit_id": "0"}}, ""),
        (
            {
                "url": "https://git.example.com/lab/baselinekit.git",
                "vcs_info": {"vcs": "git", "commit_id": "0123abc"},
            },
            SOURCE,
        ),
    ):
        installed = SimpleNamespace(read_text=lambda _, record=record: json.dumps(record))
        monkeypatch.setattr(ci.metadata, "distribution", lambda _, installed=installed: installed)
        assert ("The jobs fail until" in write(empty, "github", overwrite=True)) == (not source)
        assert yaml.safe_load(empty.read(VERIFY))["env"] == {"BASELINEKIT_SOURCE": source}
    assert """set it in this workflow}" -e '.[dev]'\n""" in empty.read(VERIFY)


def test_a_new_dependency_is_not_forgotten_in_the_commenting_job():
    project = config.parse_toml((CHECKOUT / "pyproject.toml").read_bytes(), "")["project"]
    declared = {
        re.match(r"[\w-]+", each)[0]
        for each in project["dependencies"] + project["optional-dependencies"]["forge"]
    }
    assert declared - set(ci.LIBRARIES_OF_THE_COMMENT.split()) == {
        "coverage",
        "pre-commit",
        "tomli",
        "tomlkit",
        "torch",
    }


@needs("actionlint")
def test_actionlint_passes_them_and_no_expression_reaches_a_shell(empty):
    write(empty, "github", source=SOURCE)
    empty.run("actionlint")
    jobs = [job for path in (VERIFY, COMMENT) for job in yaml.safe_load(empty.read(path))["jobs"].values()]
    assert not [step for job in jobs for step in job["steps"] if "${{" in step.get("run", "")]
    assert "secrets" not in empty.read(VERIFY) and "actions/checkout" not in empty.read(COMMENT)


@pytest.fixture
def pull_request(repo, tmp_path):
    """Its `python` notes what pip is asked for, and runs `comment` without the libraries that its job leaves out."""
    hidden = "['coverage', 'pre_commit', 'pytest', 'tomlkit', 'torch']"
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({hidden})); import baselinekit.cli as c; c.main()"
    )
    shim = f"""#!/bin/sh
        case "$*" in
            *"-m pip install "*) echo "$*" >> {tmp_path}/pip;;
            "-I -m baselinekit "*) shift 3; exec {sys.executable} -I -c "{program}" "$@";;
            *) exit 1;;
        esac
    """
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text(shim)
    (tmp_path / "bin/python").chmod(0o755)
    repo.env["PATH"] = f"{tmp_path}/bin:{repo.env['PATH']}"
    for forge in ("github", "gitlab"):
        write(repo, forge, source=SOURCE)
    repo.commit_unhooked("Add the workflows")
    repo.git("checkout", "-q", "-b", "change")
    repo.scale("a", 3)
    repo.commit_unhooked("Triple the scale")
    repo.git("clone", "-q", "--bare", ".", tmp_path / "served/repo.git")
    return repo


def assert_accepted(forge, tmp_path):
    assert "**Accepted** 1 key" in forge.answer
    assert f'reason "$(touch {tmp_path}/run) Three"' in forge.git("log", "-1", "change")
    assert not (tmp_path / "run").exists()
    assert f"baselinekit[pytest] @ {SOURCE}" in (tmp_path / "pip").read_text()
    assert f"--no-deps baselinekit @ {SOURCE}" in (tmp_path / "pip").read_text()


def stand_ins(repo, folder):
    """For GitHub's own three actions, which would have to be downloaded."""
    scripts = {
        "checkout@v4": f'git clone -q {repo.path} . && git checkout -q "${{{{ inputs.ref }}}}"',
        "setup-python@v5": "true",
        "upload-artifact@v4": f'cp -r "${{{{ inputs.path }}}}" "{folder}/${{{{ inputs.name }}}}"',
    }
    for name, script in scripts.items():
        inputs = {each: {"description": each} for each in ("ref", "path", "name")}
        action = {
            "name": name,
            "inputs": inputs,
            "runs": {"using": "composite", "steps": [{"shell": "bash", "run": script}]},
        }
        (folder / name).mkdir()
        (folder / name / "action.yml").write_text(json.dumps(action))
        yield f"--local-repository=actions/{name}={folder / name}"


@needs("act")
def test_act_runs_the_round_on_github(pull_request, tmp_path, request):
    repo, forge = pull_request, GitHub(tmp_path / "served")
    request.addfinalizer(forge.close)
    repo.git("remote", "add", "origin", f"{forge.url}/lab/models.git")
    flags = [
        *stand_ins(repo, tmp_path),
        *("--platform=ubuntu-latest=-self-hosted", "--container-daemon-socket=-", "--no-skip-checkout"),
        *(
            "--action-offline-mode",
            "--no-cache-server",
            f"--github-instance={forge.url.removeprefix('http://')}",
        ),
        *(
            "--artifact-server-addr=127.0.0.1",
            "--cache-server-addr=127.0.0.1",
            f"--secret=GITHUB_TOKEN={TOKEN}",
        ),
        *(f"--env={name}={value}" for name, value in forge.variables().items()),
    ]

    def act(name, workflow, code=0, **event):
        (tmp_path / "event.json").write_text(json.dumps(event))
        words = ["act", name, "-W", workflow, "-e", tmp_path / "event.json", *flags]
        return repo.run(*words, code=code, env={"ACT_DISABLE_VERSION_CHECK": "1"}).text

    sides = {"base": {"sha": repo.git("rev-parse", "main")}, "head": {"sha": forge.head}}
    assert "1 commit audited" in act("pull_request", VERIFY, code=1, number=7, pull_request=sides)
    forge.artifacts["baselinekit-cpu"] = zipped(
        {path.name: path.read_bytes() for path in tmp_path.glob("baselinekit-cpu/*")}
    )
    act(
        "workflow_run",
        COMMENT,
        workflow_run={"event": "pull_request", "head_sha": forge.head, "pull_requests": []},
    )
    assert "### Baselines: 1 changed" in forge.report

    issue = {"number": 7, "pull_request": {"url": forge.url}}
    assert "pull request 7" not in act("issue_comment", COMMENT, issue=issue, comment={"body": forge.report})
    reply = forge.say("maya", f"/baselinekit accept a $(touch {tmp_path}/run) Three")
    act("issue_comment", COMMENT, issue=issue, comment=reply)
    assert_accepted(forge, tmp_path)


def gitlab_ci_local(repo, source, *flags, code=0, **variables):
    """It takes the branch from the checkout, and would name one in a merge request's pipeline too."""
    if source == "merge_request_event":
        flags += ("--unset-variable=CI_COMMIT_BRANCH",)
    variables["CI_PIPELINE_SOURCE"] = source
    flags += tuple(f"--variable={name}={value}" for name, value in variables.items())
    words = ["gitlab-ci-local", "--force-shell-executor", "--no-color", *flags]
    return repo.run(*words, code=code, env={"GCL_IGNORE_PREDEFINED_VARS": ",".join(variables)})


def include_in(repo, jobs):
    repo.write({".gitlab-ci.yml": yaml.safe_dump({"include": [{"local": GITLAB_VERIFY}], **jobs})})
    repo.git("add", ".gitlab-ci.yml")


ON_BRANCHES, ON_MERGE_REQUESTS = "$CI_COMMIT_BRANCH", '$CI_PIPELINE_SOURCE == "merge_request_event"'


@needs("gitlab-ci-local")
@pytest.mark.parametrize(
    ("conditions", "stage", "sources"),
    [
        ([ON_BRANCHES], "test", ["push", "web", "schedule"]),
        ([ON_MERGE_REQUESTS], "test", ["merge_request_event"]),
        ([ON_BRANCHES, ON_MERGE_REQUESTS], "check", ["push", "web", "schedule", "merge_request_event"]),
    ],
    ids=["branch pipelines", "merge request pipelines", "both, with stages of its own"],
)
def test_on_gitlab_the_job_joins_the_projects_pipelines_and_makes_none(empty, conditions, stage, sources):
    write(empty, "gitlab", source=SOURCE)
    tests = {"stage": stage, "script": "pytest", "rules": [{"if": each} for each in conditions]}
    include_in(empty, {"stages": [stage], "tests": tests})
    empty.git("commit", "-qm", "Add CI")
    pipelines = {}
    for source in ("push", "web", "schedule", "merge_request_event"):
        printed = gitlab_ci_local(empty, source, "--list-json").stdout
        jobs = [job for job in json.loads(printed) if job["when"] != "never"]
        # GitLab makes no pipeline of these two stages alone. gitlab-ci-local does not know that rule.
        if any(job["stage"] not in (".pre", ".post") for job in jobs):
            pipelines[source] = {job["name"] for job in jobs if not job["allow_failure"]}
    assert pipelines == {source: {"tests", "baselinekit-cpu"} for source in sources}


@pytest.fixture
def on_gitlab(pull_request, tmp_path, request):
    repo, forge = pull_request, GitLab(tmp_path / "served")
    request.addfinalizer(forge.close)
    repo.write({".git/info/exclude": ".gitlab-ci-local/\n"})  # Its files would count as a change.
    repo.git("remote", "add", "origin", f"{forge.url}/lab/models.git")
    repo.git("update-ref", "refs/remotes/origin/main", "main")
    repo.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    return repo, forge


@needs("gitlab-ci-local")
@needs("rsync")
@pytest.mark.parametrize("source", ["push", "merge_request_event"])
def test_gitlab_ci_local_runs_the_round_on_gitlab(on_gitlab, tmp_path, source):
    repo, forge = on_gitlab
    base = {} if source == "push" else {"CI_MERGE_REQUEST_DIFF_BASE_SHA": repo.git("rev-parse", "main")}
    printed = gitlab_ci_local(repo, source, f"--file={GITLAB_VERIFY}", code=1, **base).text
    assert "1 of 2 keys touched" in printed and "1 commit audited" in printed
    files = {
        Path(*path.parts[-2:]).as_posix(): path.read_bytes() for path in repo.path.glob("baselinekit-cpu/*")
    }
    forge.artifacts["baselinekit-cpu"] = zipped(files)
    repo.git("checkout", "-q", "main")

    def trigger(**payload):
        (tmp_path / "payload").write_text(json.dumps(payload))
        variables = forge.variables() | {
            "CI_PROJECT_PATH": "lab/bot",
            "BASELINEKIT_PROJECT": "lab/models",
            "BASELINEKIT_TOKEN": TOKEN,
            "TRIGGER_PAYLOAD": tmp_path / "payload",
        }
        gitlab_ci_local(repo, "trigger", f"--file={GITLAB_COMMENT}", **variables)

    trigger(object_kind="merge_request", object_attributes={"iid": 7})
    assert "### Baselines: 1 changed" in forge.report
    forge.say("maya", f"/baselinekit accept a $(touch {tmp_path}/run) Three")
    trigger(object_kind="note", merge_request={"iid": 7})
    assert_accepted(forge, tmp_path)


@needs("gitlab-ci-local")
@needs("rsync")
def test_on_gitlab_a_change_on_the_default_branch_of_a_fork_is_measured(on_gitlab):
    repo, _ = on_gitlab
    repo.git("checkout", "-q", "-B", "main")
    repo.git("update-ref", "refs/remotes/origin/main", "main")
    printed = gitlab_ci_local(repo, "push", f"--file={GITLAB_VERIFY}", code=1).text
    assert "1 changed, 1 unchanged" in printed


@needs("gitlab-ci-local")
@needs("rsync")
def test_on_gitlab_a_webhook_that_was_left_behind_does_not_deploy(empty, tmp_path):
    write(empty, "gitlab", source=SOURCE)
    deploy = {"stage": "deploy", "script": f"touch {tmp_path}/deployed"}
    include_in(empty, {"deploy": deploy, "baselinekit-cpu": {"script": "true"}})
    empty.git("commit", "-qm", "Add CI")

    def trigger(code, **payload):
        (tmp_path / "payload").write_text(json.dumps(payload))
        variables = {"TRIGGER_PAYLOAD": tmp_path / "payload", "BASELINEKIT_TOKEN": TOKEN}
        return gitlab_ci_local(empty, "trigger", code=code, **variables).text

    for kind in ("note", "merge_request"):
        assert "> A comment or a merge request started" in trigger(1, object_kind=kind)
        assert not (tmp_path / "deployed").exists()
    trigger(0, ref="main")  # A trigger of the project's own.
    assert (tmp_path / "deployed").exists()
