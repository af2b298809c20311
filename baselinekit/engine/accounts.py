"""Accounting for every test: which have a baseline, and why each of the others has none."""

from collections.abc import Collection, Mapping

from baselinekit.model.accounts import Account, NoBaseline, NotCollected, Unrecorded
from baselinekit.model.failures import EXCEPTED, SKIPPED, Failed, FailureKind
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Imported

_BY_MARK = {
    EXCEPTED: NoBaseline.NOT_TRIED,
    SKIPPED: NoBaseline.SKIPPED,
    FailureKind.NOT_REPEATABLE.value: NoBaseline.NOT_REPEATABLE,
    FailureKind.NOT_FINITE.value: NoBaseline.NOT_FINITE,
}
"""For what a footprint says of a test that is left out. Any other mark is some kind of failure."""


def account_for(
    test_files: Mapping[str, Imported | Failed],
    footprints: Mapping[str, Footprint],
    with_baselines: Collection[Key],
    found_by_running: Mapping[Key, NoBaseline],
) -> Account:
    """`found_by_running` has the reasons that the store does not keep."""
    recorded, unrecorded, not_collected = 0, list[Unrecorded](), {}
    for file, answer in sorted(test_files.items()):
        if isinstance(answer, Failed):
            not_collected[file] = NotCollected.NOT_IMPORTABLE
            continue
        if answer.is_skipped:
            not_collected[file] = NotCollected.SKIPPED
        unrecorded += answer.without_key
        for declaration in answer.declarations:
            footprint = footprints.get(declaration.fixture)
            marks = footprint.left_out if footprint else {}
            for key in declaration.keys:
                if key in with_baselines:
                    recorded += 1
                elif key in marks:
                    unrecorded.append(Unrecorded(key, _BY_MARK.get(marks[key], NoBaseline.FAILED)))
                else:
                    unrecorded.append(Unrecorded(key, found_by_running.get(key, NoBaseline.NOT_TRIED)))
    return Account(recorded, tuple(unrecorded), not_collected)
