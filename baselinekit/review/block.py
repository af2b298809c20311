"""The review block as text. Parsing ignores white space, since forges indent and wrap it."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from baselinekit.config import Config
from baselinekit.model.entries import Entry
from baselinekit.model.keys import Key
from baselinekit.model.verdict import Verdict
from baselinekit.review import BLOCK_END, BLOCK_START, counts

NO_HASH = "(none)"
MOST_LINES_IF_NOTHING_MOVED = 10

BLOCK = rf"{re.escape(BLOCK_START)}((?:(?!{re.escape(BLOCK_START)})[\s\S])*?){re.escape(BLOCK_END)}"
_STRING = r'(?s)"((?:[^"\\]|\\\s*.)*)"'
_LABELS = "measured|reason|unlisted|counted"
_VERDICTS = "|".join(verdict for verdict in Verdict if verdict is not Verdict.ERROR)
_WORD = rf'(?<!\S)({_LABELS}|{_VERDICTS}|"+|\S+/\S+|[0-9a-f]+|{re.escape(NO_HASH)})(?!\S)'
# This reads a block without white space, in which each string has shrunk to one quotation mark. There, only what
# follows a hash tells where the key ends.
_ITEM = (
    rf'(?P<label>{_LABELS})"'
    rf'|(?P<verdict>{_VERDICTS})(?P<key>[^"]+?)(?P<sha256>[0-9a-f]{{64}}|{re.escape(NO_HASH)})'
    rf'(?:(?P<drift>")|(?={_VERDICTS}|{_LABELS}|$))'
)


def render(
    entries: Iterable[Entry],
    list_unchanged: int = Config().list_unchanged,
    file_of: Callable[[Key], str] = lambda key: key.fixture,
) -> str:
    """Empty if there are no entries. It lists that many of the keys that did not move, and counts the rest."""
    ordered = sorted(entries, key=_place_in_block)
    if not ordered:
        return ""
    new = [entry for entry in ordered if entry.verdict is Verdict.NEW]
    start = [BLOCK_START]
    if len(new) > counts.MOST_NEW_KEYS:
        start += (f"counted {_quote(str(each))}" for each in counts.by_file(new, file_of))
        ordered = [entry for entry in ordered if entry.verdict is not Verdict.NEW]
    # Drift within tolerance is the last thing to leave out.
    unmoved = sorted(
        (entry for entry in ordered if not entry.verdict.moves_ref),
        key=lambda entry: (entry.verdict is not Verdict.FAILING, not entry.drift),
    )
    unlisted = set(unmoved[list_unchanged:])
    end = [BLOCK_END]
    if unlisted:
        numbers = sorted(Counter(entry.verdict for entry in unlisted).items())
        end.insert(
            0, "unlisted " + _quote(", ".join(f"{number} more {verdict}" for verdict, number in numbers))
        )
    listed = list(_lines(entry for entry in ordered if entry not in unlisted))
    if len(unmoved) == len(ordered) and 1 + len(listed) + len(end) > MOST_LINES_IF_NOTHING_MOVED:
        listed = _one_line_for_each_entry(listed)
    return "\n".join([*start, *listed, *end])


def _one_line_for_each_entry(lines: list[str]) -> list[str]:
    """Only the first `measured` keeps a line of its own."""
    joined: list[str] = []
    for line in lines:
        if line.startswith(" ") or (len(joined) > 1 and _is_only_a_label(joined[-1])):
            joined[-1] += f" {line.lstrip()}"
        else:
            joined.append(line)
    return joined


def _is_only_a_label(line: str) -> bool:
    return re.sub(_STRING, "", line) == "measured "


def _place_in_block(entry: Entry) -> tuple[object, ...]:
    """Moved refs first, and entries together that share a `measured` or a `reason` line."""
    return (
        not entry.verdict.moves_ref,
        entry.verdict
        is Verdict.FAILING,  # Last, where a reader that does not know the word loses nothing else.
        not entry.measured,
        entry.measured or "",
        entry.reason or "",
        entry.key,
    )


def _lines(entries: Iterable[Entry]) -> Iterator[str]:
    measured = reason = previous = None
    for entry in entries:
        is_first_failing = entry.verdict is Verdict.FAILING and previous is not Verdict.FAILING
        previous = entry.verdict
        if _has_measurement(entry.verdict) and (entry.measured != measured or is_first_failing):
            measured = entry.measured
            yield f"measured {_quote(measured)}"
        if entry.verdict.moves_ref and entry.reason != reason:
            reason = entry.reason
            yield f"reason {_quote(reason)}"
        yield f"{entry.verdict} {entry.key}"
        yield f"  {entry.sha256 or NO_HASH}"
        if entry.drift:
            yield f"  {_quote(entry.drift)}"


def _has_measurement(verdict: Verdict) -> bool:
    return verdict not in (Verdict.UNMEASURED, Verdict.REMOVED)


def _quote(text: str | None) -> str:
    """As a JSON string that holds no control character and nothing like the block's markers."""
    quoted = re.sub(r"\[(?=/?baselinekit)", r"\\u005b", json.dumps(text or "", ensure_ascii=False))
    return "".join(
        character if character.isprintable() else json.dumps(character)[1:-1] for character in quoted
    )


def in_encoding(block: str, encoding: str) -> str:
    """With a JSON escape for each character that the encoding lacks."""
    return "".join(each if each.encode(encoding, "ignore") else json.dumps(each)[1:-1] for each in block)


def without_blocks(message: str) -> str:
    """The user's prose stays, also where it stands between markers."""

    def prose_in(match: re.Match[str]) -> str:
        body = match[1]
        # Strings may span lines, and hold any words.
        masked = re.sub(_STRING, lambda string: re.sub(r"\S", '"', string[0]), body)
        lines = zip(body.split("\n"), masked.split("\n"), strict=True)
        prose = [line for line, words in lines if len(re.sub(_WORD, "", words).split()) > 1]
        if not any(_entries(body)) and re.search(r"\w", re.sub(_WORD, "", masked)):
            return match[0]
        return "".join(f"{line}\n" for line in prose)

    return re.sub(rf"[ \t]*{BLOCK}[ \t]*\n?\n?", prose_in, message)


def parse(message: str) -> list[Entry]:
    """The entries of every block in a message, and of the one-line JSON form."""
    in_blocks = [entry for body in re.findall(BLOCK, message) for entry in _entries(body)]
    return in_blocks + parse_json_form(message)


def parse_counts(message: str) -> set[counts.Count]:
    """What the blocks in a message say of new keys that they do not list."""
    found = set()
    for body in re.findall(BLOCK, message):
        pieces = re.split(_STRING, body)
        for before, string in zip(pieces[::2], pieces[1::2], strict=False):
            if "".join(before.split()).endswith("counted") and (
                count := counts.parse(_unquote(string) or "")
            ):
                found.add(count)
    return found


def _entries(body: str) -> Iterator[Entry]:
    pieces = re.split(_STRING, body)
    strings = map(_unquote, pieces[1::2])
    without_strings = '"'.join("".join(piece.split()) for piece in pieces[::2])
    labelled: dict[str, str | None] = {}
    for item in re.finditer(_ITEM, without_strings):
        if item["label"]:
            labelled[item["label"]] = next(strings, None)
            continue
        verdict = Verdict(item["verdict"])
        yield Entry(
            Key(item["key"]),
            verdict,
            sha256=None if item["sha256"] == NO_HASH else item["sha256"],
            reason=labelled.get("reason") if verdict.moves_ref else None,
            measured=labelled.get("measured") if _has_measurement(verdict) else None,
            drift=next(strings, None) if item["drift"] else None,
        )


def _unquote(text: str) -> str | None:
    # Wrapping may have broken a line anywhere, even inside an escape.
    whole_escapes = re.sub(
        r"\\\\|\\(?:\s*u(?:\s*\w){4}|\s+.)", lambda escape: "".join(escape[0].split()), text
    )
    one_line = re.sub(r"[ \t]*\r?\n\s*", " ", whole_escapes)
    with suppress(ValueError):
        text = json.loads(f'"{one_line}"', strict=False)
    return text or None


def parse_json_form(message: str) -> list[Entry]:
    """The entries of a line such as `Review reasons: {"key": {"reason", "sha256", "verdict"}}`."""
    start = re.search(r"Review\s+reasons:\s*(?=\{)", message)
    if start:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            table, _ = json.JSONDecoder(strict=False).raw_decode(message, start.end())
            return [
                Entry(
                    Key(key),
                    Verdict(row["verdict"]),
                    _text_or_none(row["sha256"]),
                    _text_or_none(row.get("reason")),
                )
                for key, row in table.items()
            ]
    return []


def _text_or_none(value: object) -> str | None:
    return str(value) if value else None


def same_words(one: str | None, other: str | None) -> bool:
    return "".join((one or "").split()) == "".join((other or "").split())
