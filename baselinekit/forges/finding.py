"""Which forge and which pull requests a job is about. What no flag says, the CI's own variables do."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from baselinekit.errors import BaselineError
from baselinekit.forges.api import TOKEN_VARIABLE, Api
from baselinekit.forges.forge import Forge
from baselinekit.forges.github import Gitea, GitHub
from baselinekit.forges.gitlab import GitLab

# Gitea's runner also sets GitHub's variables.
_SIGNS = {"gitea": "GITEA_ACTIONS", "github": "GITHUB_ACTIONS", "gitlab": "GITLAB_CI"}


@dataclass(frozen=True)
class Event:
    """What started the job."""

    numbers: tuple[int, ...]
    """Of the pull requests that it concerns."""
    is_comment: bool = False


def find_forge(name: str | None, api_url: str | None, repository: str | None) -> Forge:
    name = name or next((name for name, variable in _SIGNS.items() if os.environ.get(variable)), None)
    if not name:
        raise BaselineError("this is no job of GitHub, GitLab or Gitea. Name the forge with --forge.")
    is_gitlab = name == "gitlab"
    api_url = api_url or _variable("CI_API_V4_URL" if is_gitlab else "GITHUB_API_URL", "--api-url")
    repository = repository or _variable("CI_PROJECT_PATH" if is_gitlab else "GITHUB_REPOSITORY", "--repo")
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)+", repository) or ".." in repository.split("/"):
        raise BaselineError(f"--repo must be OWNER/NAME, not {repository!r}.")
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    api = Api(api_url, token, certificates=os.environ.get("CI_SERVER_TLS_CA_FILE", ""))
    if is_gitlab:
        return GitLab(api, repository)
    return Gitea(api, repository) if name == "gitea" else GitHub(api, repository)


def _variable(name: str, flag: str) -> str:
    if not os.environ.get(name):
        raise BaselineError(f"{name} is not set. Give {flag} instead.")
    return os.environ[name]


def find_event(forge: Forge) -> Event:
    """Only a number is taken from the event. Who wrote what is asked of the forge."""
    variable = "GITHUB_EVENT_PATH" if isinstance(forge, GitHub) else "TRIGGER_PAYLOAD"
    path = Path(_variable(variable, "--pr"))
    if isinstance(forge, GitLab):
        _refuse_own_pipeline(forge)
    try:
        payload = json.loads(path.read_bytes())
        return _github_event(forge, payload) if isinstance(forge, GitHub) else _gitlab_event(payload)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise BaselineError(f"{variable} names no file with an event of this forge. Give --pr.") from error


def _refuse_own_pipeline(forge: GitLab) -> None:
    """Failing stops the pipeline's later stages, and posts no comment that would start another pipeline."""
    if os.environ.get("CI_PROJECT_PATH", "").lower() == forge.repository.lower():
        raise BaselineError(
            f"a webhook started this job in {forge.repository} itself, where each comment also starts the other "
            "jobs, a deployment too. Delete that webhook, run `baselinekit init --ci gitlab`, and move this job to "
            "a second project, as the manual's page on pull requests describes."
        )


def _github_event(forge: GitHub, payload: Any) -> Event:
    if run := payload.get("workflow_run"):
        return Event(tuple(forge.numbers_at(run["head_sha"])))
    if pull := payload.get("pull_request"):
        return Event((int(pull["number"]),), is_comment="comment" in payload)
    if payload.get("issue", {}).get("pull_request"):
        return Event((int(payload["issue"]["number"]),), is_comment=True)
    return Event(())


def _gitlab_event(payload: Any) -> Event:
    if payload.get("object_kind") == "merge_request":
        return Event((int(payload["object_attributes"]["iid"]),))
    if payload.get("object_kind") == "note" and payload.get("merge_request"):
        return Event((int(payload["merge_request"]["iid"]),), is_comment=True)
    return Event(())
