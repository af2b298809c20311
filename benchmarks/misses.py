"""Changed results that were missed, with a full run as the oracle."""

import re
import shutil
import sys

from benchmarks.measuring import PEER, with_peer
from tests.support import Repo
from tests.workloads import edits, leftovers, workload

RANDOM_EDITS = 40


def rows(folder):
    repo = with_peer(workload.build(Repo.new(folder / "repo"), peer=True))
    # The peer has no guard against stale bytecode, and is not marked down for that here.
    repo.run("find", ".", "-name", "__pycache__", "-prune", "-exec", "rm", "-r", "{}", "+")
    repo.env["PYTHONDONTWRITEBYTECODE"] = "1"
    shutil.copy(repo.path / ".testmondata", folder / "selection")
    groups = {
        f"{len(edits.EDITS)} kinds of edit": {kind: edit for kind, (edit, _) in edits.EDITS.items()},
        f"{RANDOM_EDITS} random edits": {
            f"seed {seed}": edits.at_random(seed) for seed in range(RANDOM_EDITS)
        },
    }
    yield "Edits", "Changed results", "We missed", "The peer missed", "Keys that we ran"
    repo.kit("daemon", "start")
    try:
        for name, group in groups.items():
            changed = ours = theirs = ran = 0
            for kind, edit in group.items():
                results, wrong = edits.trial(repo, edit)
                missed = edits.missed(results, wrong)
                changed, ours = changed + len(wrong), ours + len(missed)
                for key in sorted(missed):
                    print(
                        f"Missed after {kind}: {key}",
                        repo.kit("verify", key, code=None).text,
                        file=sys.stderr,
                    )
                ran += sum(result["measured"] for result in results.values())
                theirs += len(wrong - _run_by_peer(repo)) if wrong else 0
                repo.git("reset", "-q", "--hard")
                repo.git("clean", "-qfdx")
                shutil.copy(folder / "selection", repo.path / ".testmondata")
            yield name, changed, ours, theirs, ran
    finally:
        repo.kit("daemon", "stop")
    repo = leftovers.build(Repo.new(folder / "leftovers"))
    results, wrong = edits.trial(repo, leftovers.rely_on_the_first_key)
    name, ran = (
        f"{len(leftovers.KINDS)} kinds of state that a key leaves",
        sum(each["measured"] for each in results.values()),
    )
    yield name, len(wrong), len(edits.missed(results, wrong)), "", ran


def _run_by_peer(repo):
    """Running a test counts as catching it, so that only selection is judged and not tolerances."""
    said = repo.run(*PEER, "-rA", "--tb=no", code=None).stdout
    variants = {str(width): name for name, width in workload.WIDTHS.items()}
    tests = re.findall(r"(?m)^(?:PASSED|FAILED|ERROR) \S+::test_(\w+)\[(\d+)\]", said)
    return {f"cpu/{model}/{variants[width]}" for model, width in tests}
