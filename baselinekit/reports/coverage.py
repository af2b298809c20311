"""What `coverage` prints."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from baselinekit.model.listings import Coverage
from baselinekit.reports import text
from baselinekit.wording import counted, first_few

MOST_FILES = 30


def as_json(coverage: Coverage) -> dict[str, Any]:
    return {
        **vars(coverage),
        "files": [vars(each) for each in coverage.files],
        "unguarded": [each._asdict() for each in coverage.unguarded],
    }


def lines(coverage: Coverage) -> Iterator[str]:
    functions = defaultdict(list)
    for each in sorted(coverage.unguarded, key=lambda each: -len(each.lines)):
        functions[each.file].append(f"{each.function} (from line {each.lines[0]})")
    # Files that keys run in part come first, since those look guarded.
    partly = sorted(
        (each for each in coverage.files if each.missing),
        key=lambda each: (len(each.missing) == each.statements, -len(each.missing)),
    )
    if partly:
        rows = [
            [each.file, f"{len(each.missing):,} of {each.statements:,}", first_few(functions[each.file], 2)]
            for each in partly[:MOST_FILES]
        ]
        yield from text.table([["file", "lines that no key runs", "most of them in"], *rows])
    if len(partly) > MOST_FILES:
        yield f"and {counted(len(partly) - MOST_FILES, 'more file')}, which --json and --lcov list"
    keys_by_why = defaultdict(list)
    for key, why in coverage.not_run.items():
        keys_by_why[why].append(key)
    for why, keys in keys_by_why.items():
        yield f"unmeasured {first_few(keys)}  {why}"
    total = sum(each.statements for each in coverage.files)
    ran = total - sum(len(each.missing) for each in coverage.files)
    share = f" ({100 * ran // total}%)" if total else ""
    yield f"{counted(coverage.keys, 'key')} ran {ran:,} of {counted(total, 'line')}{share}."
