"""Where the block goes in a commit message."""

import re

from baselinekit.review.block import without_blocks

_SCISSORS = r"(?m)^\S+ -{24} >8 -{24}$"
"""git drops this line and all below it, such as the diff of `commit -v`."""
_TRAILER = r"[\w-]+\s?: |\(cherry picked from commit |[ \t]+\S"
_TRAILERS_OF_GIT = ("Signed-off-by: ", "(cherry picked from commit ")


class Message:
    def __init__(self, text: str, comment_prefix: str | None) -> None:
        """`comment_prefix` starts the lines that git will strip, if it will strip any."""
        scissors = re.search(_SCISSORS, text)
        self.above_scissors = text[: scissors.start()] if scissors else text
        self._comment_prefix = (
            _chosen_prefix(self.above_scissors) if comment_prefix == "auto" else comment_prefix
        )
        lines = without_blocks(self.above_scissors).split("\n")
        end = len(lines)
        while end and (not lines[end - 1].strip() or self._is_comment(lines[end - 1])):
            end -= 1
        self._lines = lines[:end]
        """What the user wrote, without any block."""
        self._closing_comments = "\n".join(lines[end:]).lstrip("\n") + text[len(self.above_scissors) :]

    def _is_comment(self, line: str) -> bool:
        return self._comment_prefix is not None and line.startswith(self._comment_prefix)

    @property
    def subject(self) -> str:
        """Empty if git would take the message, without its block, for empty."""
        for line in self._lines:
            if line.strip() and not self._is_comment(line) and not line.strip().startswith("Signed-off-by: "):
                return line.strip()
        return ""

    def with_block(self, block: str) -> str:
        """The message with `block` in place of any that it had, above its trailers."""
        start = self._start_of_trailers()
        body, trailers = "\n".join(self._lines[:start]).rstrip(), "\n".join(self._lines[start:])
        text = "\n\n".join([body, *filter(None, [block, trailers])])
        return f"{text}\n\n{self._closing_comments}" if self._closing_comments else f"{text}\n"

    def _start_of_trailers(self) -> int:
        """The first line of the last paragraph if git takes that for trailers, and else the end."""
        start = end = len(self._lines)
        while start and self._lines[start - 1].strip():
            start -= 1
        paragraph = [line for line in self._lines[start:] if not self._is_comment(line)]
        if start == 0 or not paragraph:  # The subject is never a trailer.
            return end
        if any(line.startswith(_TRAILERS_OF_GIT) for line in paragraph):
            return start
        all_are_trailers = all(re.match(_TRAILER, line) for line in paragraph)
        return start if all_are_trailers and not paragraph[0].startswith((" ", "\t")) else end


def _chosen_prefix(text: str) -> str | None:
    """Under `auto`, git takes one that starts none of the message's lines, and ends the text with its comments."""
    last_line = text.rstrip().rpartition("\n")[2]
    return last_line[0] if last_line.startswith(tuple("#;@!$%^&|:")) else None
