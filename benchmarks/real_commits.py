"""`compare` on real commits from the histories of public libraries.

real_commits.json lists them. A model found and labelled them. These variables choose what runs:

    SUITES    The folder with a clone of each library, under its name on GitHub. What the libraries import must be
              installed.
    COMMITS   Patterns for names from real_commits.json. The default is all.
    CASES     "no_vary" also times `--no-vary` against pytest.
    LOGS      A folder for each commit's JSON, to read.
"""

import json
import os
import re
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from benchmarks.measuring import ONE_THREAD, seconds
from benchmarks.suite_library import clone

NUMBER = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?")
# It imports torch once, and runs each script in a fork.
RUN_SCRIPTS = """\
import json, os, sys, torch
for script in json.load(sys.stdin):
    print("<script>", flush=True)
    if os.fork() == 0:
        try:
            exec(script, {})
        except Exception as error:
            print("raises", type(error).__name__)
        sys.stdout.flush()
        os._exit(0)
    os.wait()
"""


def is_more_than_rounding(before, after):
    """Of two scripts' outputs. It takes float32's rounding for a millionth of the largest number."""
    if "".join(NUMBER.sub("", before).split()) != "".join(NUMBER.sub("", after).split()):
        return True
    old, new = (np.array(NUMBER.findall(text), float) for text in (before, after))
    return bool(old.size) and np.abs(old - new).max() > 1e-6 * np.abs(old).max()


def count_of_poor_scripts(repo, commit, witnesses):
    scripts, printed = [witness["script"] for witness in witnesses if witness["script"]], []
    for revision in (f"{commit['commit']}^", commit["commit"]) if scripts else ():
        repo.git("checkout", "-qf", revision, code=None)
        done = repo.run(sys.executable, "-c", RUN_SCRIPTS, stdin=json.dumps(scripts), env=ONE_THREAD)
        printed.append(done.stdout.split("<script>")[1:])
    return sum(not is_more_than_rounding(*both) for both in zip(*printed, strict=True))


def over_pytest(repo, commit, words):
    repo.git("checkout", "-qf", f"{commit['commit']}^", code=None)
    pytest = (
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:baselinekit",
        "-k",
        commit["k"],
        *commit["tests"],
    )
    theirs = [seconds(repo.run, *pytest, env=ONE_THREAD, code=None) for _ in range(2)]
    return f"{seconds(repo.kit, *words, '--no-vary', code=None) / theirs[1]:.1f}"


def row_of(commit, folder):
    source = Path(os.environ["SUITES"]).resolve() / commit["repository"].partition("/")[2]
    repo = clone(source, commit["commit"], folder / "clone")
    words = ["compare", f"{commit['commit']}^..{commit['commit']}", "-k", commit["k"], "--json"]
    words += [word for tests in commit["tests"] for word in ("--tests", tests)]
    start = time.perf_counter()
    done = repo.kit(*words, code=None)
    took = time.perf_counter() - start
    if logs := os.environ.get("LOGS"):
        Path(logs, f"{commit['name']}.json").write_text(done.stdout)
        Path(logs, f"{commit['name']}.txt").write_text(done.stderr)
    found = json.loads(done.stdout or "{}")
    witnesses, results = found.get("witnesses", []), found.get("results", [])
    return (
        commit["name"],
        commit.get("fault", "harmless"),
        done.returncode,
        f"{sum(each['verdict'] not in ('unchanged', 'unmeasured') for each in results)} of {len(results)}",
        ", ".join(witness["kind"] for witness in witnesses),
        count_of_poor_scripts(repo, commit, witnesses),
        found.get("variations") or "",
        f"{took:.0f} s",
        over_pytest(repo, commit, words) if os.environ.get("CASES") == "no_vary" else "",
    )


def rows(folder):
    yield (
        *("Commit", "Fault", "Exit status", "Tests that differ", "Witnesses", "Poor scripts"),
        *("Variations", "Time", "`--no-vary` over pytest"),
    )
    patterns = os.environ.get("COMMITS", "*").split() if os.environ.get("SUITES") else []
    for commit in json.loads(Path(__file__).with_suffix(".json").read_text()):
        if any(fnmatch(commit["name"], pattern) for pattern in patterns):
            yield row_of(commit, folder)
