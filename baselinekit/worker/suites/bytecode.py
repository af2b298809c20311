"""The project's bytecode, cached by a hash.

Python's own goes by size and whole seconds, which a quick edit slips past.
"""

import _imp
import importlib.util
import marshal
import sys
from contextlib import suppress
from functools import cache
from types import CodeType

from baselinekit.errors import BaselineError
from baselinekit.files import sha256, write_atomically
from baselinekit.tracing import syscalls, tracer
from baselinekit.worker.process import JobProcess
from baselinekit.worker.suites.kept import rewriting


@tracer.paused()
def code_of(process: JobProcess, source: bytes, path: str, *, is_watched: bool) -> CodeType:
    name = process.places.in_repository(path)
    if not name:
        return _compiled(source, path, is_watched=is_watched)
    source_hash = importlib.util.source_hash(source + _rewriter() if is_watched else source)
    # A copy's goes by its contents, so that it pushes no other side's out, and is trimmed with the memo.
    is_copy, caches = process.places.is_a_copy, process.assignment.checkout.caches
    version = f"{sys.version} {sys.flags.optimize} {is_watched} {source_hash.hex() if is_copy else ''}"
    file = (caches.memo if is_copy else caches.bytecode) / (sha256(f"{name} {version}") + ".pyc")
    with suppress(OSError, EOFError, ValueError):
        data = syscalls.read_unwatched(str(file))
        if data.startswith(source_hash):
            cached: CodeType = marshal.loads(data[len(source_hash) :])
            _imp._fix_co_filename(cached, path)  # type: ignore[attr-defined]
            return cached
    code = _compiled(source, path, is_watched=is_watched)
    with suppress(BaselineError):
        write_atomically(file, source_hash + marshal.dumps(code), durable=False)
    return code


def _compiled(source: bytes, path: str, *, is_watched: bool) -> CodeType:
    if is_watched:
        return rewriting.compile_watched(source, path)
    return compile(source, path, "exec", dont_inherit=True)


@cache
def _rewriter() -> bytes:
    """Cached test code is only as good as what rewrote it."""
    return syscalls.read_unwatched(rewriting.__file__)
