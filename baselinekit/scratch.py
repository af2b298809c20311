"""Temporary folders that do not outlive a killed command for long."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from baselinekit.errors import BaselineError

_LEAST_FREE_BYTES = 256 << 10
_PREFIX = "baselinekit-scratch-"
_LOCK = "in-use"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder, locked while it is in use. Folders whose owners have died are removed first."""
    _remove_abandoned()
    _refuse_if_full()
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        # The file gets its name once it is locked, or another command could take the folder for abandoned.
        with open(folder / "new", "w") as lock:
            with suppress(OSError):  # A file system without locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
                (folder / "new").rename(folder / _LOCK)
            # If it has filled up meanwhile, that is the cause of whatever errors the keys have met.
            try:
                yield folder
            except Exception:
                _refuse_if_full()
                raise
            _refuse_if_full()


def _refuse_if_full() -> None:
    """Only a write tells, since a quota or a lack of inodes leaves the disk looking free."""
    try:
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_LEAST_FREE_BYTES))
    except OSError as error:
        raise BaselineError(
            f"cannot write to the temporary folder {tempfile.gettempdir()}: {error.strerror}. Free some space "
            "there, or set TMPDIR to another folder, and run the command again."
        ) from error


def _remove_abandoned() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # It fails for a folder that is in use, or is another user's.
        with suppress(OSError), open(path / _LOCK, "r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path)
