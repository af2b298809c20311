"""Running variations on both sides, as the keys of a fixture file of our own making."""

import pickle
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from baselinekit.commands.compare.sides import Sides
from baselinekit.engine import shadows
from baselinekit.engine.from_processes import ProcessMeasurer
from baselinekit.engine.judge import Stored, compare_runs
from baselinekit.explain.locating import Locator
from baselinekit.model.failures import Failed
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Instrument, Measured, MeasureJob, Measurement
from baselinekit.model.shadows import NoShadow
from baselinekit.model.sides import Side
from baselinekit.model.tolerance import Terms
from baselinekit.store import headers
from baselinekit.vary import differences, scripts
from baselinekit.vary.differences import Difference
from baselinekit.vary.search import IsWanted, Tried, callee_of
from baselinekit.vary.variations import Variation

_FIXTURE = "variation"
Jobs = Mapping[Variation, MeasureJob]


class Trying:
    def __init__(
        self,
        measurer: ProcessMeasurer,
        sides: Sides,
        scratch: Path,
        import_path: Sequence[str],
        modules: Sequence[str],
    ) -> None:
        """`modules` are those that the calls import, which each side's process then does only once."""
        self._measurer, self._sides, self._scratch = measurer, sides, scratch
        checkout = measurer.checkout
        self._head = [f"import {module}" for module in modules]
        if folders := [folder for folder in import_path if folder not in checkout.import_roots]:
            # The process starts in the project's folder of its own side.
            relative = [str(Path(*[".."] * checkout.prefix.count("/"), folder)) for folder in folders]
            self._head += ["import os, sys", f"sys.path += map(os.path.abspath, {relative!r})"]
        self.notes: dict[str, None] = {}

    def _jobs(self, variations: Sequence[Variation]) -> dict[Variation, MeasureJob]:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        runnables = [scripts.runnable(variation.program) for variation in variations]
        (folder / "programs").write_bytes(pickle.dumps((runnables, set(self._sides.change.files))))
        declaring = [
            "from baselinekit.worker.variations.running import declare",
            f"declare({str(folder / 'programs')!r}, {_FIXTURE!r})",
        ]
        (folder / "variations.py").write_text("\n".join([*self._head, *declaring, ""]), "utf-8")
        return {
            variation: MeasureJob(Key.of("cpu", _FIXTURE, str(number)), str(folder / "variations.py"))
            for number, variation in enumerate(variations)
        }

    def _measure(self, side: Side, jobs: Jobs, *instruments: Instrument) -> dict[Variation, Measurement]:
        jobs = {variation: replace(job, instruments=instruments) for variation, job in jobs.items()}
        answers = self._measurer.measure(side, list(jobs.values())) if jobs else {}
        return {variation: answers[job] for variation, job in jobs.items()}

    def __call__(self, variations: Sequence[Variation], is_wanted: IsWanted) -> list[Tried]:
        sides, read, jobs = self._sides, self._measurer.read_object, self._jobs(variations)
        answers = self._measure(sides.old, jobs)
        old = {
            each: answer
            for each, answer in answers.items()
            if isinstance(answer, Measured) and differences.is_valid(answer)
        }
        new = self._measure(sides.new, {variation: jobs[variation] for variation in old})
        tried: dict[Variation, Tried] = {}
        for variation, now in new.items():
            if not isinstance(now, (Measured, Failed)):
                continue
            lines = now.lines if isinstance(now, Measured) else {}
            plain = Tried(
                variation, frozenset((file, line) for file, numbers in lines.items() for line in numbers)
            )
            found = [
                each for each in differences.differences(old[variation], now, read) if is_wanted(plain, each)
            ]
            tried[variation] = replace(plain, differences=found)
            if isinstance(now, Measured) and differences.other_layouts(old[variation], now):
                self.notes[f"a result of {callee_of(variation.program)} is no longer contiguous."] = None

        differing = {variation: jobs[variation] for variation, each in tried.items() if each.differences}
        for variation, again in self._measure(sides.old, differing).items():
            if not (
                isinstance(again, Measured)
                and (again.sha256, again.facts) == (old[variation].sha256, old[variation].facts)
            ):
                del tried[variation], differing[variation]
        in_doubt = {
            variation: job
            for variation, job in differing.items()
            if any(each.drift for each in tried[variation].differences)
        }
        old_shadows, new_shadows = (
            self._measure(side, in_doubt, Instrument.SHADOW) for side in (sides.old, sides.new)
        )
        for variation in in_doubt:
            now = new[variation]
            assert isinstance(now, Measured)
            before = shadows.with_shadow(old[variation], old_shadows[variation], read)
            after = shadows.with_shadow(now, new_shadows[variation], read)
            tried[variation] = replace(
                tried[variation],
                differences=self._beyond_rounding(tried[variation].differences, before, after),
            )
        return list(tried.values())

    def _beyond_rounding(self, found: Sequence[Difference], old: Measured, new: Measured) -> list[Difference]:
        read = self._measurer.read_object
        runs = [Stored(run.sha256, run.shadow, read) for run in (old, new)]
        by_shadows = compare_runs(runs[0], runs[1], Terms()) if old.shadow and new.shadow else None
        precision = (
            "float64"
            if old.lacks_shadow_for(NoShadow.ALREADY_FLOAT64)
            else headers.metadata(read(old.sha256))["precision"]
        )
        return [
            each
            for each in found
            if not each.drift or differences.is_beyond_rounding(each, old, by_shadows, precision)
        ]

    def lines_where_they_part(
        self, variations: Sequence[Variation], locator: Locator
    ) -> dict[Variation, str]:
        """For those on which both sides return."""
        jobs, lines = self._jobs(variations), {}

        def log_file(job: MeasureJob, side: Side) -> Path:
            return Path(f"{job.file}.{job.key.variant}.{'old' if side is self._sides.old else 'new'}")

        sides = self._sides.old, self._sides.new
        for side in sides:
            logging = {
                variation: replace(job, log_file=str(log_file(job, side))) for variation, job in jobs.items()
            }
            self._measure(side, logging, Instrument.OPERATIONS)
        for variation, job in jobs.items():
            if all(log_file(job, side).exists() for side in sides):
                old, new = (pickle.loads(log_file(job, side).read_bytes()) for side in sides)
                if found := locator.in_code(old, new, is_widened=False):
                    lines[variation] = f"{found.file}:{found.line}"
        return lines
