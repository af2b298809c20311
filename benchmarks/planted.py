"""Small generated programs with a planted cast, cancellation or saturation, against their true error.

SEED chooses other programs.
"""

import os
import sys
from collections import Counter

from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.workloads.planted import BOUNDS, REFACTORS, programs

PROGRAMS = 1500


def rows(folder):
    counts = Counter()

    @seed(int(os.environ.get("SEED", 0)))
    @settings(
        max_examples=PROGRAMS,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def try_one(program):
        is_harmless = program.edit in REFACTORS
        if is_harmless or program.must_be_stopped:
            result = program.judged()
            is_wrong = result.failed == is_harmless
            counts[is_harmless, program.dtype, "all"] += 1
            counts[is_harmless, program.dtype, "wrong"] += is_wrong
            if is_wrong:
                print(program, result.verdict, result.drift, file=sys.stderr)

    try_one()
    yield "Edits", "dtype", "Programs", "Wrong verdicts"
    for is_harmless, label in (
        (False, "Whose error grows 100 times, past the rule's bound"),
        (True, "Refactors"),
    ):
        for dtype in BOUNDS:
            yield label, dtype, counts[is_harmless, dtype, "all"], counts[is_harmless, dtype, "wrong"]
