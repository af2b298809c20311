"""The hooks against pytest-regressions under pytest-testmon."""

import itertools
import re
from statistics import median

from benchmarks.measuring import PEER, all_hooks, seconds, with_peer
from tests.support import Repo
from tests.workloads import workload

ROUNDS = 5
EMPTY_HOOK = "repos: [{repo: local, hooks: [{id: empty, name: empty, entry: 'true', language: system, always_run: true}]}]"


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

    def stopped_in_turn():
        """The edit moves the model's value, so both sides fail."""
        ours, theirs = [], []
        for _ in range(ROUNDS):
            repo.replace("zoo/mlp.py", "* 1.0", f"* {next(numbers)} * 1.0")
            repo.git("add", "-A")
            ours.append(seconds(all_hooks, repo, code=1))
            theirs.append(seconds(repo.run, *PEER, code=1))
            repo.git("reset", "-q", "--hard")
        return median(ours), median(theirs)

    def whole_commit(edit, framework):
        repo.run(framework, "install", "-f")
        repo.kit("init")
        return median((edit(), seconds(repo.commit, "Edit"))[1] for _ in range(5))

    yield "Case", "Our hooks", "Peer", "Ratio", "Target", "`git commit`, pre-commit", "`git commit`, prek"
    cases = [
        ("Nothing touched", readme, 1 / 3),
        ("One model, cold", model, 0.75),
        ("One model, daemon", model, 1 / 12),
    ]
    try:
        for name, edit, target in cases:
            if "daemon" in name:
                repo.kit("daemon", "start")
            ours, theirs = in_turn(edit)
            whole = [f"{whole_commit(edit, framework):.2f} s" for framework in ("pre-commit", "prek")]
            yield name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}", f"{target:.2f}", *whole
            if edit is model:
                (ours, theirs), target = stopped_in_turn(), 0.1 if "daemon" in name else 0.55
                name = name.replace("One model", "One model whose value moves")
                yield (
                    name,
                    f"{ours:.2f} s",
                    f"{theirs:.2f} s",
                    f"{ours / theirs:.2f}",
                    f"{target:.2f}",
                    "",
                    "",
                )
    finally:
        repo.kit("daemon", "stop")

    repo.run("pre-commit", "install", "-f")
    repo.kit("init")
    bare = Repo.new(folder / "bare", {".pre-commit-config.yaml": EMPTY_HOOK})
    bare.run("pre-commit", "install")

    def commit(where):
        where.write({"README.md": f"{next(numbers)}\n"}).git("add", "-A")
        return seconds(where.commit, "Edit")

    ours, theirs = map(median, zip(*((commit(repo), commit(bare)) for _ in range(2 * ROUNDS)), strict=True))
    name = "Nothing touched: a whole commit, and one with an empty hook"
    yield name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}", "1.60", "", ""
