"""Writing, decoding and hashing files."""

import os
from os import open as _open  # By name, since the tracer wraps it, and a test may mock it.
from pathlib import Path

from baselinekit.errors import BaselineError

UNWATCHED = 0x7FFFFFF0
"""A `dir_fd` that lets a call pass the watch on a key's system calls. It is ignored when the path is absolute."""


def unwatched(path: "str | Path", flags: int) -> int:
    """An opener for our own files in a key's process, where any other would wait for the parent to take note."""
    return _open(os.path.abspath(path), flags, 0o666, dir_fd=UNWATCHED)


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Leave `path` wholly old or wholly new. A `durable` write also survives a power cut."""
    beside = path.with_name(f".{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(beside, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(beside, path)
    except OSError as error:
        raise BaselineError(
            f"cannot write {path}: {error.strerror}. The file is as it was; mend that and run the command again."
        ) from error
    finally:
        if os.path.lexists(beside):
            beside.unlink()


def write_output(path: Path, data: bytes) -> None:
    """Write where the user asked, as a shell's `>` would: through a symlink, and into a pipe or a device."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise BaselineError(f"cannot write {path}: {error.strerror}. Name another file.") from error


def read_if_present(path: Path, at_most: int = -1) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read(at_most)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def decode(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BaselineError(f"{name} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise BaselineError(
            f"{name} is not UTF-8 text (it holds NUL bytes, as UTF-16 does). Save it as UTF-8."
        )
    return text


def sha256(data: bytes | str) -> str:
    import hashlib

    return hashlib.sha256(os.fsencode(data)).hexdigest()


def sha256_of_file(path: Path) -> str:
    import hashlib

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
