"""The present state of the things that a measurement depended on."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from baselinekit import globs
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, sha256, sha256_of_file, write_atomically
from baselinekit.measurements import Fact
from baselinekit.project import Checkout
from baselinekit.selection import rivals

LARGE = 4 << 20
_AMBIENT = ("PATH", "VIRTUAL_ENV", "VIRTUAL_ENV_PROMPT", "PS1")


class Inputs:
    """Each thing is looked at once, so make a new one whenever files may have changed."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._root = checkout.root
        self._on_disk = cache(self._read)
        self._expand = cache(lambda pattern: globs.expand(checkout.root, pattern))
        self._exists = cache(lambda path: os.path.exists(f"{checkout.root}/{path}"))

    def digest(self, fact: Fact, fixture: str, variables: Mapping[str, str]) -> str:
        kind, name = fact
        if kind == "variable":
            names = sorted(variables.keys() - _AMBIENT) if name == "*" else [name]
            return sha256(repr([(each, variables.get(each)) for each in names]))
        if kind == "cases":
            from baselinekit import casefiles

            return casefiles.digest(read_if_present(self._root / name), fixture)
        return self._on_disk(kind, name)

    def changed_since(self, fact: Fact, moment_ns: int) -> bool:
        kind, name = fact
        if kind in ("variable", "rivals"):
            return False
        for path in self._expand(name) if kind == "glob" else [name]:
            with suppress(OSError):
                if (self._root / path).stat().st_ctime_ns >= moment_ns:
                    return True
        return False

    def _read(self, kind: str, name: str) -> str:
        path = self._root / name
        try:
            if kind == "probe":
                return "folder" if path.is_dir() else "file" if path.exists() else "absent"
            if kind == "rivals":
                return " ".join(sorted(filter(self._exists, rivals.of(name, self._checkout.import_roots))))
            if kind == "folder":
                return sha256(repr(sorted(set(os.listdir(path)) - {"__pycache__", ".git"})))
            if kind == "glob":
                return sha256(repr([(file, self._on_disk("file", file)) for file in self._expand(name)]))
            if kind == "outside":
                return _stamp(path)
            if path.is_symlink() and Path(os.readlink(path)) != self._checkout.origin / name:
                return f"link {os.readlink(path)} {self._content(path) if path.is_file() else ''}"
            return self._content(path)
        except OSError as error:
            return f"unreadable {error.errno}"

    def _content(self, path: Path) -> str:
        about = path.stat()
        # A file that was written a moment ago can change again without its times showing it.
        if about.st_size < LARGE or time.time_ns() - about.st_ctime_ns < 2e9:
            return sha256_of_file(path)
        kept = self._checkout.cache / "memo" / sha256(_stamp(path))
        if len(digest := (read_if_present(kept) or b"").decode(errors="replace")) != 64:
            digest = sha256_of_file(path)
            with suppress(BaselineError):
                write_atomically(kept, digest.encode(), durable=False)
        return digest


def _stamp(path: Path) -> str:
    about = path.stat()
    return f"{about.st_dev} {about.st_ino} {about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"
