"""Holding variants that compute one function against each other."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from baselinekit.engine.discover import Discovery
from baselinekit.engine.judge import Objects, Stored
from baselinekit.errors import Damage
from baselinekit.model.comparison import Comparison
from baselinekit.model.keys import Key, without_rank
from baselinekit.model.measurements import Measured, Measurement
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.refs import Ref
from baselinekit.model.tolerance import Terms, Tolerances, is_stated, tolerance_for
from baselinekit.wording import first_few

if TYPE_CHECKING:
    from baselinekit.verdict.tensors import Outputs


def groups_of(discovery: Discovery) -> list[list[Key]]:
    """On each platform. A known failure is in none."""
    groups = []
    for name, footprint in discovery.declared.items():
        declaration = footprint.declaration
        for variants in declaration.agree:
            for platform in dict.fromkeys(key.platform for key in declaration.keys):
                keys = [Key.of(platform, name, variant) for variant in variants]
                groups.append(
                    [key for key in keys if key in declaration.keys and key not in declaration.xfail]
                )
    return groups


def disagreements(
    keys: list[Key], measurements: Mapping[Key, Measurement], refs: Mapping[Key, Ref], objects: Objects
) -> Iterator[Problem]:
    """A key that was not chosen takes part with its baseline. Each is held against the first in the finest dtype."""
    if not any(isinstance(measurements.get(key), Measured) for key in keys):
        return
    from baselinekit.store import headers
    from baselinekit.verdict.dtypes import DTYPES

    runs: dict[Key, tuple[Stored, Tolerances]] = {}
    ranks: dict[Key, int] = {}
    for key in keys:
        measured, ref = measurements.get(key), refs.get(key)
        if isinstance(measured, Measured) and not (
            ref and ref.sha256 == measured.sha256 and not measured.shadow
        ):
            runs[key] = Stored(measured.sha256, measured.shadow, objects.measured), measured.tolerance
        elif ref and ref.sha256 and (measured is None or isinstance(measured, Measured)):
            runs[key] = Stored(ref.sha256, ref.shadow, objects.stored), ref.tolerance
        if source := measured if isinstance(measured, Measured) else ref:
            ranks[key] = source.provenance.ranks

    def step(key: Key) -> tuple[bool, float]:
        run, _ = runs[key]
        return not run.shadow, getattr(
            DTYPES[headers.metadata(run.read(run.sha256))["precision"]].constants, "eps", 0.0
        )

    with suppress(Damage):  # Which is a problem of its own.
        first, *others = sorted(sorted(runs, key=ranks.__getitem__), key=step)
        for key in others:
            tolerance = {**runs[first][1], **runs[key][1]}
            if what := _difference(runs[first][0], runs[key][0], tolerance, (ranks[first], ranks[key])):
                stale = [each for each in (first, key) if each not in measurements]
                cure = (
                    f"If {stale[0]} has moved too, record them together."
                    if stale
                    else "Mend one, or take it out of agree=."
                )
                text = f"{key} does not agree with {first}: {what}. {cure}"
                yield Problem(ProblemKind.DISAGREEMENT, text, key.fixture)


def _difference(one: Stored, other: Stored, tolerance: Tolerances, ranks: tuple[int, int]) -> str:
    """Empty if the outputs that both have agree."""
    from baselinekit.store.objects import decode
    from baselinekit.verdict.across_dtypes import in_one_dtype
    from baselinekit.verdict.rule import compare
    from baselinekit.verdict.shadows import compare_shadows

    def read(ours: str, theirs: str) -> tuple["Outputs", "Outputs"]:
        sides = decode(one.read(ours)), decode(other.read(theirs))
        return in_one_dtype(*(_with_all_ranks(*sides) if any(ranks) else sides))

    first, second = read(one.sha256, other.sha256)
    if any(ranks) and (lacking := _lacking(*((first, second) if ranks[0] <= ranks[1] else (second, first)))):
        return f"no rank returns {first_few(lacking)}"
    shared = first.tensors.keys() & second.tensors.keys() - {*first.layers}
    if not shared:
        return "they have no output in common"
    # Bits are exact only from run to run.
    rows = {
        each.name: each
        for each in compare(first, second, Terms(tolerance, same_machine=False)).tensors
        if each.name in shared
    }
    if one.shadow and other.shadow:
        shadows = read(one.shadow.sha256, other.shadow.sha256)
        for name, drift in compare_shadows(*shadows, first).items():
            if name in shared and not is_stated(tolerance_for(name, tolerance), same_machine=False):
                rows[name] = replace(drift, moved=not drift.passed)
    comparison = Comparison(tuple(drift for drift in rows.values() if not drift.passed))
    return comparison.in_public().summary()


def _with_all_ranks(one: "Outputs", other: "Outputs") -> tuple["Outputs", "Outputs"]:
    """Where only one side has `rank1.NAME`, the other's `NAME` stands for it."""

    def filled(side: "Outputs", names: Iterable[str]) -> "Outputs":
        more = {name: side.tensors[plain] for name in names if (plain := without_rank(name)) in side.tensors}
        return replace(side, tensors={**more, **side.tensors})

    return filled(one, other.tensors), filled(other, one.tensors)


def _lacking(with_fewer_ranks: "Outputs", other: "Outputs") -> list[str]:
    """A gradient that never reaches a stage, or that has a wrapper's name, would otherwise go unchecked."""
    expected = {without_rank(name) for name in with_fewer_ranks.tensors.keys() - {*with_fewer_ranks.layers}}
    return sorted(expected.difference(map(without_rank, other.tensors)))
