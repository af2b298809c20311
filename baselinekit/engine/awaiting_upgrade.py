"""What waits for `baselinekit upgrade`. An upgrade alone must fail nothing."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from baselinekit.engine.plan import Plan
from baselinekit.model.choice import Choice
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, Measurement
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.provenance import Release
from baselinekit.model.refs import Ref
from baselinekit.model.results import Result
from baselinekit.wording import counted, first_few


def waiting_tests(
    choice: Choice,
    measurements: Mapping[Key, Measurement],
    planned: Plan,
    all_refs: Callable[[], Mapping[Key, Ref]],
) -> set[Key]:
    """Those without a baseline, while the store is of a release that kept less of tests."""
    edited = choice.touched.fixture_files if choice.touched else frozenset()
    waiting = {
        key
        for key, measured in measurements.items()
        if isinstance(measured, Measured)
        and measured.provenance.is_unedited_test
        and key not in planned.with_baselines
        and planned.selection.jobs[key].file not in edited
    }
    if (
        not waiting or choice.retries_tests or planned.selection.removed
    ):  # A removed key may have been renamed.
        return set()
    baselines = [ref.provenance for ref in all_refs().values() if ref.sha256]
    kept_less = [each for each in baselines if each.measured_by]
    if any(each.is_unedited_test for each in baselines):
        return waiting if any(each.is_unedited_test for each in kept_less) else set()
    # No test has a baseline, which is so in a new suite and in an old one that calls no module.
    return (
        waiting
        if any(each.measured_by is not Release.THIRD for each in kept_less) and not choice.is_recording
        else set()
    )


def advice(waiting: Collection[Key], results: Iterable[Result]) -> Iterator[Problem]:
    if waiting:
        yield Problem(
            ProblemKind.NOT_UPGRADED,
            f"not guarded yet: {counted(len(waiting), 'test')} ({first_few(sorted(waiting))}), of which an earlier "
            "baselinekit kept nothing. Run `baselinekit upgrade`.",
        )
    if keys := [result.key for result in results if result.is_against_old_commit]:
        yield Problem(
            ProblemKind.NOT_UPGRADED,
            f"an earlier baselinekit measured {first_few(keys)} in another way, so the baseline is what the commit "
            "that recorded it computes today. To store that, run `baselinekit upgrade`.",
        )
