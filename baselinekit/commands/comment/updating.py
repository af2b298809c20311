"""Bringing one pull request up to date. It does nothing twice, so any event may start it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from baselinekit.commands.comment.accepting import accept
from baselinekit.commands.comment.branch import Branch
from baselinekit.commands.comment.results import Results
from baselinekit.commands.comment.thread import Thread
from baselinekit.errors import BaselineError
from baselinekit.forges.forge import Forge, PullRequest
from baselinekit.git.untrusted import Login, untrusted_clone
from baselinekit.reports import comment
from baselinekit.scratch import scratch_folder

_SECONDS_BETWEEN_LOOKS = 20
_SECONDS_FOR_CI_TO_START = 60


@dataclass(frozen=True, kw_only=True)
class CommentOptions:
    bundles: Sequence[Path] = ()
    """To take instead of CI's artifacts."""
    account: str | None = None
    wait_minutes: float = 0


def update(forge: Forge, number: int, options: CommentOptions) -> Iterator[str]:
    """Yields what to tell the job's log."""
    own_login = options.account or forge.own_login()
    _wait_for_ci(forge, number, options.wait_minutes)
    pull = forge.pull_request(number)
    if not pull.is_open:
        yield f"Pull request {number} is closed, so nothing was done."
        return
    login = Login(forge.git_user, forge.api.token, forge.api.certificates)
    with scratch_folder() as scratch, untrusted_clone(scratch / "clone", login) as clone:
        results = _results(forge, pull, options.bundles, scratch)
        branch = Branch(forge, pull, clone)
        thread = Thread(forge.comments(number), own_login)

        def post(marker: str, text: str) -> None:
            _post(forge, number, f"{marker}\n\n{text}", own_login)

        acceptance = accept(forge, pull, thread, results, branch, own_login)
        yield from acceptance.log
        if acceptance.answers:
            answers = [each._replace(details=_without(scratch, each.details)) for each in acceptance.answers]
            post(thread.answer_marker(), comment.answers(answers))
            yield from (f"{each.details[0]}\n  {each.sentence.replace('**', '')}" for each in answers)
        if acceptance.pushed:
            results = Results(acceptance.pushed)
        elif forge.pull_request(number).head != pull.head:
            yield f"Pull request {number} was pushed to meanwhile, so its comment is left to the next job."
            return

        contents = _contents(results, branch)
        text = comment.comment(replace(contents, problems=_without(scratch, contents.problems)))
        yield from results.problems
        marker = thread.report_marker(results.fingerprint)
        if not thread.reports:
            post(marker, text)
        # On GitLab, each edit starts this job again.
        elif thread.reports[0].body.split() != f"{marker} {text}".split():
            forge.edit(number, thread.reports[0], f"{marker}\n\n{text}")
        for duplicate in thread.reports[1:]:
            forge.delete(number, duplicate)
        yield f"The comment on pull request {number} shows {results.commit[:12]}."


def _wait_for_ci(forge: Forge, number: int, minutes: float) -> None:
    start = time.monotonic()
    while (waited := time.monotonic() - start) < minutes * 60:
        pull = forge.pull_request(number)
        if not pull.is_open:
            return
        runs = forge.runs(pull)
        if not runs.is_running and (runs.artifacts or waited > _SECONDS_FOR_CI_TO_START):
            return
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _results(forge: Forge, pull: PullRequest, bundles: Sequence[Path], scratch: Path) -> Results:
    results = Results(pull.head)
    for path in bundles:
        results.add_bundle(path)
    if not bundles:
        for number, artifact in enumerate(sorted(forge.runs(pull).artifacts, key=lambda each: each.name)):
            results.add_artifact(forge.api, artifact, scratch / f"artifact-{number}")
    return results


def _contents(results: Results, branch: Branch) -> comment.Contents:
    recorded, problems = branch.history_up_to(results.commit)
    offers = results.offers()
    return comment.Contents(
        commit=results.commit,
        summary=results.summary,
        offers=offers,
        pages=results.pages,
        recorded=recorded,
        witnesses=results.witnesses,
        problems=[*results.problems, *problems],
        why_no_replies=branch.why_not_writable if offers else "",
    )


def _without(scratch: Path, texts: Sequence[str]) -> list[str]:
    """The runner's folders are nobody's business, and their names differ from job to job."""
    return [text.replace(f"{scratch}/clone", ".").replace(f"{scratch}/", "") for text in texts]


def _post(forge: Forge, number: int, body: str, own_login: str) -> None:
    posted = forge.post(number, body)
    if posted.author.login.lower() != own_login.lower():
        forge.delete(number, posted)  # No later job would know it for ours.
        raise BaselineError(
            f"the token comments as {posted.author.login}, not as {own_login}. "
            f"Add --account '{posted.author.login}'."
        )
