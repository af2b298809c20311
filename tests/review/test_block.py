import random
import textwrap

import pytest

from baselinekit.keys import Verdict
from baselinekit.review import block
from baselinekit.review.block import Entry
from baselinekit.review.messages import Message

PIECES = [
    '"',
    "\\",
    "\n",
    "#1",
    " ",
    "é",
    "数",
    "🙂",
    "\x1b",
    "\u2028",
    "[/baselinekit]",
    "[baselinekit:v1]",
    "new ",
    "reason",
    "a",
]


def entries(rng):
    def words():
        return "x" + "".join(rng.choices(PIECES, k=rng.randrange(60))) + "x"

    for number in range(rng.randrange(1, 8)):
        verdict = rng.choice([v for v in Verdict if v is not Verdict.ERROR])
        key = f"cpu/{rng.choice(['new', 'changed/reason', 'a-b' * 30])}/{number}{rng.choice(['abc', 'new', '-'])}"
        yield Entry(
            key,
            verdict,
            None if verdict is Verdict.REMOVED else rng.randbytes(32).hex(),
            rng.choice([None, words()]) if verdict.moves_ref else None,
            None
            if verdict in (Verdict.REMOVED, Verdict.UNMEASURED)
            else rng.choice([None, "cpu", "cuda H100"]),
            rng.choice([None, words()]),
        )


@pytest.mark.parametrize("seed", range(4))
def test_blocks_come_back_whole_even_when_wrapped_or_indented(seed):
    rng = random.Random(seed)
    for _ in range(100):
        written = sorted(entries(rng))
        text = block.render(written)
        assert sorted(block.parse(text)) == sorted(block.parse(textwrap.indent(text, "    "))) == written
        assert not any(line.startswith("#") for line in text.split("\n"))
        for wrapped in (
            textwrap.fill(text, 72),
            "\n".join(textwrap.fill(line, 72) for line in text.split("\n")),
        ):
            read = sorted(block.parse(wrapped))
            assert [entry[:3] for entry in read] == [entry[:3] for entry in written]
            assert all(block.same_words(a.reason, b.reason) for a, b in zip(read, written, strict=True))


def test_a_mangled_block_never_crashes_the_parser():
    rng = random.Random(0)
    for _ in range(500):
        text = block.render(entries(rng))
        at = rng.randrange(len(text))
        found = block.parse(text[:at] + rng.choice(PIECES) + text[at + rng.randrange(40) :])
        assert all(entry.sha256 is None or len(entry.sha256) == 64 for entry in found)


def test_past_fifty_quiet_keys_there_is_a_count():
    quiet = [Entry(f"cpu/q{n}/default", Verdict.UNCHANGED, "0" * 64) for n in range(60)]
    moved = [Entry(f"cpu/m{n}/default", Verdict.CHANGED, "1" * 64, "why") for n in range(60)]
    text = block.render(quiet + moved)
    assert (len(block.parse(text)), text.count('"why"')) == (110, 1)
    assert 'unlisted "10 more unchanged"' in text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("fix: one\n", "fix: one\n\nB\n"),
        ("One\n\nNote: not all\nof this is trailers\n", "One\n\nNote: not all\nof this is trailers\n\nB\n"),
        ("One\n\nCc: a\n  b\n# Help\n", "One\n\nB\n\nCc: a\n  b\n\n# Help\n"),
        ("One\n\n(cherry picked from commit 1)\n", "One\n\nB\n\n(cherry picked from commit 1)\n"),
        ("One\n\n[baselinekit:v1]\nold\n[/baselinekit]\n\nMore\n", "One\n\nMore\n\nB\n"),
    ],
)
def test_the_block_goes_above_trailers_and_comments(before, after):
    assert Message(before, "#").with_block("B") == after
