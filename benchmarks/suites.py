"""Whole folders of the unedited tests of public libraries.

suites.toml names them. Pin it to one core, as with `taskset -c 0`, for all cases but `two_cores`. These variables
choose what runs:

    SUITES        The folder with a clone of each library. What the libraries import must be installed, and pytest-cov.
    SUITES_CACHE  A folder that keeps the oracle's findings and the recorded clones for later runs.
    LIBRARIES     Names from suites.toml. The default is all.
    CASES         Names from CASES below. The default is all. The others need what `record` leaves.
"""

import os
import re
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import tomlkit

from benchmarks.measuring import ONE_THREAD, Edits, all_hooks, seconds, weighed
from benchmarks.suite_library import Library, configure, keys_with_baselines
from benchmarks.suite_tools.token_edits import Edit

OTHER_KERNELS = {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE"}


def share(part, whole):
    return f"{part} of {whole} ({part / max(whole, 1):.0%})"


def with_bytecode(repo):
    """pytest and baselinekit both start with it."""
    repo.run(sys.executable, "-m", "compileall", "-q", ".", code=None)
    return repo


@cache
def plain_pytest(library):
    repo = with_bytecode(library.clone("plain"))
    words = (sys.executable, "-m", "pytest", "-q", "--no-cov", "-p", "no:baselinekit", *library.tests)
    return weighed(repo, *words, env=ONE_THREAD)


def over_pytest(library, took):
    return f"{took / plain_pytest(library).seconds:.2f}"


def record(library):
    theirs = plain_pytest(library)
    summary = re.findall(r"\d+ (?:passed|failed|skipped|errors?)", theirs.output[-300:])
    yield "Plain pytest", f"{theirs.seconds:.1f} s, {', '.join(summary)}", ""
    repo = with_bytecode(library.clone("recorded"))
    repo.git("rm", "-q", "--ignore-unmatch", ".pre-commit-config.yaml")
    repo.kit("init", "--tests", *library.tests)
    configure(repo, hook_budget=0)
    ours = weighed(repo, "baselinekit", "record")
    print(ours.output[-1500:], file=sys.stderr)
    repo.commit_unhooked("Guard the tests")
    yield "The first `record`", over_pytest(library, ours.seconds), "3"
    yield "Peak memory of its largest process", f"{ours.megabytes / theirs.megabytes:.2f}", "1.5"
    count, size = len(keys_with_baselines(repo)), sum(map(len, repo.store().values()))
    yield "Baselines", f"{count}, at {size / count / 1000:.1f} KB each", "2 KB"


def _verified(library, variables):
    repo = with_bytecode(library.clone_with_baselines("fresh"))
    start = time.perf_counter()
    results = repo.results("verify", env=variables, code=None)
    took = time.perf_counter() - start
    alarms = [each for each in results.values() if each["verdict"] not in ("unchanged", "unmeasured")]
    for each in alarms:
        print("Alarm:", each["verdict"], each["key"], each["drift"], each["detail"], file=sys.stderr)
    return f"{over_pytest(library, took)}, with {len(alarms)} alarms"


def verify(library):
    yield "`verify` in a fresh clone", _verified(library, {}), "1.5"


def kernels(library):
    yield "The same under other CPU kernels", _verified(library, OTHER_KERNELS), "3"


@contextmanager
def warm_clone(library):
    repo = with_bytecode(library.clone_with_baselines("warm"))
    repo.env["BASELINEKIT_DAEMON"] = "1"
    repo.kit("daemon", "start")
    try:
        Edits(repo, *library.core, first=1000)()
        all_hooks(repo)
        repo.git("reset", "-q", "--hard")
        yield repo
    finally:
        repo.kit("daemon", "stop")


def hook(library):
    with warm_clone(library) as repo:
        for name, place, target in (("core module", library.core, "1"), ("leaf", library.leaf, "0.1")):
            edit = Edits(repo, *place)
            if name == "leaf":
                edit()
                all_hooks(repo)
            edit()
            time.sleep(1)
            took = seconds(all_hooks, repo)
            yield f"The warm hook for an edit to a {name}", over_pytest(library, took), target
            repo.git("reset", "-q", "--hard")


def two_cores(library):
    def times(cores):
        repo = with_bytecode(library.clone_with_baselines("fresh"))
        kit = ("taskset", "-c", cores, "baselinekit")
        verifying = seconds(repo.run, *kit, "verify", code=None)
        repo.git("rm", "-qr", "baselines/refs", "baselines/objects", "baselines/footprints")
        repo.commit_unhooked("Start again")
        repo.run("rm", "-r", ".git/baselinekit")
        return seconds(repo.run, *kit, "record"), verifying

    for name, one, two in zip(("record", "verify"), times("0"), times("0,1"), strict=True):
        yield f"`{name}` on two cores, over one", f"{two / one:.2f}", "0.6"


def baselines(library):
    """They are counted for each test function, so the benchmark need not know how a key is named."""
    keys = keys_with_baselines(library.clone_with_baselines("fresh"))
    kept = Counter(key.removeprefix("cpu/").rpartition("/")[0] for key in keys)
    computing = Counter(
        test.partition("[")[0].replace(".py::", "/").replace("::", "/")
        for test in library.findings["computing"]
    )
    print("No baseline:", *(computing - kept), file=sys.stderr)
    yield (
        "Tests that compute a number and get a baseline",
        share((computing & kept).total(), computing.total()),
        "95%",
    )


def edits(library):
    """An edit that the hook stops within a budget, it also stops with none."""

    def is_stopped(edit):
        repo.write({edit.file: edit.applied_to(repo.read(edit.file))}).git("add", edit.file)
        done = repo.kit("check", code=None)
        assert done.returncode in (0, 1), done.text
        repo.git("reset", "-q", "--hard")
        return bool(done.returncode)

    def survivors(tried, budget):
        configure(repo, hook_budget=budget)
        repo.commit_unhooked("Set the budget", "--allow-empty")
        return [edit for edit in tried if not is_stopped(edit)]

    counted = [Edit(**each["edit"]) for each in library.findings["edits"]]
    with warm_clone(library) as repo:
        in_a_hurry = survivors(counted, plain_pytest(library).seconds / 10)
        at_leisure = survivors(in_a_hurry, 0)
    print("Survivors:", *at_leisure, sep="\n", file=sys.stderr)
    stopped = len(counted) - len(at_leisure)
    yield "One-token edits that the hook stops", share(stopped, len(counted)), ""
    yield "Of those, within a tenth of pytest's time", share(len(counted) - len(in_a_hurry), stopped), "95%"


CASES = {case.__name__: case for case in (record, verify, kernels, hook, two_cores, baselines, edits)}


def rows(folder):
    yield "Library", "Case", "Result", "Target"
    if not (clones := os.environ.get("SUITES")):
        return
    settings = tomlkit.parse(Path(__file__).with_suffix(".toml").read_text()).unwrap()
    kept = Path(os.environ.get("SUITES_CACHE", folder)).resolve()
    for name in os.environ.get("LIBRARIES", "").split() or settings:
        library = Library(name, settings[name], Path(clones).resolve(), kept)
        for case in os.environ.get("CASES", "").split() or CASES:
            for row in CASES[case](library):
                yield name, *row
