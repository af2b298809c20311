"""Unedited test suites of public libraries.

suites.toml names the libraries, their tests and their refactors. These variables choose what runs:

    SUITES        The folder with a clone of each library. Packages that they need go in its deps/site-packages, with
                  pytest-cov, or for one library alone in deps-NAME/site-packages.
    SUITES_CACHE  A folder that keeps the oracle's findings and the recorded clones for later runs.
    LIBRARIES     Names from suites.toml. The default is all.
    CASES         Names from CASES below. The default is all.
    EDITS         "survivors" tries only the edits that the hook missed last time.
    ARM_PYTHON    An Arm Python that has the libraries' packages and baselinekit's.
    JOBS          How many keys run at a time.
"""

import itertools
import json
import os
import random
import re
import sys
from pathlib import Path
from statistics import median

import tomlkit

from benchmarks.measuring import ONE_THREAD, all_hooks, seconds
from benchmarks.noise import OTHER_MACHINES
from benchmarks.suite_library import TOOLS, Library, keys_with_baselines
from benchmarks.suite_tools.token_edits import Edit
from tests.support import CHECKOUT

ARM_SAMPLE = 8


def share(part, whole):
    return f"{part} of {whole} ({part / max(whole, 1):.0%})"


def oracle(library):
    found = library.findings
    for test in found["unrepeatable"]:
        print("The oracle sees other bits in each run of", test)
    tried = ", ".join(f"{count} {outcome}" for outcome, count in sorted(found["tried"].items()))
    yield f"Edits tried on {len(found['passing'])} passing tests of {found['collected']}", tried, ""


def baselines(library):
    keys = {note["test"]: note["key"] for note in library.under_pytest}
    recorded, computing = keys_with_baselines(library.recorded), library.findings["computing"]
    missing = [test for test in computing if keys[test] not in recorded]
    for test in missing:
        print("No baseline:", test)
    yield (
        "Tests that compute a number and get a baseline",
        share(len(computing) - len(missing), len(computing)),
        "95%",
    )


def store(library):
    size = sum(map(len, library.recorded.store().values()))
    yield "Store for each test", f"{size / len(keys_with_baselines(library.recorded)) / 1000:.0f} KB", "50 KB"


def real_run(library):
    theirs = {note["key"]: note["seconds"] for note in library.under_pytest}
    repo = library.guard(library.clone("timed"), library.tests, shadow=False, probe_gradients=False)
    ours = {
        note["key"]: note["seconds"]
        for note in library.times(repo, lambda: repo.kit("verify", "--jobs", "1"))
    }
    times = [(ours[key], theirs[key], key) for key in keys_with_baselines(repo)]
    for our, their, key in sorted(times, key=lambda each: each[1] - each[0])[:3]:
        print(f"Most time added: {key}, {our * 1000:.0f} ms against {their * 1000:.0f} ms")
    our_sum, their_sum = sum(each[0] for each in times), sum(each[1] for each in times)
    added = median(our - their for our, their, _ in times)
    yield (
        "CPU time of the real runs, over pytest's",
        f"{our_sum / their_sum:.2f} of {their_sum:.2f} s, a median of {added * 1000:.0f} ms more",
        "1.5",
    )


def speed(library):
    """Each against plain pytest, which runs just before it. The hook's edit is a new line in every test file."""
    repo = library.clone("speed")
    pytest = (sys.executable, "-m", "pytest", "-q", "--no-cov", "-p", "no:baselinekit", *library.tests)
    files, numbers = {test.partition("::")[0] for test in library.tests}, itertools.count()

    def over_pytest(action, rounds=3):
        times = [(seconds(repo.run, *pytest, env=ONE_THREAD), seconds(action)) for _ in range(rounds)]
        return f"{median(ours / theirs for theirs, ours in times):.2f} of {median(each[0] for each in times):.1f} s"

    def commit():
        repo.write({file: f"{repo.read(file)}_ = {next(numbers)}\n" for file in files}).git("add", *files)
        assert re.match(r"([1-9]\d*) of \1 keys touched", all_hooks(repo).stdout)

    repo.run(*pytest, env=ONE_THREAD)  # Which writes the bytecode.
    repo.kit("init", "--tests", *library.tests)
    yield "The first `record`, over pytest", over_pytest(lambda: repo.kit("record"), rounds=1), "4"
    repo.commit_unhooked("Guard the tests")
    yield "`verify`, over pytest", over_pytest(lambda: repo.kit("verify")), "1"
    repo.kit("daemon", "start")
    try:
        commit()
        yield "The warm hook with every test touched, over pytest", over_pytest(commit), "0.5"
    finally:
        repo.kit("daemon", "stop")


def count_alarms(results, where):
    """With the number of keys that were measured."""
    alarms = {
        key: each for key, each in results.items() if each["verdict"] not in ("unchanged", "unmeasured")
    }
    for key, each in alarms.items():
        print(f"Alarm ({where}):", each["verdict"], key, each["drift"], each["detail"], each["notes"])
    return len(alarms), sum(each["verdict"] != "unmeasured" for each in results.values())


def kernels(library):
    counts = [
        count_alarms(library.recorded.results("verify", *options, env=variables, code=None), variables)
        for variables, options in OTHER_MACHINES
    ]
    yield "Alarms under other kernels", "{} of {}".format(*map(sum, zip(*counts, strict=True))), "0"


def arm(library):
    if python := os.environ.get("ARM_PYTHON"):
        repo = library.recorded
        keys = sorted(keys_with_baselines(repo))
        sample = random.Random(0).sample(keys, min(ARM_SAMPLE, len(keys)))
        paths = {"PYTHONPATH": os.pathsep.join(map(str, [repo.path / "src", repo.path, CHECKOUT]))}
        done = repo.run(python, "-m", "baselinekit", "verify", "--json", *sample, env=paths, code=None)
        assert done.stdout, done.text
        results = {each["key"]: each for each in json.loads(done.stdout)["results"]}
        yield "Alarms on Arm", "{} of {}".format(*count_alarms(results, "Arm")), "0"


def is_stopped(repo, edit, key):
    repo.write({edit.file: edit.applied_to(repo.read(edit.file))}).git("add", edit.file)
    try:
        done = repo.run(sys.executable, TOOLS / "hook_for_one_key.py", key, code=None)
        assert done.returncode in (0, 3), done.text
        if done.returncode:
            print("Stopped:", edit.name, done.stdout.strip())
            return True
        done = repo.kit("check", code=None)
        assert done.returncode in (0, 1), done.text
        if not done.returncode:
            lines = repo.git("diff", "--cached", "-U0").splitlines()[-3:]
            print(
                f"Survivor: {edit.name}, which moves {key}", *lines, done.text.splitlines()[-1], sep="\n    "
            )
        return bool(done.returncode)
    finally:
        repo.git("reset", "-q", "--hard")


def edits(library):
    tests = {Edit(**each["edit"]): each["test"] for each in library.findings["edits"]}
    counted = tried = [edit for edit in tests if edit.name not in library.left_out]
    if os.environ.get("EDITS") == "survivors":
        tried = [edit for edit in counted if edit.name in json.loads(library.survivors.read_text())]
    repo, keys = library.recorded, {note["test"]: note["key"] for note in library.under_pytest}
    repo.env["BASELINEKIT_DAEMON"] = "1"
    repo.kit("daemon", "start")
    try:
        survivors = [edit.name for edit in tried if not is_stopped(repo, edit, keys[tests[edit]])]
    finally:
        repo.kit("daemon", "stop")
        repo.env["BASELINEKIT_DAEMON"] = "0"
    library.survivors.write_text(json.dumps(survivors))
    result = f"{share(len(counted) - len(survivors), len(counted))}, {len(tests) - len(counted)} left out"
    yield (
        "Edits that the hook stops",
        result + ("" if tried is counted else f", {len(tried)} tried now"),
        "90%",
    )


def refactors(library):
    """The hook judges each one, so only the keys that it touches count."""
    for each in library.refactors:
        first, _, last = each["commit"].partition(" to ")
        repo = library.clone("refactored")
        # Some clones lack large data files.
        repo.git("restore", f"--source={first}^", "--staged", "--worktree", "--", ".", ":!*.gz")
        repo.commit_unhooked("Go back")
        library.guard(repo, each["tests"])
        patch = repo.run("git", "diff", f"{first}^", last or first, "--", "*.py").stdout
        repo.git("apply", "--index", stdin=patch)
        results = repo.results("check", code=None)
        assert any(result["measured"] for result in results.values()), f"no key runs what {first} changes"
        yield (
            f"Alarms over {each['commit']}: {each['what']}",
            "{} of {}".format(*count_alarms(results, first)),
            "0",
        )


CASES = {
    case.__name__: case
    for case in (oracle, baselines, store, real_run, speed, edits, kernels, arm, refactors)
}


def rows(folder):
    yield "Library", "Case", "Result", "Target"
    if not (clones := os.environ.get("SUITES")):
        return
    settings = tomlkit.parse(Path(__file__).with_suffix(".toml").read_text()).unwrap()
    cache = Path(os.environ.get("SUITES_CACHE", folder)).resolve()
    for name in os.environ.get("LIBRARIES", "").split() or settings:
        library = Library(name, settings[name], Path(clones).resolve(), cache)
        for case in os.environ.get("CASES", "").split() or CASES:
            for row in CASES[case](library):
                yield name, *row
