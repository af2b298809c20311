"""GitLab, whose pull requests are merge requests and whose comments are notes."""

from urllib.parse import quote

import msgspec

from baselinekit.forges.api import Api, Refused
from baselinekit.forges.forge import ARTIFACT_PREFIX, Account, Artifact, Comment, Forge, PullRequest, Runs

_DEVELOPER = 30
"""The lowest role that may push."""
_UNFINISHED = ("created", "waiting_for_resource", "preparing", "pending", "running")


class _User(msgspec.Struct):
    id: int
    username: str


class _Note(msgspec.Struct):
    id: int
    author: _User
    body: str
    system: bool = False
    internal: bool = False

    def to_comment(self) -> Comment:
        return Comment(self.id, Account(self.author.id, self.author.username), self.body)


class _Pipeline(msgspec.Struct):
    id: int
    project_id: int
    sha: str
    ref: str


class _MergeRequest(msgspec.Struct):
    state: str
    sha: str | None
    source_branch: str
    target_branch: str
    source_project_id: int | None
    target_project_id: int
    head_pipeline: _Pipeline | None = None


class _Project(msgspec.Struct):
    http_url_to_repo: str


class _Member(msgspec.Struct):
    access_level: int
    state: str


class _Branch(msgspec.Struct):
    protected: bool


class _Job(msgspec.Struct):
    id: int
    name: str
    status: str
    web_url: str
    artifacts_file: dict[str, object] | None = None


class GitLab(Forge):
    git_user = "oauth2"
    # A pipeline runs as whoever pushed, and in the parent project if that is a member. A project can switch the second
    # off, but the fork's jobs would still act as our account.
    why_no_push_to_forks = (
        "a push to the fork would make GitLab run the fork's CI file with this job's rights"
    )

    def __init__(self, api: Api, repository: str) -> None:
        super().__init__(api)
        self.repository = repository
        self._path = f"/projects/{quote(repository, safe='')}"

    def own_login(self) -> str:
        return self.api.get("/user", _User).username

    def _merge_request(self, number: int) -> _MergeRequest:
        return self.api.get(f"{self._path}/merge_requests/{number}", _MergeRequest)

    def pull_request(self, number: int) -> PullRequest:
        request = self._merge_request(number)
        return PullRequest(
            number=number,
            is_open=request.state == "opened",
            head=request.sha or "",
            branch=request.source_branch,
            source_id=request.source_project_id,
            is_from_fork=request.source_project_id != request.target_project_id,
            allows_maintainers=False,
            base_branch=request.target_branch,
        )

    def clone_url(self, repository_id: int | None = None) -> str:
        path = self._path if repository_id is None else f"/projects/{repository_id}"
        return self.api.get(path, _Project).http_url_to_repo

    def may_write(self, account: Account) -> bool:
        try:
            member = self.api.get(f"{self._path}/members/all/{account.id}", _Member)
        except Refused as refused:
            if refused.status != 404:
                raise
            return False
        return member.access_level >= _DEVELOPER and member.state == "active"

    def is_protected(self, branch: str) -> bool:
        return self.api.get(f"{self._path}/repository/branches/{quote(branch, safe='')}", _Branch).protected

    def runs(self, pull: PullRequest) -> Runs:
        pipeline = self._merge_request(pull.number).head_pipeline
        # A pipeline for merged results has the id of the merge. Its bundles tell which commit it measured.
        if not pipeline or (pipeline.sha != pull.head and not pipeline.ref.endswith("/merge")):
            return Runs()
        project = f"/projects/{pipeline.project_id}"  # A fork runs its own pipelines.
        try:
            pages = list(self.api.pages(f"{project}/pipelines/{pipeline.id}/jobs", list[_Job], per_page=100))
        except Refused as refused:
            if not pull.is_from_fork or refused.status not in (403, 404):
                raise
            return Runs()
        jobs = [job for page in pages for job in page if job.name.startswith(ARTIFACT_PREFIX)]
        artifacts = (
            Artifact(job.name, f"{project}/jobs/{job.id}/artifacts", job.web_url)
            for job in jobs
            if job.artifacts_file
        )
        return Runs(tuple(artifacts), is_running=any(job.status in _UNFINISHED for job in jobs))

    def _notes(self, number: int) -> str:
        return f"{self._path}/merge_requests/{number}/notes"

    def comments(self, number: int) -> list[Comment]:
        pages = self.api.pages(self._notes(number), list[_Note], sort="asc", per_page=100)
        # A system note quotes other people's titles under its author's name, and an internal one is private.
        return [note.to_comment() for page in pages for note in page if not note.system and not note.internal]

    def post(self, number: int, body: str) -> Comment:
        return self.api.send("POST", self._notes(number), {"body": body}, _Note).to_comment()

    def edit(self, number: int, comment: Comment, body: str) -> None:
        self.api.send("PUT", f"{self._notes(number)}/{comment.id}", {"body": body}, _Note)

    def delete(self, number: int, comment: Comment) -> None:
        self.api.delete(f"{self._notes(number)}/{comment.id}")
