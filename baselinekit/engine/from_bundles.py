"""Measurements that other machines made, offered as if they had been made here."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from baselinekit import environment
from baselinekit.engine.judge import Stored, compare_runs
from baselinekit.engine.measurer import AnyJob
from baselinekit.engine.select import pinned_image
from baselinekit.engine.session import Session
from baselinekit.errors import Damage
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.dependencies import Dependency
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key
from baselinekit.model.measurements import (
    Answer,
    FilesRead,
    Imported,
    ImportJob,
    Job,
    Measured,
)
from baselinekit.model.sides import Side
from baselinekit.model.tolerance import Terms
from baselinekit.processes.screening import with_checks
from baselinekit.selection import portable
from baselinekit.store import bundles
from baselinekit.store.bundles import Bundle
from baselinekit.wording import first_few

_ROOM_FOR_HEADER = 16 << 20


class BundleMeasurer:
    """A `Measurer` for the chosen keys of some bundles. It refuses a bundle that cannot be trusted here."""

    def __init__(
        self, session: Session, paths: Sequence[Path], choice: Choice, *, of_commit: str = ""
    ) -> None:
        """With `of_commit`, bundles must be of that commit, and the checkout may lack its submodules and LFS files."""
        self._session = session
        self._commit = of_commit
        self.side = Side(WORKTREE)
        self.checkout = session.project.worktree
        self.digests: dict[Dependency, str] = {}
        """Of the files that the bundles were measured on."""
        self._declarations: dict[str, Declaration] = {}
        self._measurements: dict[Key, Measured | None] = {}
        """None for a key that was found removed."""
        self._sources: dict[Key, Path] = {}
        for path in paths:
            self._add(self._open(path), path, choice)
        if not self._measurements:
            raise Damage(
                f"{first_few(map(str, paths))} holds no measurement of the keys asked for. "
                "See the log of the run that wrote it."
            )
        self.keys = frozenset(self._measurements)
        self._declared_in: dict[str, list[Declaration]] = defaultdict(list)
        for declaration in self._declarations.values():
            self._declared_in[declaration.files[0]].append(declaration)
        self.fixture_files = sorted(self._declared_in)

    def _open(self, path: Path) -> Bundle:
        limit = self.checkout.config.max_object_mb * 1e6 + _ROOM_FOR_HEADER
        bundle = bundles.read(path, self._session.objects_folder, limit)
        if self._commit:
            if bundle.commit != self._commit:
                raise Damage(f"{path} was not measured on commit {self._commit[:12]}. Measure that commit.")
        elif differing := portable.differing(self._session.project.git, bundle.digests):
            raise Damage(
                f"{path} was measured on other files than those checked out: {first_few(differing, 10)}. "
                "Check out the commit that it was measured on, or measure again."
            )
        return bundle

    def _add(self, bundle: Bundle, path: Path, choice: Choice) -> None:
        self.digests |= bundle.digests
        for key in sorted({*bundle.measurements, *bundle.removed}):
            footprint = bundle.footprints.get(key.fixture)
            if not choice.admits(key, footprint.declaration if footprint else Declaration(key.fixture)):
                continue
            if footprint:
                self._declarations[key.fixture] = footprint.declaration
            measured = bundle.measurements.get(key)
            if measured and footprint:
                self._refuse_wrong_image(key, measured, footprint.declaration, path)
                measured = replace(measured, files_read=FilesRead(footprint.dependencies))
                if measured.provenance.is_unedited_test:  # An earlier release left its text in.
                    measured = with_checks(measured, self._session.objects_folder)
            if key not in self._measurements:
                self._measurements[key], self._sources[key] = measured, path
            elif not self._agree(self._measurements[key], measured):
                raise Damage(
                    f"{self._sources[key]} and {path} disagree on {key}. Pass only the one that you trust."
                )

    def _refuse_wrong_image(self, key: Key, measured: Measured, declaration: Declaration, path: Path) -> None:
        image = measured.environment.get("image")
        pinned = pinned_image(key, declaration, self.checkout.config)
        if pinned and image != pinned:
            place = f"the image {image}" if image else "no image"
            raise Damage(f"{path} measured {key} in {place}, and it is pinned to {pinned}. Measure it there.")

    def _agree(self, one: Measured | None, other: Measured | None) -> bool:
        if one is None or other is None:
            return one is other
        if one.tolerance != other.tolerance:
            return False
        same_machine = environment.is_same_machine(one.environment, other.environment)
        first, second = (Stored(each.sha256, each.shadow, self.read_object) for each in (one, other))
        terms = Terms(one.tolerance, same_machine=same_machine)
        return one.sha256 == other.sha256 or compare_runs(first, second, terms).passed

    def why_absent(self, platform: str) -> str:
        return ""

    def why_not_here(self, key: Key, declaration: Declaration) -> Unmeasured | None:
        return None

    def measure(self, side: Side, jobs: Sequence[AnyJob]) -> Mapping[AnyJob, Any]:
        if side != self.side:
            return dict.fromkeys(jobs, Unmeasured("nothing is run for a bundle"))
        return {job: self._answer(job) for job in jobs}

    def _answer(self, job: Job) -> Answer:
        if isinstance(job, ImportJob):
            return Imported(tuple(self._declared_in[job.file]))
        contradiction = Failed(
            "a bundle both declares it and calls it removed. Measure again.", ran_now=False
        )
        return self._measurements[job.key] or contradiction

    def old_keys(self) -> set[Key]:
        """Those that have gone, and whose baselines its keys take over."""
        edits = (measured.bundled_edit for measured in self._measurements.values() if measured)
        return {edit.key for edit in edits if edit and edit.is_gone}

    def read_object(self, sha256: str) -> bytes:
        return self._session.read_object(sha256)
