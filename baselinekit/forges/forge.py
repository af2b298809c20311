"""What `comment` needs of any forge."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from baselinekit.forges.api import Api

ARTIFACT_PREFIX = "baselinekit"
"""Bundles are looked for in the artifacts whose names begin so."""


@dataclass(frozen=True)
class Account:
    id: int
    login: str


@dataclass(frozen=True)
class Comment:
    id: int
    """Later comments have higher ones."""
    author: Account
    body: str


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    number: int
    is_open: bool
    head: str
    branch: str
    source_id: int | None
    """That of the repository which has the branch. None if it was deleted."""
    is_from_fork: bool
    allows_maintainers: bool
    """Whether they may push to the branch of a fork."""
    base_branch: str


@dataclass(frozen=True)
class Artifact:
    name: str
    api_path: str
    page: str
    """Where a person can download it."""


@dataclass(frozen=True)
class Runs:
    """What CI has done for a pull request's head."""

    artifacts: tuple[Artifact, ...] = ()
    is_running: bool = False


class Forge(ABC):
    git_user: str
    """The name that goes with the token when git logs in."""
    why_no_push_to_forks = ""
    """Empty if a fork's CI file gains nothing from our push."""

    def __init__(self, api: Api) -> None:
        self.api = api

    @abstractmethod
    def own_login(self) -> str:
        """That of the account which the token comments as."""

    @abstractmethod
    def pull_request(self, number: int) -> PullRequest: ...

    @abstractmethod
    def clone_url(self, repository_id: int | None = None) -> str:
        """Of a fork, or else of the repository itself."""

    @abstractmethod
    def may_write(self, account: Account) -> bool: ...

    @abstractmethod
    def is_protected(self, branch: str) -> bool: ...

    @abstractmethod
    def runs(self, pull: PullRequest) -> Runs: ...

    @abstractmethod
    def comments(self, number: int) -> list[Comment]: ...

    @abstractmethod
    def post(self, number: int, body: str) -> Comment: ...

    @abstractmethod
    def edit(self, number: int, comment: Comment, body: str) -> None: ...

    @abstractmethod
    def delete(self, number: int, comment: Comment) -> None: ...
