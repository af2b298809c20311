"""Where the block goes in a commit message."""

import re

from baselinekit.review.block import BLOCK

_TRAILER = r"[\w-]+\s?: |\(cherry picked from commit |[ \t]+\S"
_GENERATED = ("Signed-off-by: ", "(cherry picked from commit ")


class Message:
    def __init__(self, text: str, comment: str | None) -> None:
        """`comment` starts the lines that git will strip, if it will strip any."""
        cut = re.search(r"(?m)^\S+ -{24} >8 -{24}$", text)
        self.own, below = (text[: cut.start()], text[cut.start() :]) if cut else (text, "")
        self._comment = comment
        lines = re.sub(rf"[ \t]*{BLOCK}[ \t]*\n?\n?", "", self.own).split("\n")
        end = len(lines)
        while end and (not lines[end - 1].strip() or self._is_comment(lines[end - 1])):
            end -= 1
        self._lines, self._tail = lines[:end], "\n".join(lines[end:]).lstrip("\n") + below

    def _is_comment(self, line: str) -> bool:
        return self._comment is not None and line.startswith(self._comment)

    @property
    def subject(self) -> str:
        """Empty if git would take the message, without its block, for empty."""
        said = (line.strip() for line in self._lines if not self._is_comment(line))
        return next((line for line in said if line and not line.startswith("Signed-off-by: ")), "")

    def with_block(self, block: str) -> str:
        """The message with `block` in place of any that it had, above its trailers."""
        start = len(self._lines)
        while start and self._lines[start - 1].strip():
            start -= 1
        last = [line for line in self._lines[start:] if not self._is_comment(line)]
        are_trailers = all(re.match(_TRAILER, line) for line in last) and not "".join(last[:1]).startswith(
            (" ", "\t")
        )
        if not (start and (are_trailers or any(line.startswith(_GENERATED) for line in last))):
            start = len(self._lines)
        body, trailers = "\n".join(self._lines[:start]).rstrip(), "\n".join(self._lines[start:])
        text = "\n\n".join([body, *filter(None, [block, trailers])])
        return f"{text}\n\n{self._tail}" if self._tail else f"{text}\n"
