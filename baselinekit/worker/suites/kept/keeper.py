"""Watching the tests of a session, and making the outputs of each from what it saw."""

import inspect
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np
import torch

from baselinekit.errors import BaselineError
from baselinekit.files import sha256
from baselinekit.model.checks import check_of
from baselinekit.model.names_of_outputs import without_numbers
from baselinekit.tracing.patching import Patches
from baselinekit.wording import first_few
from baselinekit.worker.context import KeyContext
from baselinekit.worker.process import JobProcess
from baselinekit.worker.suites.kept import watcher, weaknesses
from baselinekit.worker.suites.kept.origins import Origins
from baselinekit.worker.suites.kept.probes import Probes
from baselinekit.worker.suites.kept.ranks import RanksOfTest
from baselinekit.worker.suites.kept.sight import MOST_BYTES, TOO_MANY, Sight
from baselinekit.worker.suites.kept.sites import HOOKS, Kind, Site
from baselinekit.worker.suites.kept.watcher import Watcher, watched_by

LONGEST_TEXT = 2000
"""Of a longer one a report shows only a hash."""
_MOST_NAMED_IN_WARNING = 20
_ON_THE_WAY_TO_AUTOGRAD = ("backward", "handle_torch_function", "__torch_function__", "heard")


class Keeper:
    """Make it before the project is imported, which may take `grad` out of `torch.autograd`."""

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context, self._process = context, process
        self._differentiate = torch.autograd.grad
        self.origins = Origins(process.places)
        self._sight: Sight | None = None
        self._ranks = RanksOfTest(context, process, self.origins, self._watcher_of_rank)
        self._of_shared_fixtures: dict[str, tuple[list[tuple[str, object]], set[str]]] = {}
        """The outputs of each, with the keys of dicts that name them."""
        for name in ("backward", "grad"):
            context.replace(torch.autograd, name, _heard(getattr(torch.autograd, name)))
        context.when_imported(
            "unittest.mock", lambda mock: context.call_before(mock.CallableMixin, "__call__", _on_mock)
        )
        context.call_before(threading.Thread, "start", _on_thread)

    def _new_watcher(self, *, probes: bool, is_of_rank: bool = False) -> Watcher:
        places = self._process.places
        local_paths = {
            places.root[:-1],
            places.worktree[:-1],
            *places.scratch_folders,
            tempfile.gettempdir() + "/",
        }
        sight = Sight(
            self.origins, Probes(self._differentiate, are_on=probes), local_paths, is_of_rank=is_of_rank
        )
        return Watcher(self.origins, sight)

    def _watcher_of_rank(self) -> Watcher:
        """A probe could start a collective that no other rank joins."""
        return self._new_watcher(probes=False, is_of_rank=True)

    @contextmanager
    def watching(self, parameters: Mapping[str, object] = {}) -> Iterator[None]:
        """A test's `parameters` may have been computed as its file was imported."""
        of_test = self._new_watcher(probes=self._process.assignment.config.probe_gradients)
        self._sight = of_test.sight
        with Patches() as patches, watched_by(of_test):
            self._ranks.install(patches)
            for name, value in parameters.items():
                if isinstance(value, (torch.Tensor, np.ndarray)):
                    of_test.on_name(Site(Kind.READ, name), value)
            yield

    @contextmanager
    def watching_shared_fixture(self, name: str) -> Iterator[None]:
        """What it sees counts for each test that uses it, whichever of them had it set up."""
        of_fixture, keys_of_test = self._new_watcher(probes=False), self._context.dict_keys
        self._context.dict_keys = keys = set[str]()
        try:
            with watched_by(of_fixture):
                yield
        finally:
            self._context.dict_keys = keys_of_test
        results = [(f"(fixture) {words}", value) for words, value in of_fixture.sight.results()]
        self._of_shared_fixtures[name] = results, keys

    def outputs(self, fixtures: Iterable[str] = ()) -> tuple[dict[str, object], str]:
        """Of the test that was watched last, with the coarsest dtype that it computed in."""
        sight, self._sight = self._sight, None
        assert sight
        others = list(self._ranks.outputs(sight))
        for name in sorted(self._of_shared_fixtures.keys() & fixtures):
            results, keys = self._of_shared_fixtures[name]
            others += results
            self._context.dict_keys |= keys
        outputs = sight.outputs(others)
        texts = {
            name: value.encode(errors="backslashreplace").decode()
            for name, value in outputs.items()
            if isinstance(value, str)
        }
        outputs |= {name: check_of(text) for name, text in texts.items()}
        self._context.texts = {name: _shortened(text) for name, text in texts.items()}
        if sight.is_too_large or sum(getattr(value, "nbytes", 0) for value in outputs.values()) > MOST_BYTES:
            raise BaselineError(
                "it gets more than 2 GiB from the project. Name what to keep with baseline(...)."
            )
        seen = sight.seen()
        self._context.in_full_detail = frozenset(seen.in_full_detail)
        self._context.warnings += [*_warning_of(seen.not_kept), *weaknesses.of_test(outputs, sight)]
        return outputs, _coarsest(seen.dtypes)


def _heard(original: Callable[..., Any]) -> Callable[..., Any]:
    """`backward` or `grad`."""
    names = list(inspect.signature(original).parameters)

    @wraps(original)
    def heard(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not (running := watcher.current()):
            return original(*args, **kwargs)
        gradients, is_of_test = running.sight.gradients, _is_called_by_test_code()
        gradients.has_hidden_backward_pass |= not is_of_test
        with watched_by(None):  # Checkpoints and custom functions may run test code again.
            if not is_of_test:
                return original(*args, **kwargs)
            given = dict(zip(names, args, strict=False)) | kwargs
            return gradients.run_for_test(original, given, returns_gradients="outputs" in names)

    return heard


def _is_called_by_test_code() -> bool:
    """For the function that asks. `Tensor.backward` may lie between."""
    caller = sys._getframe(2)
    while (
        caller.f_back and caller.f_code.co_name in _ON_THE_WAY_TO_AUTOGRAD and HOOKS not in caller.f_globals
    ):
        if not str(caller.f_globals.get("__name__")).startswith(("torch.", __name__)):
            break
        caller = caller.f_back
    return HOOKS in caller.f_globals


def _on_mock(_: object, /, *args: object, **kwargs: object) -> None:
    if running := watcher.current():
        running.on_handed_over(
            "given to a mock", {**{str(at): value for at, value in enumerate(args)}, **kwargs}
        )


def _on_thread(thread: threading.Thread) -> None:
    running, starter = watcher.current(), sys._getframe(2)
    if running and HOOKS in starter.f_globals and not thread.daemon:
        running.sight.not_kept["what the test's own threads get"] = "unless through a Future or a Queue"


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{len(text):,} characters with the sha256 {sha256(text)}"


def _warning_of(not_kept: Mapping[str, str]) -> Iterator[str]:
    # The number of a single call would only keep the warnings of many tests apart.
    names = [
        f"{name if kind == TOO_MANY else without_numbers(name)} ({kind})" for name, kind in not_kept.items()
    ]
    if names:
        yield (
            f"these values are not kept, so a change to them would pass: "
            f"{first_few(dict.fromkeys(names), _MOST_NAMED_IN_WARNING)}. To keep them, pass them to baseline(...), "
            "or register a baselinekit.converter if their type is the cause."
        )


def _coarsest(dtypes: set[torch.dtype]) -> str:
    if torch.bfloat16 in dtypes:
        return "bfloat16"
    return "float16" if torch.float16 in dtypes else "float32"
