"""Watching one test, and making its outputs of what was seen."""

import inspect
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import torch

from baselinekit.errors import BaselineError
from baselinekit.files import sha256
from baselinekit.model.owners import Owners, without_numbers
from baselinekit.tracing.patching import Patches
from baselinekit.wording import first_few
from baselinekit.worker.context import Kept, KeyContext
from baselinekit.worker.process import JobProcess
from baselinekit.worker.suites.kept import weaknesses
from baselinekit.worker.suites.kept.calls import TOO_MANY, Call, Calls
from baselinekit.worker.suites.kept.crossings import Crossings
from baselinekit.worker.suites.kept.in_rank import CallsInRank
from baselinekit.worker.suites.kept.probes import Probes
from baselinekit.worker.suites.kept.ranks import RanksOfTest
from baselinekit.worker.suites.kept.scripts import give_scripts_frames
from baselinekit.worker.suites.kept.sides import Sides

MOST_BYTES = 2 << 30
LONGEST_TEXT = 2000
"""Of a longer one only a hash is kept."""
_MOST_NAMED_IN_WARNING = 20


class Keeper:
    """Make it before the project is imported, which may take `grad` out of `torch.autograd`."""

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context, self._process = context, process
        self._differentiate = torch.autograd.grad
        self._crossings: Crossings[Call] | None = None
        self._calls: Calls | None = None
        self._ranks: RanksOfTest | None = None
        self._patches = Patches()
        self._thread = 0
        for name in ("backward", "grad"):
            context.replace(torch.autograd, name, self._heard(getattr(torch.autograd, name)))

    def _heard(self, original: Callable[..., Any]) -> Callable[..., Any]:
        names = list(inspect.signature(original).parameters)

        @wraps(original)
        def heard(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not (self._crossings and self._calls):
                return original(*args, **kwargs)
            if threading.get_ident() != self._thread:
                return original(*args, **kwargs)
            is_of_test = self._crossings.is_in_test_code
            self._calls.gradients.has_hidden_backward_pass |= not is_of_test
            with self._crossings.hidden():  # Checkpoints and custom functions run the project's code again.
                if not is_of_test:
                    return original(*args, **kwargs)
                given = dict(zip(names, args, strict=False)) | kwargs
                return self._calls.gradients.run_for_test(
                    original, given, returns_gradients="outputs" in names
                )

        return heard

    @contextmanager
    def watching(self, test: Callable[..., object]) -> Iterator[None]:
        """`test` is the test's function, whose file may be anywhere if it is inherited."""
        assignment, places = self._process.assignment, self._process.places
        sides = Sides(
            assignment.checkout, places, getattr(inspect.unwrap(test), "__globals__", {}).get("__file__")
        )
        local_paths = {
            places.root[:-1],
            places.worktree[:-1],
            *places.scratch_folders,
            tempfile.gettempdir() + "/",
        }
        probes = Probes(self._differentiate, are_on=assignment.config.probe_gradients)
        # A probe could start a collective that no other rank joins.
        calls_in_rank = partial(CallsInRank, sides, Probes(self._differentiate, are_on=False), local_paths)
        self._ranks = RanksOfTest(self._context, self._process, calls_in_rank, partial(self._hearing, sides))
        with self._hearing(sides, Calls(sides, probes, local_paths)) as crossings:
            probes.is_in_gradcheck = lambda: crossings.is_in_gradcheck
            self._ranks.install(self._patches, sides, crossings)
            yield

    @contextmanager
    def _hearing(self, sides: Sides, calls: Calls) -> Iterator[Crossings[Call]]:
        self._patches.close()  # A rank has inherited those of its test.
        self._calls, self._thread = calls, threading.get_ident()
        with self._patches as patches:
            give_scripts_frames(patches)
            patches.callback(setattr, self, "_crossings", None)
            self._crossings = crossings = Crossings(patches, sides, calls)

            def note_thread(thread: threading.Thread) -> None:
                if (
                    crossings.is_in_test_code
                    and not thread.daemon
                    and not thread.name.startswith("ThreadPool")
                ):
                    calls.not_kept["what the test's own threads get"] = "unless through a Future"

            patches.call_before(threading.Thread, "start", note_thread)
            yield crossings
            crossings.check_that_all_was_heard()

    def outputs(self) -> tuple[dict[str, object], str]:
        """With the coarsest dtype that the test computed in."""
        calls = self._calls
        assert calls
        of_ranks = list(self._ranks.outputs(calls)) if self._ranks else []
        outputs = calls.outputs(of_ranks) if calls.may_go else {}
        for name, value in outputs.items():
            if isinstance(value, str) and len(value) > LONGEST_TEXT:
                outputs[name] = f"{len(value):,} characters with the sha256 {sha256(value)}"
        if sum(getattr(value, "nbytes", 0) for value in outputs.values()) > MOST_BYTES:
            raise BaselineError(
                "it gets more than 2 GiB from the project. Name what to keep with baseline(...)."
            )
        seen = calls.seen()
        owners = Owners.named(may_go=seen.may_go, may_come=seen.may_come)
        self._context.kept = Kept(owners, frozenset(seen.in_full_detail))
        self._context.warnings += [*_warning_of(seen.not_kept), *weaknesses.of_test(outputs, calls)]
        return outputs, _coarsest(seen.dtypes)


def _warning_of(not_kept: Mapping[str, str]) -> Iterator[str]:
    # The number of a single call would only keep the warnings of many tests apart.
    names = [
        f"{name if kind == TOO_MANY else without_numbers(name)} ({kind})" for name, kind in not_kept.items()
    ]
    if names:
        yield (
            f"these values are not kept, so a change to them would pass: "
            f"{first_few(dict.fromkeys(names), _MOST_NAMED_IN_WARNING)}. Register a baselinekit.converter for "
            "their type, or pass them to baseline(...)."
        )


def _coarsest(dtypes: set[torch.dtype]) -> str:
    if torch.bfloat16 in dtypes:
        return "bfloat16"
    return "float16" if torch.float16 in dtypes else "float32"
