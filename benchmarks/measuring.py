"""Timing commands, and weighing them."""

import ast
import itertools
import re
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

# A small process stands between, since a child's peak memory starts from that of whatever forked it.
_WEIGH = (
    "import os, sys; pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ); "
    "_, status, usage = os.wait4(pid, 0); print(usage.ru_maxrss); sys.exit(bool(status))"
)
HOOKS = (
    "sh baselines/hook.sh check $(git diff --cached --name-only) && "
    "sh baselines/hook.sh prepare-commit-msg .git/COMMIT_EDITMSG && "
    "sh baselines/hook.sh commit-msg .git/COMMIT_EDITMSG"
)
PEER = ("pytest", "-q", "--testmon", "-p", "no:baselinekit", "-p", "no:xdist", "-p", "no:anyio")
# It imports the project once, and calls the named keys' fixtures in turn.
SCRIPT = """\
import importlib, os, sys
sys.path[:0] = [os.getcwd(), "src", "baselines/fixtures"]
import baselinekit
from baselinekit.authoring import context
for key in sys.argv[1:]:
    fixture, _, variant = key.partition("/")[2].rpartition("/")
    file = next(line for line in open(f"baselines/footprints/{fixture}.txt") if line.startswith("defined"))
    importlib.import_module(os.path.basename(file.strip()).removesuffix(".py"))
    [found] = [each for each in context.current().fixtures if each.name == fixture]
    found.function(baselinekit.Case(key, "cpu", found.variants[variant]))
"""
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def seconds(action, *args, **options):
    start = time.perf_counter()
    action(*args, **options)
    return time.perf_counter() - start


class Weighed(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the largest process that the command starts and waits for."""
    output: str


def weighed(repo, *words, env=(), code=None):
    start = time.perf_counter()
    done = repo.run(sys.executable, "-S", "-c", _WEIGH, *words, env=env, code=code)
    return Weighed(
        time.perf_counter() - start, int(done.stdout.split()[-1]) / 1024, done.stderr + done.stdout
    )


def megabytes(repo, *words):
    return weighed(repo, *words, code=0).megabytes


def all_hooks(repo, code=0):
    """What one commit runs of ours, without a hook framework."""
    repo.write({".git/COMMIT_EDITMSG": "Edit\n"})
    return repo.run("sh", "-c", HOOKS, code=code)


def with_peer(repo):
    repo.run(*PEER[:2], *PEER[3:], "--force-regen", code=1)
    repo.run(*PEER)
    repo.commit_unhooked("Add the peer's baselines")
    return repo


class Edits:
    """Each call stages a new edit to one function, which no memo has seen and which moves no bit."""

    def __init__(self, repo, path, function, first=0):
        self._repo, self._path, self._numbers = repo, path, itertools.count(first)
        nodes = ast.parse(repo.read(path)).body
        for name in function.split("."):
            nodes = next(node for node in nodes if getattr(node, "name", "") == name).body
        self._last = nodes[-1]
        self._lines = repo.read(path).split("\n")

    def __call__(self):
        at, statement = self._last.lineno - 1, " " * self._last.col_offset + f"_ = {next(self._numbers)}"
        self._repo.write({self._path: "\n".join([*self._lines[:at], statement, *self._lines[at:]])}).git(
            "add", "-A"
        )


def against_script(repo, edit, *, rounds=5, rest=0.5):
    """The keys that ran, the hooks' time, the script's, and their ratio. Two rounds fill the caches first.

    `rest` is the time between two commits, in which the daemon gets ready.
    """
    for _ in range(2):
        edit()
        keys = sorted(repo.ran("check"))
    ours, theirs = [], []
    for _ in range(rounds):
        edit()
        time.sleep(rest)
        ours.append(seconds(all_hooks, repo))
        time.sleep(rest)
        edit()
        theirs.append(seconds(repo.run, sys.executable, "-c", SCRIPT, *keys, env=ONE_THREAD))
    return (
        len(keys),
        f"{median(ours):.2f} s",
        f"{median(theirs):.2f} s",
        f"{median(ours) / median(theirs):.2f}",
    )


def script_megabytes(repo):
    """Its proportional set size once it has run every key."""
    code = SCRIPT + "print(open('/proc/self/smaps_rollup').read())"
    return _proportional_megabytes(
        repo.run(sys.executable, "-c", code, *repo.results("list"), env=ONE_THREAD).stdout
    )


def daemon_megabytes(repo):
    """Likewise, of the daemon and all its templates."""
    daemon = repo.json("daemon", "status")["pid"]
    processes = [daemon, *Path(f"/proc/{daemon}/task/{daemon}/children").read_text().split()]
    return sum(_proportional_megabytes(Path(f"/proc/{pid}/smaps_rollup").read_text()) for pid in processes)


def _proportional_megabytes(rollup):
    return int(re.search(r"(?m)^Pss: +(\d+)", rollup)[1]) / 1024
