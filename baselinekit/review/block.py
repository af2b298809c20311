"""The review block as text. Parsing ignores white space, since forges indent and wrap it."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from baselinekit.keys import Verdict

OPEN, CLOSE = "[baselinekit:v1]", "[/baselinekit]"
NO_HASH = "(none)"
MOST_LISTED = 50

BLOCK = rf"{re.escape(OPEN)}((?:(?!{re.escape(OPEN)})[\s\S])*?){re.escape(CLOSE)}"
_VERDICTS = "unchanged|changed|unmeasured|removed|new"
# Once strings are lifted out and white space is gone, only what follows a hash tells where the key ends.
_ITEM = (
    rf'(measured|reason|unlisted)"|({_VERDICTS})([^"]+?)([0-9a-f]{{64}}|{re.escape(NO_HASH)})'
    rf'(?:(")|(?={_VERDICTS}|measured|reason|unlisted|$))'
)


class Entry(NamedTuple):
    key: str
    verdict: Verdict
    sha256: str | None
    reason: str | None = None
    measured: str | None = None
    drift: str | None = None


def render(entries: Iterable[Entry]) -> str:
    listed = sorted(
        entries,
        key=lambda e: (not e.verdict.moves_ref, not e.measured, e.measured or "", e.reason or "", e.key),
    )
    quiet = [entry for entry in listed if not entry.verdict.moves_ref]
    # Drift within tolerance is the last thing to leave out.
    unlisted = {entry.key: entry.verdict for entry in sorted(quiet, key=lambda e: not e.drift)[MOST_LISTED:]}
    lines, measured, reason = [OPEN], None, None
    for entry in (entry for entry in listed if entry.key not in unlisted):
        if entry.measured != measured and entry.verdict not in (Verdict.UNMEASURED, Verdict.REMOVED):
            lines.append(f"measured {_quote(measured := entry.measured)}")
        if entry.reason != reason and entry.verdict.moves_ref:
            lines.append(f"reason {_quote(reason := entry.reason)}")
        lines += [f"{entry.verdict} {entry.key}", f"  {entry.sha256 or NO_HASH}"]
        if entry.drift:
            lines.append(f"  {_quote(entry.drift)}")
    if unlisted:
        counts = sorted(Counter(unlisted.values()).items())
        lines.append(
            f"unlisted {_quote(', '.join(f'{number} more {verdict}' for verdict, number in counts))}"
        )
    return "\n".join([*lines, CLOSE]) if listed else ""


def _quote(text: str | None) -> str:
    quoted = json.dumps(text or "", ensure_ascii=False)
    quoted = re.sub(r"\[(?=/?baselinekit)", r"\\u005b", quoted)
    return "".join(
        character if character.isprintable() else json.dumps(character)[1:-1] for character in quoted
    )


def parse(message: str) -> list[Entry]:
    """The entries of every block in a message, and of the one-line JSON form."""
    return [
        *(entry for body in re.findall(BLOCK, message) for entry in _entries(body)),
        *parse_json_form(message),
    ]


def _entries(body: str) -> Iterator[Entry]:
    parts = re.split(r'(?s)"((?:[^"\\]|\\\s*.)*)"', body)
    strings = map(_unquote, parts[1::2])
    said: dict[str, str | None] = {}
    bare = '"'.join("".join(part.split()) for part in parts[::2])
    for label, word, key, sha256, has_drift in re.findall(_ITEM, bare):
        if label:
            said[label] = next(strings, None)
            continue
        verdict = Verdict(word)
        yield Entry(
            key,
            verdict,
            None if sha256 == NO_HASH else sha256,
            said.get("reason") if verdict.moves_ref else None,
            None if verdict in (Verdict.UNMEASURED, Verdict.REMOVED) else said.get("measured"),
            next(strings, None) if has_drift else None,
        )


def _unquote(text: str) -> str | None:
    mended = re.sub(r"\\\\|\\(?:\s*u(?:\s*\w){4}|\s+.)", lambda escape: "".join(escape[0].split()), text)
    with suppress(ValueError):
        text = json.loads('"' + re.sub(r"[ \t]*\r?\n\s*", " ", mended) + '"', strict=False)
    return text or None


def parse_json_form(message: str) -> list[Entry]:
    """The entries of a line such as `Review reasons: {"key": {"reason", "sha256", "verdict"}}`."""
    if start := re.search(r"Review\s+reasons:\s*(?=\{)", message):
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            table, _ = json.JSONDecoder(strict=False).raw_decode(message, start.end())
            return [
                Entry(
                    key,
                    Verdict(row["verdict"]),
                    row["sha256"] and str(row["sha256"]),
                    str(row.get("reason") or "") or None,
                )
                for key, row in table.items()
            ]
    return []


def same_words(a: str | None, b: str | None) -> bool:
    return "".join((a or "").split()) == "".join((b or "").split())
