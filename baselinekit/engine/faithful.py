"""The proof that a side's own code was what ran: each project file that a key read has that side's content."""

import json
import os
from collections.abc import Iterator

from baselinekit import globs
from baselinekit.checkout import Checkout
from baselinekit.engine.copies import OnDisk, differing_paths
from baselinekit.git.trees import WORKTREE
from baselinekit.model.dependencies import Kind, is_native_library, looked_for_by_pytest
from baselinekit.model.measurements import FilesRead
from baselinekit.model.sides import Side
from baselinekit.project import Project
from baselinekit.wording import first_few

_ON_PATHS = (Kind.FILE, Kind.FOLDER, Kind.PROBE, Kind.CASE)


def why_unfaithful(files_read: FilesRead, side: Side, on_disk: OnDisk, project: Project) -> str:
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
    if on_disk.checkout.is_copy and side.tree != WORKTREE:
        return _why_built_from_other_code(files_read, side, project)
    return ""


def _why_built_from_other_code(files_read: FilesRead, side: Side, project: Project) -> str:
    """A copy borrows the working tree's builds."""
    libraries = [
        name for kind, name in files_read.dependencies if kind is Kind.FILE and is_native_library(name)
    ]
    if not libraries or not (borrowed := project.git.ignored_among(libraries)):
        return ""
    patterns = [name for kind, name in files_read.dependencies if kind is Kind.GLOB]
    edited = sorted(
        path
        for path in differing_paths(project, side.tree)
        if any(globs.matches(each, path) for each in patterns)
    )
    if not edited:
        return ""
    return (
        f"it loads {first_few(sorted(borrowed))}, which was built in the working tree, where {first_few(edited)} is "
        "not as in the code being measured"
    )


def why_installed_code_would_run(checkout: Checkout) -> str:
    """Empty unless the project is installed as a copy, which would stand in for every side alike."""
    from importlib import metadata

    for package in metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        is_from_here = f"{origin.get('url')}/".startswith(f"{checkout.worktree.as_uri()}/")
        if not is_from_here or origin.get("dir_info", {}).get("editable"):
            continue
        for name in sorted({file.parts[0] for file in package.files or () if file.suffix == ".py"} - {".."}):
            if not any((checkout.root / folder / name).exists() for folder in checkout.import_roots):
                return (
                    f"{name} would be imported from an installed copy of the project. Install it with `pip install "
                    "-e`, or name its folder under `pythonpath` in the config"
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
