"""Subtle bugs and harmless refactors, by the shadow, the rule and `assert_close`.

OTHER_PYTHON may name the interpreter of another machine, such as an emulated Arm one, that has baselinekit.
COMPILE may name a backend of `torch.compile`, such as `inductor`, under which every model then runs.
"""

import json
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from benchmarks.noise import OTHER_MACHINES
from benchmarks.subtle import edits
from tests.support import Repo

FIXTURES = """\
from functools import partial

import torch

import baselinekit
from subtle import edits

for model in edits.MODELS:
    baselinekit.fixture(model, variants=edits.variants_of(model))(partial(edits.run, model))
"""


HARMLESS = ["clean", "refactor"]


class Trial(NamedTuple):
    key: str
    kind: str
    dtype: str
    failures: list


def build(path, settings=None):
    """Every edit is a key, whose baseline is that of the clean model."""
    repo = Repo.new(path, {"baselines/fixtures/zoo.py": FIXTURES, **(settings or {})})
    shutil.copytree(
        Path(edits.__file__).parent, repo.path / "subtle", ignore=shutil.ignore_patterns("__pycache__")
    )
    repo.git("add", "-A")
    repo.kit("record", "*/clean-*")
    for model in edits.MODELS:
        for variant, params in edits.variants_of(model).items():
            clean = repo.read(f"baselines/refs/cpu/{model}/clean-{params['dtype']}.json")
            repo.write({f"baselines/refs/cpu/{model}/{variant}.json": clean})
    return repo


def results(repo, *words, python="python", env=()):
    done = repo.run(python, "-m", "baselinekit", "verify", *words, "--json", env=env, code=None)
    return {result["key"]: result for result in json.loads(done.stdout)["results"]}


def trials(repo, *globs, options=(), env=()):
    """For each key whose bits moved: its kind, its dtype, and whether each of the three judges fails it."""
    by_shadow = results(repo, *globs, *options, env=env)
    by_rule = results(Repo(repo.path.with_name("without-shadows")), *globs, *options, env=env)
    by_closeness = json.loads(repo.run("python", "-m", "subtle.closeness", env=env).stdout)
    for key, result in by_shadow.items():
        assert result["verdict"] in ("changed", "unchanged"), result
        if result["judged_by"] != "bits":
            kind, dtype = re.search(r"([a-z]+)\d*-(\w+)$", key).groups()
            failures = [each[key]["verdict"] == "changed" for each in (by_shadow, by_rule)]
            yield Trial(key, kind, dtype, [*failures, key in by_closeness])


def wrong(label, found, kinds):
    for dtype in edits.DTYPES:
        chosen = [each.failures for each in found if each.kind in kinds and each.dtype == dtype]
        is_bug = kinds != HARMLESS
        yield (
            label,
            dtype,
            len(chosen),
            *(sum(each[judge] != is_bug for each in chosen) for judge in range(3)),
        )


def rows(folder):
    repo = build(folder / "repo")
    build(folder / "without-shadows", {"baselinekit.toml": "shadow = false\n"})
    yield "Wrong verdicts", "dtype", "Runs", "Shadow", "Rule", "`assert_close`"
    here = list(trials(repo))
    elsewhere = [
        trial
        for env, options in OTHER_MACHINES
        for trial in trials(repo, "*/clean-*", "*/refactor*", options=options, env=env)
    ]
    yield from wrong("Alarms on refactors and other kernels", here + elsewhere, HARMLESS)
    yield from wrong("Bugs of logic missed", here, ["logic"])
    yield from wrong("Bugs of precision missed", here, ["precision"])
    caught = [each for each in here if each.failures[1]]
    yield from wrong("Missed, of the bugs that the rule catches", caught, ["logic", "precision"])
    if python := os.environ.get("OTHER_PYTHON"):
        there = results(repo, "*/clean-*", "*/logic*", "*/precision*", python=python)
        # An edit that moves no bit here is no bug to find there.
        bugs = {each.key for each in here if each.kind not in HARMLESS}
        for dtype in edits.DTYPES:
            failed = {
                key: each["verdict"] != "unchanged" for key, each in there.items() if key.endswith(dtype)
            }
            for label, wrong_ones in (
                ("Alarms on the other machine", [fails for key, fails in failed.items() if "/clean-" in key]),
                ("Bugs missed there", [not fails for key, fails in failed.items() if key in bugs]),
            ):
                yield label, dtype, len(wrong_ones), sum(wrong_ones), "", ""
