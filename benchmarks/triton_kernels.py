"""Shadows of the kernels of two Triton libraries, and the verdicts on edits to them."""

import importlib
import itertools
import sys
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from baselinekit.model.shadows import Cause
from baselinekit.model.verdict import Verdict
from baselinekit.tracing.patching import Patches
from baselinekit.worker.kernels.rewriting import code_of
from benchmarks.triton_edits import BUGS, CASTS, HARMLESS
from benchmarks.triton_operations import OPERATIONS, forward_and_backward
from tests.shadowing import JOB, Bench

DTYPES = ("float32", "bfloat16")
KINDS = {
    "Bugs of logic": (BUGS, Cause.LOGIC),
    "Harmless changes": (HARMLESS, None),
    "Casts to 16 bits": (CASTS, Cause.PRECISION),
}
_numbers = itertools.count()


def fixture_of(name):
    operation = OPERATIONS[name]
    return partial(forward_and_backward, operation, importlib.import_module(operation.module))


@contextmanager
def edited(edit, folder):
    """The module runs again from an edited copy, since Triton reads a kernel from its file."""
    module = importlib.import_module(OPERATIONS[edit.operation].module)
    source, before = Path(module.__file__).read_text(), dict(vars(module))
    assert edit.old in source, edit
    copy = folder / f"edited_{next(_numbers)}.py"
    copy.write_text(source.replace(edit.old, edit.new))
    exec(compile(copy.read_text(), copy, "exec"), vars(module))
    library = module.__name__.partition(".")[0]
    with Patches() as patches:
        for other in [each for name, each in sys.modules.items() if name.startswith(f"{library}.")]:
            for name, value in before.items():  # It may have imported a kernel by its name.
                if vars(other).get(name) is value and vars(module)[name] is not value:
                    patches.replace(other, name, vars(module)[name])
        kernels_so_far = code_of.cache_info().misses
        yield
        assert code_of.cache_info().misses > kernels_so_far, f"no kernel of the copy ran for {edit}"
    vars(module).update(before)


def has_shadow(bench, name):
    try:
        why_not = bench.shadowed(fixture_of(name)).no_shadow
    except AssertionError as failure:  # Of the real run.
        why_not = failure
    if why_not:
        print(f"{name}: {why_not}", file=sys.stderr)
    return not why_not


def verdicts(bench, refs, edits, cause, folder):
    counts = Counter()
    for edit in edits:
        ref = refs[edit.operation]
        with edited(edit, folder):
            result = bench.judge(fixture_of(edit.operation), ref)
            real = bench.answer(JOB)
        is_right = result.verdict is (Verdict.CHANGED if cause else Verdict.UNCHANGED)
        if not is_right or (cause and result.comparison.cause is not cause):
            print(
                f"{edit}: {result.verdict}, {result.comparison and result.comparison.summary()}",
                file=sys.stderr,
            )
        counts.update(moved=real.sha256 != ref.sha256, wrong=not is_right)
        counts["other cause"] += bool(is_right and cause and result.comparison.cause is not cause)
    return counts


def rows(folder):
    yield "Case", "dtype", "Tried", "Moved a bit", "Result"
    for dtype in DTYPES:
        with Bench(dtype) as bench:
            for library in ("liger_kernel", "fla"):
                names = [name for name, each in OPERATIONS.items() if each.module.startswith(library)]
                shadows = sum(has_shadow(bench, name) for name in names)
                yield f"Operations of {library}", dtype, len(names), "", f"{shadows} have a shadow"
            names = {edit.operation for edits, _ in KINDS.values() for edit in edits}
            refs = {name: bench.record(fixture_of(name)) for name in sorted(names)}
            for kind, (edits, cause) in KINDS.items():
                counts = verdicts(bench, refs, edits, cause, folder)
                result = f"{counts['wrong']} missed, {counts['other cause']} with another cause"
                yield (
                    kind,
                    dtype,
                    len(edits),
                    counts["moved"],
                    result if cause else f"{counts['wrong']} alarms",
                )
