"""Running jobs on an existing Ray cluster. Each Ray worker is a local runner for the shipped working tree."""

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from baselinekit import globs
from baselinekit.config import Config
from baselinekit.errors import BaselineError
from baselinekit.git import INDEX, WORKTREE
from baselinekit.measurements import Job, Measurement
from baselinekit.project import Checkout, Project
from baselinekit.runners import hardware
from baselinekit.runners.local import LocalRunner, platform_for
from baselinekit.store import footprints
from baselinekit.store.view import Store

RETRIES = 3


class RayRunner:
    def __init__(self, project: Project, checkout: Checkout, scratch: Path) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError as error:
            raise BaselineError(
                "--runner ray needs Ray. Install baselinekit with its `ray` extra."
            ) from error
        self._ray, self._checkout, self._scratch = ray, checkout, scratch
        address = os.environ.get("RAY_ADDRESS", "auto")
        shipped = {
            "working_dir": str(_package(project, checkout.root, scratch / "shipped")),
            "py_modules": [str(Path(__file__).parents[1])],
        }
        # Only what is wanted has been copied, so the repository's ignore rules must not thin it out.
        os.environ["RAY_RUNTIME_ENV_IGNORE_GITIGNORE"] = "1"
        try:
            ray.init(address, runtime_env=shipped, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise BaselineError(
                f"cannot use the Ray cluster at {address!r}: {error}\n"
                "Start one with `ray start --head`, or set RAY_ADDRESS."
            ) from error

    def why_unavailable(self, device: str) -> str:
        if not device.startswith("cuda"):
            return ""
        return "" if self._ray.cluster_resources().get("GPU") else "the Ray cluster has no GPU"

    def run(self, jobs: Sequence[Job], *, fresh: bool = False) -> Iterator[tuple[Job, Measurement]]:
        config, task = self._checkout.config, self._ray.remote(_work)
        pending = {
            task.options(
                num_cpus=config.threads,
                num_gpus=int(platform_for(config, job).device.startswith("cuda")),
                max_retries=RETRIES,
            ).remote(self._checkout.prefix, config, job, fresh): job
            for job in jobs
        }
        while pending:
            [done], _ = self._ray.wait(list(pending))
            job, folder = pending.pop(done), Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                measurement, objects = self._ray.get(done)
            except self._ray.exceptions.RayError as error:
                cause = str(getattr(error, "cause", error)).strip().partition("\n")[0]
                measurement, objects = Measurement(error=f"Ray could not run it: {cause}"), {}
            for name, data in objects.items():
                (folder / name).write_bytes(data)
            yield job, replace(measurement, folder=folder)

    def close(self) -> None:
        self._ray.shutdown()


def _package(project: Project, root: Path, target: Path) -> Path:
    """Copy the files that git does not ignore, and those that a footprint's globs name, less the objects."""
    git = project.git
    patterns = footprints.named(Store(project, WORKTREE).footprints.values(), "glob")
    named = (path for pattern in patterns for path in globs.expand(root, pattern))
    for path in {*git.entries(INDEX), *git.untracked(), *named}:
        if (root / path).exists() and not path.startswith(project.objects):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            if (root / path).is_dir():
                shutil.copytree(
                    root / path, target / path, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True
                )
            else:
                shutil.copy(root / path, target / path)
    return target


@cache
def _worker_state() -> tuple[Any, dict[str, LocalRunner]]:
    return tempfile.TemporaryDirectory(prefix="baselinekit-"), {}


def _work(prefix: str, config: Config, job: Job, fresh: bool) -> tuple[Measurement, dict[str, bytes]]:
    scratch, runners = _worker_state()
    root, visible = Path.cwd(), os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if visible not in runners:
        # Ray puts the shipped tree on PYTHONPATH, where the parent would mistake it for a library.
        folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join(at for at in folders if at and Path(at).resolve() != root)
        sys.path[:] = [at for at in sys.path if Path(at).resolve() != root]
        hardware.gpus.cache_clear()
        runners[visible] = LocalRunner(
            Checkout(root, prefix, root, Path(scratch.name), config), Path(scratch.name), 1
        )
    [(_, measurement)] = runners[visible].run([job], fresh=fresh)
    objects = {name: measurement.read(name) for name in measurement.objects}
    if objects:
        shutil.rmtree(measurement.folder)
    return measurement, objects
