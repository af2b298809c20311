"""Running jobs on an existing Ray cluster. Each Ray worker is a local runner for the shipped working tree."""

import logging
import math
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from baselinekit import globs
from baselinekit.checkout import Checkout
from baselinekit.config import Config, Platform
from baselinekit.errors import BaselineError
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.budget import Budget
from baselinekit.model.dependencies import Kind
from baselinekit.model.failures import OUT_OF_TIME, Failed, Unmeasured
from baselinekit.model.measurements import Answer, Imported, Job, Measured, MeasureJob, processes_of
from baselinekit.processes import Start
from baselinekit.processes.local import LocalRunner, Parents, variables_for
from baselinekit.processes.private_sources import PrivateSources
from baselinekit.processes.screening import without_private_names
from baselinekit.project import Project
from baselinekit.scratch import scratch_folder
from baselinekit.state import Caches
from baselinekit.store.view import Store
from baselinekit.worker.assignment import platform_for

RETRIES = 3
FEWEST_TESTS_TO_SPLIT = 20


class RayRunner:
    def __init__(
        self, project: Project, checkout: Checkout, *, scratch: Path, objects_folder: Path, budget: Budget
    ) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        # Under `uv run`, Ray would ship the current folder with a runtime environment of its own.
        os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
        try:
            import ray
        except ImportError as error:
            raise BaselineError(
                "--runner ray needs Ray. Install baselinekit with its `ray` extra."
            ) from error
        self._ray, self._checkout, self._objects_folder = ray, checkout, objects_folder
        self._refs, self._budget = project.refs, budget
        address = os.environ.get("RAY_ADDRESS", "auto")
        shipped = {
            "working_dir": str(_copy_for_shipping(project, checkout.root, scratch / "shipped")),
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

    def why_unavailable(self, platform: Platform) -> str:
        if not platform.device.startswith("cuda"):
            return ""
        return "" if self._ray.cluster_resources().get("GPU") else "the Ray cluster has no GPU"

    def run(self, jobs: Sequence[Job], start: Start = Start.COLD) -> Iterator[tuple[Job, Answer]]:
        config, task = self._checkout.config, self._ray.remote(_work)
        pending, groups = {}, {}
        for task_jobs in self._tasks(jobs):
            job = task_jobs[0]
            processes = processes_of(job)
            gpus = processes if platform_for(config, job).device.startswith("cuda") else 0
            options: dict[str, Any] = {"num_cpus": config.threads, "num_gpus": gpus, "max_retries": RETRIES}
            if processes > 1:
                if not (bundle := self._bundle_for(config.threads * processes, gpus)):
                    yield (
                        job,
                        Unmeasured(
                            f"its {processes} ranks need a GPU each, and no node of the Ray cluster has {gpus}"
                        ),
                    )
                    continue
                groups[job] = self._ray.util.placement_group([bundle])
                strategy = self._ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(groups[job])
                options |= {"num_cpus": bundle["CPU"], "scheduling_strategy": strategy}
            arguments = self._checkout.prefix, self._refs, config, task_jobs, start
            pending[task.options(**options).remote(*arguments)] = task_jobs
        while pending:
            seconds = self._budget.seconds_left() if self._budget.is_limited else None
            done, late = self._ray.wait(list(pending), timeout=seconds)
            first = (done or late)[0]
            task_jobs = pending.pop(first)
            answers: Sequence[Answer]
            try:
                answers, objects = self._ray.get(first, timeout=None if done else 0)
            except self._ray.exceptions.GetTimeoutError:  # The task ends when the command leaves the cluster.
                answers, objects = [OUT_OF_TIME] * len(task_jobs), {}
            except self._ray.exceptions.RayError as error:
                cause = str(getattr(error, "cause", error)).strip().partition("\n")[0]
                answers, objects = [Failed(f"Ray could not run it: {cause}")] * len(task_jobs), {}
            if task_jobs[0] in groups:
                self._ray.util.remove_placement_group(groups.pop(task_jobs[0]))
            for name, data in objects.items():
                (self._objects_folder / name).write_bytes(data)
            yield from zip(task_jobs, answers, strict=True)

    def _tasks(self, jobs: Sequence[Job]) -> Iterator[Sequence[Job]]:
        """The tests of a file go together, unless they are more than one core's share."""
        by_file: dict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            is_test = isinstance(job, MeasureJob) and self._checkout.is_test_file(job.file)
            by_file[(job.file, platform_for(self._checkout.config, job).device) if is_test else job].append(
                job
            )
        cores = max(1, int(self._ray.cluster_resources().get("CPU", 1)) // self._checkout.config.threads)
        share = max(FEWEST_TESTS_TO_SPLIT, math.ceil(len(jobs) / cores))
        for together in by_file.values():
            yield from (together[start : start + share] for start in range(0, len(together), share))

    def _bundle_for(self, cpus: int, gpus: int) -> dict[str, float]:
        """One for all the ranks, which meet on loopback. They share cores if no node has enough. Empty if none fits."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        most_cpus = max((node.get("CPU", 0) for node in nodes if node.get("GPU", 0) >= gpus), default=0)
        return {"CPU": min(cpus, most_cpus), "GPU": gpus} if most_cpus else {}

    def close(self) -> None:
        self._ray.shutdown()


def _copy_for_shipping(project: Project, root: Path, target: Path) -> Path:
    """Copy the files that git does not ignore, and those that a footprint's globs name, less the objects."""
    git = project.git
    footprints = Store(project, WORKTREE).footprints.values()
    patterns = {
        name for footprint in footprints for kind, name in footprint.dependencies if kind is Kind.GLOB
    }
    named = (path for pattern in patterns for path in globs.expand(root, pattern))
    for path in {*git.entries(INDEX), *git.untracked(), *named}:
        if (root / path).exists() and not project.is_object(path):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            if (root / path).is_dir():
                shutil.copytree(
                    root / path, target / path, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True
                )
            else:
                shutil.copy(root / path, target / path)
    return target


# What follows runs in Ray's workers, which keep their parents from one task to the next.
_until_exit = ExitStack()
_runners_by_gpu: dict[str, LocalRunner] = {}


@cache
def _scratch() -> Path:
    return _until_exit.enter_context(scratch_folder())


def _runner(prefix: str, config: Config) -> LocalRunner:
    root, gpu = Path.cwd(), os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if gpu not in _runners_by_gpu:
        # Ray puts the shipped tree on PYTHONPATH, where the parent would mistake it for a library.
        folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join(
            path for path in folders if path and Path(path).resolve() != root
        )
        sys.path[:] = [path for path in sys.path if Path(path).resolve() != root]
        checkout = Checkout(
            root,
            prefix=prefix,
            worktree=root,
            caches=Caches(_scratch()),
            config=config._replace(jobs=1, daemon=False),
        )
        _runners_by_gpu[gpu] = LocalRunner(
            checkout, Parents(), scratch=_scratch(), objects_folder=_scratch(), budget=Budget()
        )
    return _runners_by_gpu[gpu]


def _work(
    prefix: str, refs: str, config: Config, jobs: Sequence[Job], start: Start
) -> tuple[list[Answer], dict[str, bytes]]:
    answers = dict(_runner(prefix, config).run(jobs, start))
    # Only this node knows its own variables and files. The command knows what git tracks, and looks again.
    for job, answer in answers.items():
        if isinstance(answer, (Imported, Measured)):
            sources = PrivateSources(
                answer.files_read, variables_for(config, job), Path.cwd(), lambda _: True
            )
            answers[job] = without_private_names(
                answer, sources, lambda key: Path(refs, f"{key}.json").exists()
            )
    objects = {}
    for name in {
        name for answer in answers.values() if isinstance(answer, Measured) for name in answer.objects
    }:
        objects[name] = (_scratch() / name).read_bytes()
        (_scratch() / name).unlink()
    return [answers[job] for job in jobs], objects
