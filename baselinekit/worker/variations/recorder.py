"""The instrument that writes down the calls which a test or a fixture makes into the project."""

import inspect
import pickle
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import CodeType, FrameType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from baselinekit.files import sha256
from baselinekit.model.measurements import Measured
from baselinekit.model.programs import Array, Code, Name, Program, RecordedCall, Statement
from baselinekit.tracing import tracer
from baselinekit.tracing.places import Places
from baselinekit.worker.attaching import Attached
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import NothingToKeep
from baselinekit.worker.fixtures.measuring import KeyRun
from baselinekit.worker.process import JobProcess
from baselinekit.worker.suites.kept.origins import Origin, Origins
from baselinekit.worker.suites.kept.probes import Probes
from baselinekit.worker.suites.kept.sight import Sight, Step
from baselinekit.worker.suites.kept.sites import Kind, Site
from baselinekit.worker.suites.kept.watcher import Watcher, watched_by
from baselinekit.worker.variations.writing_down import Unwritable, Writer, copy_in_numpy

CALLS_OF_A_SITE = 3
MOST_STATEMENTS = 8
_USES_OF_A_METHOD = 2
_STEPS_OF_AN_OPTIMISER = 3
_LONGEST_AXIS_OF_A_PARAMETER = 5


class CallsMade(Attached):
    """The answer's object is a pickled list of `RecordedCall`."""

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._process, self._origins = process, Origins(process.places)
        context.is_recording_calls = True

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        recorder = Recorder(self._origins, self._process.places)
        try:
            with watched_by(Watcher(self._origins, recorder)), suppress(NothingToKeep):
                run.run_first_point()
        finally:
            sys.setprofile(None)
        data = pickle.dumps(list(recorder.calls()))
        with tracer.paused():
            Path(self._process.assignment.scratch, sha256(data)).write_bytes(data)
        return Measured(sha256(data))


@dataclass(eq=False)
class _Entry:
    statement: Statement
    ran: set[CodeType] = field(default_factory=set)
    has_unwritable: frozenset[int] = frozenset()
    """The positions of such arguments."""


class Recorder(Sight):
    """It keeps no outputs, and only the outermost steps."""

    def __init__(self, origins: Origins, places: Places) -> None:
        super().__init__(origins, Probes(torch.autograd.grad, are_on=False), ())
        self._origins, self._places, self._writer = origins, places, Writer(origins)
        self._entries: list[_Entry] = []
        self._running: tuple[Step, _Entry] | None = None
        self._by_site = Counter[Site]()

    def begin(
        self,
        site: Site,
        origin: Origin,
        subject: object,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Step | None:
        if origin is not Origin.PROJECT or self._by_site[site] >= CALLS_OF_A_SITE:
            return None
        self._by_site[site] += 1
        try:
            entry = self._entry(site, subject, function, args, kwargs)
        except Exception:  # Such as `Unwritable`. The test would take it for its own.
            return None
        self._running = Step(site, origin, subject), entry
        sys.setprofile(partial(_note_call, entry.ran))
        return self._running[0]

    def _entry(
        self, site: Site, subject: object, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> _Entry:
        writer, member = self._writer, site.words.removesuffix("()").rpartition(".")[2]
        owner = writer.name_of(subject)
        if site.kind is not Kind.CALL:
            if not (owner and member.isidentifier()):
                raise Unwritable
            return _Entry(
                Statement(
                    writer.new_name(member), replace(owner, suffix=f"{owner.suffix}.{member}"), is_call=False
                )
            )
        while isinstance(function, partial):
            function, args, kwargs = function.func, (*function.args, *args), {**function.keywords, **kwargs}
        callee = self._callee(subject, function, member)
        inner = function.forward if isinstance(function, torch.nn.Module) else function
        parameters = writer.parameters_of(inner)
        wishes = [*(parameter.name for parameter in parameters), *["x"] * len(args)]
        written, unwritable = [], set()
        for position, value in enumerate(args):
            try:
                written.append(writer.value(value, wishes[position]))
            except Unwritable:
                written.append(None)
                unwritable.add(position)
        statement = Statement(
            None,
            callee,
            tuple(written),
            {name: writer.value(value, name) for name, value in kwargs.items()},
            parameters=parameters,
            source_file=self._places.in_repository(getattr(inspect.getmodule(inner), "__file__", "")) or "",
        )
        return _Entry(statement, has_unwritable=frozenset(unwritable))

    def _callee(self, subject: object, function: Any, member: str) -> Name | Code:
        if itself := self._writer.name_of(function):
            return itself
        if isinstance(function, MethodType) and not isinstance(subject, (type, ModuleType)):
            subject, member = function.__self__, member if subject is function.__self__ else function.__name__
        if owner := self._writer.name_of(subject):
            return replace(owner, suffix=f"{owner.suffix}.{member}")
        if isinstance(subject, type) and subject is not function:
            kind = self._writer.importable(subject)
            return replace(kind, text=f"{kind.text}.{member}")
        return self._writer.importable(function)

    def end(self, step: Step, result: object) -> None:
        if not self._running or self._running[0] is not step:
            return
        sys.setprofile(None)
        (_, entry), self._running = self._running, None
        with suppress(Exception):
            self._note(entry, result)

    def _note(self, entry: _Entry, result: Any) -> None:
        writer, statement = self._writer, entry.statement
        if isinstance(result, torch.optim.Optimizer) and statement.args and not writer.name_of(result):
            statement = replace(
                statement, args=(self._parameters_like(result), *statement.args[1:]), gives="optimiser"
            )
            entry.has_unwritable -= {0}
        elif self._is_an_object(result):
            statement = replace(
                statement, gives="module" if isinstance(result, torch.nn.Module) else "object"
            )
        if entry.has_unwritable:
            return
        if result is not None and not writer.name_of(result):  # As it has if it is the subject of `.to(...)`.
            wish = (
                re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(result).__name__).lower()
                if statement.gives
                else "result"
            )
            target = statement.target or writer.new_name(wish)
            statement = replace(statement, target=target)
            items = enumerate(result) if type(result) in (tuple, list) else ()
            for suffix, thing in (("", result), *((f"[{position}]", item) for position, item in items)):
                if self._is_an_object(thing):
                    writer.remember(thing, replace(target, suffix=suffix))
        else:
            statement = replace(statement, target=None, gives="")
        entry.statement = statement
        self._entries.append(entry)

    def _is_an_object(self, value: object) -> bool:
        kind = type(value)
        return issubclass(kind, torch.nn.Module) or (
            self._origins.is_projects_class(kind) and not issubclass(kind, (torch.Tensor, tuple, type))
        )

    def _parameters_like(self, optimiser: torch.optim.Optimizer) -> list[Name]:
        """The test's come from a model, which a program need not have."""
        learnt = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        names = []
        for parameter in (learnt * 2)[: min(max(len(learnt), 2), 3)]:
            values = copy_in_numpy(parameter[(slice(_LONGEST_AXIS_OF_A_PARAMETER),) * parameter.dim()])
            names.append(self._writer.new_name("p"))
            self._writer.arrays[names[-1].name] = Array(
                values, str(parameter.dtype).removeprefix("torch."), requires_grad=True
            )
        return names

    def end_of_gradcheck(self, site: Site, inputs: Sequence[object], result: object) -> None:
        """Its steps were not watched."""

    def calls(self) -> Iterator[RecordedCall]:
        """One for each call of a function or a class, with what the test went on to do with its result."""
        by_name = {entry.statement.target.name: entry for entry in self._entries if entry.statement.target}
        import_path = tuple(filter(None, map(self._places.in_repository, sys.path)))
        for first in self._entries:
            if isinstance(first.statement.callee, Code):
                uses = self._uses_of(first)
                needed = _with_what_they_need([first, *uses], by_name)
                statements = [entry.statement for entry in self._entries if entry in needed]
                if first.statement.gives == "optimiser":
                    statements = self._stepping(first.statement)
                ran = {code for entry in needed for code in entry.ran}
                files = ((self._places.in_repository(code.co_filename), code.co_firstlineno) for code in ran)
                functions = frozenset((file, line) for file, line in files if file)
                program = Program(tuple(statements), self._writer.arrays).without_unused_arrays()
                yield RecordedCall(program, functions, import_path)

    def _uses_of(self, first: _Entry) -> list[_Entry]:
        names, counts, uses = (
            {first.statement.target and first.statement.target.name},
            Counter[Name](),
            list[_Entry](),
        )
        for entry in self._entries[self._entries.index(first) + 1 :]:
            callee, target = entry.statement.callee, entry.statement.target
            if isinstance(callee, Name) and callee.name in names and len(uses) < MOST_STATEMENTS:
                counts[callee] += 1
                if counts[callee] <= (_USES_OF_A_METHOD if entry.statement.is_call else 1):
                    uses.append(entry)
                    names.add(target and target.name)
        return uses

    def _stepping(self, constructor: Statement) -> list[Statement]:
        assert constructor.target
        statements, draws, arrays = [constructor], np.random.default_rng(0), self._writer.arrays
        for _ in range(_STEPS_OF_AN_OPTIMISER):
            for parameter in constructor.args[0]:
                like, gradient = arrays[parameter.name], self._writer.new_name("g")
                values = np.asarray(draws.standard_normal(like.values.shape)).astype(like.values.dtype)
                arrays[gradient.name] = Array(values, like.dtype)
                statements.append(
                    Statement(replace(parameter, suffix=".grad"), replace(gradient, suffix=".clone"))
                )
            statements.append(Statement(None, replace(constructor.target, suffix=".step")))
        return statements


def _with_what_they_need(entries: list[_Entry], by_name: Mapping[str, _Entry]) -> set[_Entry]:
    for entry in entries:  # It grows meanwhile.
        for value in entry.statement.values():
            if isinstance(value, Name) and value.name in by_name and by_name[value.name] not in entries:
                entries.append(by_name[value.name])
    return set(entries)


def _note_call(ran: set[CodeType], frame: FrameType, event: str, _: object) -> None:
    if event == "call":
        ran.add(frame.f_code)
