"""The hooks against pytest-regressions under pytest-testmon."""

import itertools
import re
from statistics import median

from benchmarks import workload
from benchmarks.measuring import PEER, all_hooks, seconds, with_peer
from tests.support import Repo

ROUNDS = 9


def rows(folder):
    repo = with_peer(workload.build(Repo.new(folder / "repo"), peer=True))
    numbers = itertools.count(2)

    def readme():
        repo.write({"README.md": f"{next(numbers)}\n"}).git("add", "-A")

    def model():
        """A new edit each time, which no memo has seen, with the same result."""
        text = re.sub(r"\* 1\.0.*", f"* 1.0 + 0 * {next(numbers)})", repo.read("zoo/mlp.py"))
        repo.write({"zoo/mlp.py": text}).git("add", "-A")

    def in_turn(edit):
        ours, theirs = [], []
        for _ in range(ROUNDS):
            edit()
            ours.append(seconds(all_hooks, repo))
            theirs.append(seconds(repo.run, *PEER))
            assert ("unchanged cpu/mlp/wide" in repo.read(".git/COMMIT_EDITMSG")) == (edit is model)
            repo.commit_unhooked("Edit")
        return median(ours), median(theirs)

    def whole_commit(edit, framework):
        repo.run(framework, "install", "-f")
        return median((edit(), seconds(repo.commit, "Edit"))[1] for _ in range(5))

    yield "Case", "Our hooks", "Peer", "Ratio", "Target", "`git commit`, pre-commit", "`git commit`, prek"
    cases = [
        ("Nothing touched", readme, 1 / 3),
        ("One model, cold", model, 0.75),
        ("One model, daemon", model, 1 / 6),
    ]
    try:
        for name, edit, target in cases:
            if "daemon" in name:
                repo.kit("daemon", "start")
            ours, theirs = in_turn(edit)
            whole = [f"{whole_commit(edit, framework):.2f} s" for framework in ("pre-commit", "prek")]
            yield name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}", f"{target:.2f}", *whole
    finally:
        repo.kit("daemon", "stop")
