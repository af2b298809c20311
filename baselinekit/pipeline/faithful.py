"""The invariant of a measurement: each project file that it read has the content of the tree being judged."""

import os
from collections.abc import Iterator

from baselinekit.checkout import Checkout
from baselinekit.model.dependencies import Kind, looked_for_by_pytest
from baselinekit.model.measurements import FilesRead
from baselinekit.pipeline.snapshots import OnDisk
from baselinekit.project import Project
from baselinekit.wording import first_few

_ON_PATHS = (Kind.FILE, Kind.FOLDER, Kind.PROBE, Kind.CASE)


def why_unfaithful(files_read: FilesRead, on_disk: OnDisk, project: Project) -> str:
    """Empty unless the process got past the checkout, to other content."""
    paths = [name for kind, name in files_read.dependencies if kind in _ON_PATHS]
    for submodule in on_disk.stale_submodules:
        if any(f"{path}/".startswith(f"{submodule}/") for path in paths):
            return (
                f"it reads the submodule {submodule}, whose commit this clone lacks. Run `git submodule update "
                "--init --recursive`, then `baselinekit verify`"
            )
    if strays := sorted(files_read.strays - project.git.ignored_among(files_read.strays)):
        return (
            f"it reads {first_few(strays)} from the working tree or another one, and not as it is in the code being "
            "measured. Have the fixture find its files from __file__ or the current directory"
        )
    return ""


def files_written_since(moment_ns: int, files_read: FilesRead, checkout: Checkout) -> Iterator[str]:
    """Of those that the process read."""
    root = str(checkout.root)  # pathlib is slow for hundreds of files after each key.
    for kind, name in files_read.dependencies:
        if kind is Kind.PYTEST:
            yield from (
                path for path in looked_for_by_pytest(name) if _changed_ns(f"{root}/{path}") >= moment_ns
            )
        elif kind in (Kind.FILE, Kind.CASE) and not 0 < _changed_ns(f"{root}/{name}") < moment_ns:
            yield name


def _changed_ns(path: str) -> int:
    """0 if it is missing."""
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return 0
