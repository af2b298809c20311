"""The parent's templates: which one a job starts from, and which are still valid in a later command."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from baselinekit import environment
from baselinekit.model.dependencies import Dependency
from baselinekit.model.measurements import ImportJob, is_of_hooks
from baselinekit.processes.child import Pause
from baselinekit.selection.digests import Digests, with_hiding_modules
from baselinekit.tracing import summary
from baselinekit.tracing.places import Places
from baselinekit.worker.assignment import Assignment

MOST_TEMPLATES = 24


@dataclass(eq=False)
class Command:
    """One that is connected to the parent."""

    began_ns: int
    digests: dict[Path, Digests] = field(default_factory=dict)
    """By the root of each checkout."""
    summaries: summary.Summaries = field(default_factory=summary.Summaries)


@dataclass(eq=False, kw_only=True)
class Template:
    line: socket.socket
    session: int
    pause: Pause
    assignment: Assignment
    """That of the job which left it."""
    places: Places
    maker: Command | None
    """None once that has ended."""
    digests: dict[Dependency, str] = field(default_factory=dict)
    """Of all that it has read. Empty until its maker has ended."""
    valid_in: Command | None = None
    """The last command that found it so."""
    children: int = 0

    def fits(self, assignment: Assignment) -> bool:
        position, job = self.pause.position, assignment.job
        if assignment.sharing.family != self.assignment.sharing.family:
            return False
        if assignment.route[: len(position.steps)] != position.steps:
            return False
        if position.key is None:
            return True
        return not isinstance(job, ImportJob) and job.key == position.key

    @property
    def progress(self) -> tuple[int, bool, bool, float]:
        position = self.pause.position
        return len(position.steps), position.key is not None, not position.is_within_step, self.pause.seconds


class Templates:
    def __init__(self) -> None:
        self._all: list[Template] = []
        """The one that was used longest ago first."""

    def __iter__(self) -> Iterator[Template]:
        return iter(list(self._all))

    def add(self, template: Template) -> None:
        self._all.append(template)
        if len(self._all) > MOST_TEMPLATES:
            unused = [each for each in self._all[: MOST_TEMPLATES // 2] if not each.children]
            self.remove(min(unused or [template], key=lambda each: each.pause.seconds_since_last))

    def remove(self, template: Template) -> None:
        """It leaves when its line closes, and its children with it."""
        self._all.remove(template)
        template.line.close()

    def best_for(self, assignment: Assignment, command: Command) -> Template | None:
        fitting = [each for each in self._all if each.fits(assignment)]
        for template in sorted(fitting, key=lambda each: each.progress, reverse=True):
            if (
                template.maker is None
                and assignment.sharing.may_start_warm
                and template.valid_in is not command
            ):
                if _is_valid(template, assignment, command):
                    template.valid_in = command
                elif not template.children:
                    self.remove(template)
            if template.maker is command or (
                template.valid_in is command and assignment.sharing.may_start_warm
            ):
                self._all.remove(template)
                self._all.append(template)
                return template
        return None

    def keep_warm(self, ended: Command) -> None:
        """Note what the templates of that command have read, and drop those of no further use."""
        its_own = [each for each in self._all if each.maker is ended]
        ended.digests.clear()
        for template in its_own:
            template.maker = None
            if not (_is_worth_keeping(template) and _note_digests(template, ended)):
                self.remove(template)
        kept = [each for each in its_own if each in self._all]
        for older in self:
            if (
                older.maker is None
                and older not in kept
                and not older.children
                and _is_superseded(older, kept)
            ):
                self.remove(older)


def _is_worth_keeping(template: Template) -> bool:
    return template.assignment.sharing.stays_warm and is_of_hooks(template.assignment.job)


def _is_superseded(older: Template, newer: list[Template]) -> bool:
    for each in newer:
        is_of_same_file = each.assignment.job.file == older.assignment.job.file
        if is_of_same_file and each.assignment.sharing.family != older.assignment.sharing.family:
            return True
        is_alike = (each.assignment.sharing.family, each.pause.position) == (
            older.assignment.sharing.family,
            older.pause.position,
        )
        if is_alike and not each.assignment.sharing.may_start_warm:
            return True
    return False


def _digests_in(command: Command, assignment: Assignment) -> Digests:
    checkout = assignment.checkout
    if checkout.root not in command.digests:
        command.digests[checkout.root] = Digests(checkout)
    return command.digests[checkout.root]


def _digest(dependency: Dependency, assignment: Assignment, command: Command) -> str:
    variables = assignment.variables
    if dependency.name.endswith("*"):
        variables = {name: variables[name] for name in variables.keys() - environment.fresh_caches("").keys()}
    return _digests_in(command, assignment).of(dependency, fixture="", variables=variables)


def _note_digests(template: Template, maker: Command) -> bool:
    """Returns False if what it read may not be what is there now."""
    pause, assignment = template.pause, template.assignment
    with suppress(OSError):
        files_read = summary.files_read_so_far(pause.event_file, template.places, pause.read_as_text)
        dependencies = with_hiding_modules(files_read.dependencies)
        template.digests = {each: _digest(each, assignment, maker) for each in dependencies}
        was_edited = _digests_in(maker, assignment).has_any_changed(files_read.dependencies, maker.began_ns)
        return files_read.is_complete and not files_read.strays and not was_edited
    return False


def _is_valid(template: Template, assignment: Assignment, command: Command) -> bool:
    with suppress(OSError):
        # A clone that was made again in the same place is another folder than the one that it works in.
        if not os.path.samestat(
            template.pause.current_folder, os.stat(assignment.checkout.root / assignment.checkout.prefix)
        ):
            return False
        return all(_digest(each, assignment, command) == digest for each, digest in template.digests.items())
    return False
