"""Grouping failures by their cause and by where they begin."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from baselinekit.model.failures import Failed
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, Measurement
from baselinekit.model.results import ONLY_RENAMED, TEST_CHANGED, Group, MovedBy, Result
from baselinekit.model.shadows import Cause
from baselinekit.model.verdict import Verdict
from baselinekit.selection import source
from baselinekit.wording import counted, first_few

FEWEST_FIXTURES_FOR_A_WILDCARD = 4
MOST_LETTERS_OF_EDITS = 60
"""In a group's heading."""
MOST_NAMES_IN_A_FILE = 4


class Edit(NamedTuple):
    path: str
    old: bytes
    new: bytes


class _Origin(NamedTuple):
    words: str
    edits: tuple[str, ...] = ()
    """All of them, if the words have no room for them."""


EditsOf = Callable[[Key], Sequence[Edit]]
"""Those to the files that a key reads."""


def triage(
    results: Sequence[Result],
    measurements: Mapping[Key, Measurement],
    edits_of: EditsOf,
    all_keys: Collection[Key],
) -> tuple[Group, ...]:
    """The largest group first."""
    grouped: dict[tuple[Verdict, Cause | None, _Origin], list[Result]] = defaultdict(list)
    for result in results:
        if result.failed and not result.renamed_to:  # Its new key speaks for it.
            cause = None if result.is_only_renamed else result.cause
            origin = _origin(result, measurements.get(result.key), edits_of)
            grouped[result.verdict, cause, origin].append(result)
    platforms = {result.key.platform for result in results if result.verdict is not Verdict.UNMEASURED}
    passing = {result.key for result in results if result.verdict is Verdict.UNCHANGED}
    may_fail = {key for key in all_keys if key.platform in platforms} - passing
    groups = []
    for (verdict, cause, origin), members in grouped.items():
        keys = tuple(each.key for each in sorted(members, key=_severity, reverse=True))
        patterns = patterns_for(keys, may_fail.difference(keys, (each.renamed_from for each in members)))
        groups.append(Group(verdict, cause, origin.words, keys, patterns, edits=origin.edits))
    return tuple(
        sorted(groups, key=lambda group: (group.verdict is Verdict.NEW, -len(group.keys), group.keys))
    )


def _severity(result: Result) -> float:
    return (
        max((drift.severity for drift in result.comparison.tensors), default=0.0)
        if result.comparison
        else 0.0
    )


def _origin(result: Result, measurement: Measurement | None, edits_of: EditsOf) -> _Origin:
    if isinstance(measurement, Failed):
        return _Origin(f"at {measurement.place}" if measurement.place else f"it {measurement.in_public}")
    if result.is_only_renamed:
        return _Origin(ONLY_RENAMED)
    if result.moved_by is MovedBy.FIXTURE:
        return _Origin(TEST_CHANGED if result.own_reason else f"renamed, and {TEST_CHANGED}")
    if result.verdict is not Verdict.CHANGED or not isinstance(measurement, Measured):
        return _Origin("")
    if result.has_lost_evidence:
        return _Origin("they have lost their shadows")
    if not (result.comparison and not result.comparison.passed):
        return _Origin("their tolerance has changed")
    edits = edits_of(result.renamed_from or result.key)
    edits = [each for each in edits if each.new or not each.old] if result.renamed_from else edits
    names = {
        each.path: _edited_names(each, measurement.files_read.functions.get(each.path)) for each in edits
    }
    if any(names.values()):
        return _after_edits_to({path: each for path, each in names.items() if each})
    layer = result.comparison.first_divergence
    begins = f", from the layer {re.sub(r'[0-9]+', 'N', layer.partition('#')[0])}" if layer else ""
    if files := [each.path for each in edits if _reaches_beyond_functions(each)]:
        if len(first_few(files)) <= MOST_LETTERS_OF_EDITS:
            return _Origin(f"after edits to {first_few(files)}{begins}")
        return _Origin(f"after edits to {first_few(map(posixpath.basename, files), 1)}{begins}", tuple(files))
    if result.environment_changes:
        return _Origin(f"with no edit to their code, in another environment{begins}")
    return _Origin(begins.removeprefix(", "))


def _after_edits_to(names: Mapping[str, Sequence[str]]) -> _Origin:
    """`names` are those of the edited functions and constants, by file."""
    places = first_few(f"{first_few(each)} in {path}" for path, each in names.items())
    if len(places) <= MOST_LETTERS_OF_EDITS:
        return _Origin(f"after edits to {places}")
    edits = tuple(f"{first_few(each, MOST_NAMES_IN_A_FILE)} in {path}" for path, each in names.items())
    files = [posixpath.basename(path) for path in names]
    where = files[0] if len(files) == 1 else counted(len(files), "file")
    all_names = [name for each in names.values() for name in each]
    what = first_few(all_names, 1)
    if len(f"{what} in {where}") > MOST_LETTERS_OF_EDITS:
        what = counted(len(all_names), "definition")
    return _Origin(f"after edits to {what} in {where}", edits)


def _edited_names(edit: Edit, first_lines: Sequence[int] | None) -> list[str]:
    """The edited functions that a key ran, and the edited constants that any function which it ran uses."""
    if not edit.path.endswith(".py"):
        return []
    altered = source.altered_functions(edit.old, edit.new)
    names = [each.name for each in altered if first_lines is None or each.has_run(first_lines)]
    if (constants := source.altered_constants(edit.old, edit.new)) and (outline := source.outline(edit.new)):
        ran = [each for each in outline.functions if first_lines is None or each.has_run(first_lines)]
        names += [name for name in constants if any(each.mentions(name) for each in ran)]
    return names


def _reaches_beyond_functions(edit: Edit) -> bool:
    return not edit.path.endswith(".py") or source.edited_functions(edit.old, edit.new) is None


def patterns_for(keys: Sequence[Key], others: Collection[Key]) -> tuple[str, ...]:
    """Few globs that match all of `keys`, and none of `others`."""
    members: dict[str, set[Key]] = defaultdict(set)
    for key in sorted(keys):
        for pattern in _patterns_of(key):
            members[pattern].add(key)
    taken = {name for key in others for name in _names_that_match(key)}
    taken -= set(keys)  # Nothing names a key more narrowly.
    chosen, remaining = [], set(keys)
    # Of two that match as many, the sort keeps the plainer first.
    for pattern in sorted(
        (each for each in members if each not in taken), key=lambda each: -len(members[each])
    ):
        new = members[pattern] & remaining
        saves_little = "*" in pattern and len({key.fixture for key in new}) < FEWEST_FIXTURES_FOR_A_WILDCARD
        if (
            new
            and not saves_little
            and not ("*" in pattern and any(key.matches([pattern]) for key in others))
        ):
            chosen.append(pattern)
            remaining -= new
    return tuple(sorted(chosen))


def _names_that_match(key: Key) -> Iterator[str]:
    """The globs without a wildcard."""
    for name in (key, key.partition("/")[2]):
        yield name
        yield from (name[: slash.start()] for slash in re.finditer("/", name))


def _patterns_of(key: Key) -> Iterator[str]:
    fixture = key.fixture
    yield from (fixture, key)
    yield from (fixture[: slash.start()] for slash in reversed(list(re.finditer("/", fixture))))
    for boundary in reversed(list(re.finditer(r"[_.-]|[A-Za-z](?=[0-9])", fixture))):
        yield f"{fixture[: boundary.end()]}*"
    yield f"*/{key.variant}"
