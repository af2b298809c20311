"""Many new keys as one line for each file, so that the commit which adopts a suite has a message that can be read."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from baselinekit.files import sha256
from baselinekit.model.entries import Entry
from baselinekit.model.keys import Key

MOST_NEW_KEYS = 50
"""That a block lists one by one."""


@dataclass(frozen=True)
class Count:
    number: int
    file: str = field(compare=False)
    """A forge may have wrapped it. The hash covers the keys' names."""
    sha256: str
    """Of a line `KEY SHA256` for each of the keys, in their order."""

    def __str__(self) -> str:
        return f"{self.number} new in {self.file}, sha256 {self.sha256}"

    def is_of(self, file: str) -> bool:
        return "".join(self.file.split()) == "".join(file.split())


def by_file(new: Iterable[Entry], file_of: Callable[[Key], str]) -> list[Count]:
    lines = defaultdict(list)
    for entry in new:
        lines[file_of(entry.key)].append(f"{entry.key} {entry.sha256}\n")
    return [Count(len(each), file, sha256("".join(sorted(each)))) for file, each in sorted(lines.items())]


def parse(text: str) -> Count | None:
    match = re.fullmatch(r"(\d{1,9})newin(.+),sha256([0-9a-f]{64})", "".join(text.split()))
    return Count(int(match[1]), match[2], match[3]) if match else None
