"""A pull request's comment, and the answers to replies.

Forges find mentions, references and emoji after they have read Markdown's escapes and entities. So whatever text comes
from a pull request stands in a fenced block, and nowhere else.
"""

import re
import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from baselinekit.model import unguarded
from baselinekit.model.entries import Entry
from baselinekit.model.keys import Key
from baselinekit.model.results import Outcome
from baselinekit.model.shadows import Cause
from baselinekit.model.summaries import GroupSummary, Summary
from baselinekit.model.verdict import Verdict
from baselinekit.model.witnesses import Witness
from baselinekit.reports import text, witnesses
from baselinekit.wording import counted

ACCEPT = "/baselinekit accept"
PLACEHOLDER = "REASON"
GLOB_SEPARATOR = "|"
"""No key can hold it."""
MOST_BYTES = 64_000
"""With its marker, a comment stays within GitHub's 65,536 characters. GitLab and Gitea take more."""
MOST_KEYS = 8
MOST_GLOBS = 40
MOST_PROBLEMS = 10
_COMMIT = 'git commit -m "Record the baselines" -m "$(baselinekit message)"'
"""It writes the review block where no hook is installed."""
_LONGEST_TEXT = 600
_WIDTH = 92
_CAUSES: dict[Cause | None, str] = {
    Cause.LOGIC: ": the logic changed",
    Cause.PRECISION: ": same logic, other precision",
    Cause.ROUNDING: ": same logic, but rounding beyond the stated tolerance",
}


@dataclass(frozen=True, kw_only=True)
class Offer:
    """Keys that can be recorded together."""

    patterns: Sequence[str]
    files: Sequence[str]
    """The names of the bundles that have them."""


@dataclass(frozen=True, kw_only=True)
class Contents:
    commit: str
    summary: Summary | None = None
    """Of all the commit's bundles. None if it has none."""
    offers: Mapping[Key, Offer] = field(default_factory=dict)
    """By the first key of each group, and by the first outdated one."""
    pages: Sequence[str] = ()
    """Where the bundles can be downloaded."""
    recorded: Sequence[Entry] = ()
    """The baselines that the pull request's commits move."""
    problems: Sequence[str] = ()
    """Besides those that `verify` found."""
    why_no_replies: str = ""
    witnesses: Sequence[Witness] = ()
    """What `compare` found against the merge base."""


class Answer(NamedTuple):
    sentence: str
    """Our own Markdown."""
    details: Sequence[str]
    """Anybody's text: the reply, and what more there is to say."""


def summary_of(outcome: Outcome, fixtures_to_record: Iterable[str]) -> Summary:
    outcome = outcome.in_public()
    by_key = {result.key: result for result in outcome.results}
    groups = (
        GroupSummary(
            verdict=group.verdict,
            cause=group.cause,
            origin=f"{group.origin}. {text.edits_line(group)}" if group.edits else group.origin,
            is_only_renamed=all(by_key[key].is_only_renamed for key in group.keys),
            drifts=tuple((key, by_key[key].drift) for key in group.keys),
            first_operation=tuple(text.operation_lines(group.first_operation)),
        )
        for group in outcome.groups
    )
    to_count = [result for result in outcome.results if not (result.held or result.renamed_to)]
    outdated = set(fixtures_to_record) - {each.key.fixture for each in outcome.results if each.failed}
    return Summary(
        counts=dict(Counter(result.verdict for result in to_count if not result.is_only_renamed)),
        renamed=sum(result.is_only_renamed for result in to_count),
        held=sum(bool(result.held) for result in outcome.results),
        groups=tuple(groups),
        problems=tuple(problem.text for problem in outcome.problems),
        outdated=tuple(
            each.key for each in outcome.having(Verdict.UNCHANGED) if each.key.fixture in outdated
        ),
        unguarded=unguarded.describe(outcome.unguarded) if outcome.unguarded else "",
    )


def comment(contents: Contents) -> str:
    summary = contents.summary or Summary(counts={})
    problems = [*contents.problems, *summary.problems]
    opening = [f"### Baselines: {_headline(contents, len(problems))}", _introduction(contents)]
    if problems:
        shown = [line for problem in problems[:MOST_PROBLEMS] for line in _wrapped(problem)]
        opening += ["#### Problems", fenced([*shown, *_more(len(problems) - MOST_PROBLEMS, "problem")])]
    to_accept = [_group(group, contents) for group in summary.groups]
    if summary.outdated:
        offer = contents.offers.get(Key(summary.outdated[0]))
        heading = f"#### {counted(len(summary.outdated), 'unchanged key')} to record again"
        to_accept.append("\n\n".join([heading, *_how_to_accept(offer, contents, needs_reason=False)]))
    recorded = _recorded(contents.recorded)
    closing = ["#### Not guarded", fenced(_wrapped(summary.unguarded))] if summary.unguarded else []
    found = [witness_section(witness) for witness in contents.witnesses]
    closing = [*_within(found, MOST_BYTES // 4, "finding", "The job's log has them."), *closing]
    room = MOST_BYTES - _size([*opening, *closing])
    # Neither may crowd the other out.
    to_accept = _within(to_accept, room - min(_size(recorded), room // 4), "group", "The job's log has them.")
    recorded = _within(recorded, room - _size(to_accept), "reason", "`baselinekit log` has them.")
    return "\n\n".join([*opening, *to_accept, *recorded, *closing])


def witness_section(witness: Witness) -> str:
    parts = [
        f"#### {witnesses.title(witness)}",
        fenced(line[:_LONGEST_TEXT] for line in witnesses.facts(witness)),
    ]
    if script := witnesses.script_lines(witness):
        code = fenced((line[:_LONGEST_TEXT] for line in script), "python")
        parts += ["<details><summary>A script that shows it</summary>", code, "</details>"]
    return "\n\n".join(parts)


def answers(said: Sequence[Answer]) -> str:
    sections = []
    for sentence, details in said:
        sections.append(f"{sentence}\n\n{fenced(line for each in details for line in _wrapped(each))}")
    return "\n\n".join(_within(sections, MOST_BYTES, "answer", "The job's log has them."))


def fenced(lines: Iterable[str], language: str = "text") -> str:
    """GitLab takes a line that begins with a slash for a quick action, and not every version knows every fence."""
    shown = [text.printable(line).replace("\n", "\\n") for line in lines]
    body = "\n".join(f" {line}" if line.startswith("/") else line for line in shown)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`*", body))))
    return f"{fence}{language}\n{body}\n{fence}"


def _headline(contents: Contents, problems: int) -> str:
    parts = ["no results yet"]
    if summary := contents.summary:
        parts = [f"{summary.counts[verdict]} {verdict}" for verdict in Verdict if summary.counts.get(verdict)]
        parts += [
            f"{count} {word}"
            for word, count in (("renamed", summary.renamed), ("held", summary.held))
            if count
        ]
        parts = parts or ["no key was touched"]
    if contents.witnesses:
        parts.append(f"{counted(len(contents.witnesses), 'difference')} on other inputs")
    if contents.recorded:
        parts.append(f"{len(contents.recorded)} recorded")
    return ", ".join([*parts, *([counted(problems, "problem")] if problems else [])])


def _introduction(contents: Contents) -> str:
    if not contents.summary:
        return f"CI has given no bundle for {contents.commit}. If its job is not running, start it or see its log."
    links = [f"[CI's artifacts]({quote(page, safe=':/%')})" for page in contents.pages[:MOST_KEYS]]
    sentences = [
        f"Measured on {contents.commit}.",
        f"The bundles are among {', '.join(links)}." if links else "",
    ]
    if contents.offers and contents.why_no_replies:
        sentences.append(f"A reply cannot accept these keys, because {contents.why_no_replies}.")
    elif len(contents.offers) > 1:
        sentences.append("To accept several groups, put all their lines in one reply.")
    return " ".join(filter(None, sentences))


def _group(group: GroupSummary, contents: Contents) -> str:
    keys = len(group.drifts)
    what = counted(keys, f"{'renamed' if group.is_only_renamed else group.verdict} key")
    if group.verdict is Verdict.ERROR:
        what = f"{counted(keys, 'key')} failed"
    lines = [*_wrapped(group.origin), ""] if group.origin else []
    parts = [f"#### {what}{_CAUSES.get(group.cause, '')}", fenced([*lines, *_keys(group.drifts)])]
    if group.first_operation:
        where, *code = (line[:_LONGEST_TEXT] for line in group.first_operation[:12])
        parts.append(fenced([f"  {where}", *(line.removeprefix("  ") for line in code)], "diff"))
    offer = contents.offers.get(group.keys[0])
    return "\n\n".join([*parts, *_how_to_accept(offer, contents, needs_reason=group.verdict.needs_reason)])


def _how_to_accept(offer: Offer | None, contents: Contents, *, needs_reason: bool) -> list[str]:
    if offer is None:
        return []
    patterns = offer.patterns[:MOST_GLOBS]
    words = ["baselinekit", "record", *patterns, *(word for file in offer.files for word in ("--from", file))]
    command = fenced([shlex.join(words) + (' --reason "..."' if needs_reason else ""), _COMMIT], "sh")
    parts = [
        "To accept this, download the bundle, and run this in a checkout of the branch:",
        command,
    ]
    if not contents.why_no_replies:
        # The globs are made of checked keys, so they hold no backtick or line break.
        reply = f"```text\n{ACCEPT} {GLOB_SEPARATOR.join(patterns)} {PLACEHOLDER}\n```"
        by_hand = (
            "<details><summary>Or download the bundle, and run this in a checkout of the branch</summary>"
        )
        parts = [
            f"To accept this, someone with write access replies, with a reason in place of {PLACEHOLDER}:",
            reply,
            by_hand,
            command,
            "</details>",
        ]
    if len(offer.patterns) > MOST_GLOBS:
        parts.append(f"That names only {MOST_GLOBS} of the group's {len(offer.patterns)} globs.")
    return parts


def _recorded(entries: Sequence[Entry]) -> list[str]:
    by_reason: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_reason[entry.reason].append(entry)
    sections = []
    for reason, members in sorted(by_reason.items(), key=lambda item: not item[0]):
        lines = [*_wrapped(f"Reason: {reason}"), ""] if reason else []
        lines += _keys([(each.key, ", ".join(filter(None, [each.verdict, each.drift]))) for each in members])
        sections.append(fenced(lines))
    if sections:
        sections[0] = f"#### Recorded in this pull request\n\n{sections[0]}"
    return sections


def _keys(rows: Sequence[tuple[str, str]]) -> list[str]:
    """Each row is a key and its drift. Tests have long names that differ at the end, so a fixture is named once."""
    lines, named = [], None
    for key, drift in rows[:MOST_KEYS]:
        if len(key) <= _WIDTH:
            lines.append(key)
            named = None
        else:
            fixture, _, variant = key[:_LONGEST_TEXT].rpartition("/")
            lines += [*(_broken_at_slashes(f"{fixture}/") if fixture != named else ()), f"  {variant}"]
            named = fixture
        lines += _wrapped(drift, indent="    ")
    return [*lines, *_more(len(rows) - MOST_KEYS, "key")]


def _broken_at_slashes(name: str) -> list[str]:
    lines = [""]
    for part in re.findall("[^/]*/", name):
        if len(lines[-1]) + len(part) > _WIDTH and lines[-1]:
            lines.append("  ")
        lines[-1] += part
    return lines


def _more(number: int, noun: str) -> list[str]:
    return [f"and {counted(number, f'more {noun}')}"] if number > 0 else []


def _wrapped(words: str, indent: str = "") -> list[str]:
    shown = text.printable(" ".join(words.split()))
    shown = shown if len(shown) <= _LONGEST_TEXT else f"{shown[:_LONGEST_TEXT]}..."
    return textwrap.wrap(
        shown,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent or "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _size(sections: Iterable[str]) -> int:
    return sum(len(section.encode()) + 2 for section in sections)


def _within(sections: Sequence[str], room: int, noun: str, where: str) -> list[str]:
    """Whole sections only, since a cut could leave a fence open."""
    kept = []
    for section in sections:
        if _size([section]) <= room:
            kept.append(section)
            room -= _size([section])
    if left_out := len(sections) - len(kept):
        kept.append(f"There is no room here for {counted(left_out, f'more {noun}')}. {where}")
    return kept
