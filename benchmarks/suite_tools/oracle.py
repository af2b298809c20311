"""Finds edits that change what torch computes and that a library's own tests let through.

Run it in a clone as `python oracle.py FINDINGS.json COUNT TEST...`. It imports nothing of baselinekit.

pytest collects the tests once. They then run in forks, and an edit replaces the code of the functions that are
already loaded, so that nothing is imported twice. A search that was interrupted goes on from FINDINGS.progress.
"""

import ast
import gc
import importlib
import json
import os
import pickle
import random
import signal
import sys
import time
import types
import zlib
from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path

import coverage
import numpy
import pytest
import torch
from token_edits import edits_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

ROOT = Path.cwd()
NOT_THE_PROJECT = ("test/", "tests/", "testing/", "conftest.py")
LARGE = 10_000


def is_of_project(path):
    return path.startswith(f"{ROOT}/") and not path.removeprefix(f"{ROOT}/").startswith(NOT_THE_PROJECT)


def seed():
    random.seed(0)
    numpy.random.seed(0)
    torch.manual_seed(0)


class Values(TorchDispatchMode):
    """The set of all that torch's operations give. One more operation that gives old bits again adds nothing."""

    def __init__(self):
        super().__init__()
        self.digests = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if "empty" in operation.__name__ and isinstance(result, torch.Tensor):
            return result.zero_()
        if operation.__name__.startswith(
            ("set_.", "resize_")
        ):  # `deepcopy` hands these uninitialised memory.
            return result
        for each in tree_leaves(result):
            if not isinstance(each, torch.Tensor) or each.is_meta or each.layout != torch.strided:
                continue
            # Such as the transpose of a weight, which is slow to read and holds nothing new.
            if operation.is_view and each.numel() >= max(LARGE, args[0].numel()):
                continue
            if each.numel() and not each._is_zerotensor():
                flat = each.detach().resolve_conj().resolve_neg().reshape(-1)
                flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
                self.digests.add((each.numel(), zlib.crc32(flat.view(torch.uint8).numpy())))
        return result


class Computing(TorchDispatchMode):
    """Whether the project, outside any constructor, has torch give floats or returns a float of its own."""

    is_seen = False

    def __enter__(self):
        sys.setprofile(self._on_event)
        return super().__enter__()

    def __exit__(self, *error):
        sys.setprofile(None)
        return super().__exit__(*error)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if any(torch.is_tensor(each) and each.is_floating_point() for each in tree_leaves(result)):
            self._look_at(sys._getframe())
        return result

    def _on_event(self, frame, event, value):
        if event == "return" and is_of_project(frame.f_code.co_filename):
            first = value[0] if type(value) in (list, tuple) and value else value
            if isinstance(first, float):
                self._look_at(frame)

    def _look_at(self, frame):
        names = []
        while frame and not self.is_seen:
            names += [frame.f_code.co_name] * is_of_project(frame.f_code.co_filename)
            frame = frame.f_back
        if names and "__init__" not in names:
            self.is_seen = True
            sys.setprofile(None)


def in_fork(action, *args, seconds=120):
    """What the action returns, or None if it crashes or uses up its CPU time."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            with open(writing, "wb") as pipe:
                pickle.dump(action(*args), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        data = pipe.read()
    os.waitpid(pid, 0)
    return pickle.loads(data) if data else None


def start_coverage():
    measuring = coverage.Coverage(data_file=None, config_file=False, include=[f"{ROOT}/*"])
    measuring.start()
    return measuring


def lines_run(measuring):
    measuring.stop()
    data = measuring.get_data()
    files = filter(is_of_project, data.measured_files())
    return {(str(Path(file).relative_to(ROOT)), line) for file in files for line in data.lines(file)}


def lines_in_functions(source):
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    return {line for node in functions for line in range(node.body[0].lineno, node.end_lineno + 1)}


def codes_within(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_within(constant)


@contextmanager
def edited(path, source, functions):
    """The file is written too, since TorchScript reads it."""
    original, old_codes = path.read_bytes(), [function.__code__ for function in functions]
    before, after = (
        codes_within(compile(text, path, "exec", dont_inherit=True)) for text in (original, source)
    )
    new_codes = dict(zip(before, after, strict=False))
    try:
        path.write_text(source)
        for function in functions:
            function.__code__ = new_codes.get(function.__code__, function.__code__)
        yield
    finally:
        path.write_bytes(original)
        for function, code in zip(functions, old_codes, strict=True):
            function.__code__ = code


class Oracle:
    """A pytest plugin that takes over the loop of tests."""

    def __init__(self, count, progress):
        self.findings = {"edits": [], "tried": Counter()}
        self._count, self._progress = count, progress
        self._importing = start_coverage()
        self._mode, self._outcomes = nullcontext(), []
        self._seconds, self._values, self._tests_of_line = {}, {}, defaultdict(list)
        self._functions = defaultdict(list)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self):
        seed()
        with self._mode:
            return (yield)

    def pytest_runtest_logreport(self, report):
        self._outcomes.append(report.passed)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        assert session.items and not session.testsfailed, "the tests cannot be collected"
        self._importing.stop()
        late_imports = in_fork(self._imports_of, session.items)
        self._importing.start()
        for name in late_imports:
            with suppress(Exception):
                importlib.import_module(name)
        run_by_imports = lines_run(self._importing)
        for each in gc.get_objects():
            if type(each) is types.FunctionType:
                self._functions[each.__code__.co_filename].append(each)
        gc.freeze()
        self.findings["late_imports"] = late_imports
        self._study(session.items)
        self._search(self._tests_of_line.keys() - run_by_imports)
        return True

    def _passes(self, item, mode=None):
        self._mode, self._outcomes = mode or nullcontext(), []
        seed()
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return all(self._outcomes)

    def _imports_of(self, items):
        before = set(sys.modules)
        for item in items:
            self._passes(item)
        return [name for name in sys.modules if name not in before]

    def _values_of(self, item):
        """With its time. None if the test fails."""
        values, start = Values(), time.process_time()
        return (values.digests, time.process_time() - start) if self._passes(item, values) else None

    def _lines_of(self, item):
        computing, measuring = Computing(), start_coverage()
        return (lines_run(measuring), computing.is_seen) if self._passes(item, computing) else None

    def _study(self, items):
        passing, computing, lines = [], [], {}
        for item in items:
            traced = in_fork(self._lines_of, item)
            first, second = in_fork(self._values_of, item), in_fork(self._values_of, item)
            if not (traced and first and second):
                continue
            passing.append(item.nodeid)
            lines[item], computes = traced
            computing += [item.nodeid] * computes
            self._seconds[item] = first[1]
            if first[0] == second[0]:
                self._values[item] = first[0]
        for item in sorted(lines, key=self._seconds.get):
            for line in lines[item]:
                self._tests_of_line[line].append(item)
        self.findings |= {"collected": len(items), "passing": passing, "computing": computing}
        self.findings["unrepeatable"] = [item.nodeid for item in lines if item not in self._values]

    def _search(self, lines):
        candidates = []
        for file in sorted({file for file, _ in lines}):
            source = Path(file).read_text()
            numbers = {number for each, number in lines if each == file} & lines_in_functions(source)
            candidates += edits_of(file, source, numbers)
        random.Random(0).shuffle(candidates)
        self.findings["candidates"] = len(candidates)
        known = json.loads(self._progress.read_text()) if self._progress.exists() else {}
        for edit in candidates:
            if len(self.findings["edits"]) == self._count:
                break
            if edit.name not in known:
                known[edit.name] = self._outcome_of(edit)
                self._progress.write_text(json.dumps(known, indent=1))
            outcome, test = known[edit.name]
            self.findings["tried"][outcome] += 1
            if test:
                self.findings["edits"].append({"edit": asdict(edit), "test": test})

    def _outcome_of(self, edit):
        path = ROOT / edit.file
        try:
            with edited(path, edit.applied_to(path.read_text()), self._functions[str(path)]):
                return self._try(self._tests_of_line[edit.file, edit.line])
        except SyntaxError:
            return "do not compile", None

    def _try(self, items):
        """What became of the edit, and the quickest test whose values it moves."""
        seconds = 2 + 5 * sum(map(self._seconds.get, items))
        suspects = in_fork(self._suspects_among, items, seconds=seconds)
        if suspects is None:
            return "fail a test", None
        # Tests that share a process may share caches, so only a test that runs alone is proof.
        for item in (items[at] for at in suspects):
            alone = in_fork(self._values_of, item, seconds=seconds)
            if not alone:
                return "fail a test", None
            if alone[0] != self._values[item]:
                return "count", item.nodeid
        return "move nothing", None

    def _suspects_among(self, items):
        """Where those stand that seem to give other values. None if one fails."""
        suspects = []
        for at, item in enumerate(items):
            if not (result := self._values_of(item)):
                return None
            if item in self._values and result[0] != self._values[item]:
                suspects.append(at)
        return suspects


if __name__ == "__main__":
    file, count, *tests = sys.argv[1:]
    torch.set_num_threads(1)
    seed()
    oracle = Oracle(int(count), Path(file).with_suffix(".progress"))
    options = ["-q", "--tb=no", "--capture=no", "--assert=plain", "--no-cov", "-p", "no:baselinekit"]
    if code := pytest.main([*options, *tests], [oracle]):
        sys.exit(code)
    Path(file).write_text(json.dumps(oracle.findings, indent=1))
