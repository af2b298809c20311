"""A pytest plugin that notes each test's key and CPU time, under plain pytest and under baselinekit alike."""

import importlib
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

# What a test would import as it runs is start-up too.
for name in os.environ["LATE_IMPORTS"].split():
    with suppress(Exception):
        importlib.import_module(name)


def note(**fields):
    with open(os.environ["TIMES"], "a") as file:
        print(json.dumps(fields), file=file)


class UnderPytest:
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        from baselinekit.worker.suites.naming import keys_of

        start = time.process_time()
        result = yield
        seconds = time.process_time() - start
        neighbours = [each for each in item.session.items if each.path == item.path]
        keys = keys_of(neighbours, str(item.path.relative_to(Path.cwd())), str(Path.cwd()))
        note(test=item.nodeid, key=keys[neighbours.index(item)], seconds=seconds)
        return result


def timed(measure):
    """It spans the test, all that is kept of it, and the writing of its object."""

    def timed_measure(run, *args, **options):
        start = time.process_time()
        measured = measure(run, *args, **options)
        note(key=run._key, seconds=time.process_time() - start)
        return measured

    return timed_measure


if worker := sys.modules.get("baselinekit.worker.fixtures.measuring"):
    worker.KeyRun.measure = timed(worker.KeyRun.measure)
else:

    def pytest_configure(config):
        config.pluginmanager.register(UnderPytest())
