"""Timing commands, and weighing them."""

import sys
import time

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


def seconds(action, *args, **options):
    start = time.perf_counter()
    action(*args, **options)
    return time.perf_counter() - start


def megabytes(repo, *words):
    """The peak of the largest process that the command starts and waits for."""
    return int(repo.run(sys.executable, "-S", "-c", _WEIGH, *words).stdout.split()[-1]) / 1024


def all_hooks(repo):
    """What one commit runs of ours, without a hook framework."""
    repo.write({".git/COMMIT_EDITMSG": "Edit\n"})
    return repo.run("sh", "-c", HOOKS)


def with_peer(repo):
    repo.run(*PEER[:2], *PEER[3:], "--force-regen", code=1)
    repo.run(*PEER)
    repo.commit_unhooked("Add the peer's baselines")
    return repo
