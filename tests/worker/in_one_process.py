"""Runs the jobs named on the command line in turn, in this process, and prints what each answered."""

import json
import os
import sys
import tempfile
from dataclasses import asdict

import torch

from baselinekit.model.keys import Key
from baselinekit.model.measurements import Instrument, MeasureJob
from baselinekit.processes import routes
from baselinekit.processes.child import places_of
from baselinekit.project import Project
from baselinekit.worker.assignment import Assignment, Sharing
from baselinekit.worker.execute import execute
from tests.shadowing import ThisProcess


def functions():
    owners = (torch, torch.Tensor, torch.nn.Module, torch.autograd, *map(__import__, ("os", "inspect")))
    return [
        {name: each for name, each in vars(owner).items() if callable(each) and not isinstance(each, type)}
        for owner in owners
    ]


def run(name, *instruments):
    checkout, file, scratch = (
        Project.find().worktree,
        f"baselines/fixtures/{name}.py",
        tempfile.mkdtemp(dir=os.path.abspath("..")),
    )
    job = MeasureJob(
        Key.of("cpu", name, "default"), file, instruments=tuple(Instrument[each] for each in instruments)
    )
    route = (routes.first_step(job, checkout.config), *routes.steps_to_load(file, checkout))
    assignment = Assignment(
        job=job,
        checkout=checkout,
        scratch=scratch,
        variables={},
        route=route,
        sees_calls=not instruments,
        sharing=Sharing(),
    )
    before = functions(), list(sys.meta_path)
    modules, import_path = set(sys.modules), list(sys.path)
    execute(ThisProcess(assignment, places_of(assignment)))
    sys.path[:] = import_path
    for name in sys.modules.keys() - modules:  # So that the next key imports them under its own instruments.
        if (vars(sys.modules[name]).get("__file__") or "").startswith(str(checkout.root)):
            del sys.modules[name]
    assert (functions(), sys.meta_path) == before
    answer, _ = assignment.read_answer()
    assert answer.sha256, answer
    return [
        answer.sha256,
        answer.shadow and asdict(answer.shadow),
        answer.lines,
        answer.warnings,
        answer.environment,
    ]


if __name__ == "__main__":
    print(json.dumps([run(*job.split("+")) for job in sys.argv[1:]], default=sorted))
