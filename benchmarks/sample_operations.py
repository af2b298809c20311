"""torch's own sample operations through the shadow, forward and backward."""

import sys
from collections import Counter

from tests.workloads.sample_operations import CRASHES, operations, sweep


def rows(folder):
    runs, names_by_outcome = Counter(), {}
    for name, outcomes in sweep(operations()):
        for outcome, detail in outcomes:
            runs[outcome] += 1
            names_by_outcome.setdefault(outcome, set()).add(name)
            if outcome != "SHADOW":
                print(name, outcome, detail, file=sys.stderr)
    yield "Outcome", "Samples", "Operations"
    yield (
        "The shadow crashes",
        sum(runs[each] for each in CRASHES),
        len({name for each in CRASHES for name in names_by_outcome.get(each, ())}),
    )
    for outcome, count in runs.most_common():
        yield outcome.lower().replace("_", " "), count, len(names_by_outcome[outcome])
