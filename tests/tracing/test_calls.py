"""The list of the functions that ran is whole, or says that it may not be."""

import sys
from contextlib import closing

import pytest

from baselinekit.tracing.calls import Calls


def late():
    return 1


def stray_return():
    """A profiler hears this return, and has not heard its call."""
    profile = sys.getprofile()
    sys.setprofile(None)
    (lambda: profile.enable())()


def test_a_function_is_listed_however_many_frames_have_returned_since_the_start():
    def start(depth):
        return start(depth - 1) if depth else Calls()

    with closing(start(100)) as calls:
        late()
        assert late.__code__ in calls.stop()
        assert not calls.may_have_gaps()


def test_a_function_that_is_still_running_is_listed():
    def running(calls):
        return calls.take()

    with closing(Calls()) as calls:
        assert running.__code__ in running(calls)
        late()
        assert late.__code__ in calls.stop()
        assert not calls.may_have_gaps()


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="sys.monitoring keeps no stack")
@pytest.mark.parametrize(("strays", "is_whole"), [(1, True), (1000, False)])
def test_returns_without_calls_never_lose_a_function_in_silence(strays, is_whole):
    def straying():
        for _ in range(strays):
            stray_return()

    calls = Calls()
    straying()
    assert (straying.__code__ in calls.stop(), not calls.may_have_gaps()) == (is_whole, is_whole)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_a_tool_that_switches_ours_off_leaves_a_gap():
    with closing(Calls()) as calls:
        ours = next(tool for tool in range(6) if sys.monitoring.get_tool(tool) == "baselinekit")
        sys.monitoring.set_events(ours, 0)
        calls.stop()
        assert calls.may_have_gaps()
