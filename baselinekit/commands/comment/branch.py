"""A pull request's branch in a scratch clone: reading what it records, and recording more in it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from baselinekit.commands.audit import audit
from baselinekit.commands.record import record_from_bundles
from baselinekit.engine.propose import RecordOptions
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.errors import BaselineError
from baselinekit.forges.forge import Forge, PullRequest
from baselinekit.git.trees import INDEX
from baselinekit.git.untrusted import BASE, UntrustedClone
from baselinekit.model.choice import Choice
from baselinekit.model.entries import Entry
from baselinekit.model.keys import Key
from baselinekit.project import Project
from baselinekit.review import entries
from baselinekit.review.drafts import update_block
from baselinekit.wording import counted, first_few


class Branch:
    def __init__(self, forge: Forge, pull: PullRequest, clone: UntrustedClone) -> None:
        self._forge, self._pull, self._clone = forge, pull, clone
        self._url = forge.clone_url()
        clone.fetch(self._url, pull.head, pull.base_branch)

    def _project(self) -> Project:
        """A new one each time, since a project remembers HEAD."""
        return Project.find(self._clone.root)

    def history_up_to(self, commit: str) -> tuple[list[Entry], list[str]]:
        """The baselines that the branch moves, and what `audit` says. No bundle has a say in either."""
        try:
            project = self._project()
            moved = entries.of_range(project, *project.git.resolve_range(f"{BASE}..{commit}"))
            # Without git-lfs, every object would look lost.
            problems = () if self._uses_lfs else audit(project, commit, excluded=[BASE]).problems
        except BaselineError as error:
            return [], [str(error)]
        return [each for each in moved if each.verdict.moves_ref], [problem.text for problem in problems]

    @cached_property
    def _uses_lfs(self) -> bool:
        try:
            return self._project().worktree.config.lfs
        except BaselineError:
            return False  # `history_up_to` tells of it.

    @cached_property
    def why_not_writable(self) -> str:
        """Empty if a push is worth trying."""
        pull = self._pull
        if pull.source_id is None:
            return "the fork that the branch was in has been deleted"
        if pull.is_from_fork and self._forge.why_no_push_to_forks:
            return self._forge.why_no_push_to_forks
        if pull.is_from_fork and not pull.allows_maintainers:
            return "the branch is in a fork that does not allow edits from maintainers"
        # The token may have rights there that the person who replied has not.
        if not pull.is_from_fork and self._forge.is_protected(pull.branch):
            return "the branch is protected"
        if self._uses_lfs:
            return "the store is in Git LFS, and this job runs no filter of git's"
        return ""

    def record(
        self, reasons: Mapping[Key, str], bundles: Sequence[Path], logins: Sequence[str], own_login: str
    ) -> str:
        """Commit these keys as accepted by `logins`. Returns the commit."""
        project, head = self._project(), self._pull.head
        with Session(project, RunnerOptions(may_run_code=False)) as session:
            choice, options = Choice(keys=frozenset(reasons)), RecordOptions(reviewed=reasons)
            outcome = record_from_bundles(session, bundles, choice, options, of_commit=head).in_public()
        if outcome.failed:
            errors = [
                f"{result.key}: {result.detail}"
                for result in outcome.results
                if result.failed and result.detail
            ]
            raise BaselineError(" ".join([*(problem.text for problem in outcome.problems), *errors]))
        if left_out := reasons.keys() - {result.key for result in outcome.results if not result.held}:
            raise BaselineError(f"the bundles give nothing to record for {first_few(sorted(left_out))}.")
        staged = project.git.changes(head, INDEX)
        if not staged:
            raise BaselineError("the store already has what the bundles measured.")
        for change in staged:
            if change.is_link or not change.path.startswith(f"{project.store}/"):
                raise BaselineError(
                    f"{change.path} is a link, or lies outside the store. Make it a plain file."
                )

        message_file = project.git.folder / "COMMIT_EDITMSG"
        trailers = "".join(f"Accepted-by: {login}\n" for login in logins)
        message_file.write_text(
            f"Record {counted(len(reasons), 'key')} as CI measured\n\n{trailers}", "utf-8"
        )
        update_block(project, message_file, amending=False, fill_if_empty=False)
        commit = self._clone.commit(
            message_file, author=self._person(logins[0]), committer=self._person(own_login)
        )
        for problem in audit(self._project(), commit, excluded=[head]).problems:
            raise BaselineError(problem.text)
        return commit

    def _person(self, login: str) -> tuple[str, str]:
        """Nobody's real address is committed."""
        return login, f"{login}@users.noreply.{urlsplit(self._url).hostname}"

    def push(self) -> None:
        pull = self._pull
        url = self._forge.clone_url(pull.source_id) if pull.is_from_fork else self._url
        self._clone.push(url, pull.branch, replacing=pull.head)
