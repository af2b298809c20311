"""What `record` would write."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from baselinekit.engine.decide import Action, Decision
from baselinekit.engine.judge import describe_measurement, without_outputs
from baselinekit.engine.observe import Observation
from baselinekit.model.failures import Failed
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, Measurement
from baselinekit.model.problems import Problem, ProblemKind
from baselinekit.model.refs import Ref, RefChange, live, tombstone
from baselinekit.model.results import ONLY_CHECKS, UPGRADED, MovedBy, Result
from baselinekit.model.shadows import NoShadow, WhyNoShadow
from baselinekit.model.verdict import Verdict
from baselinekit.wording import counted, first_few

_EXPECTED = (NoShadow.WITHOUT_TORCH, NoShadow.SWITCHED_OFF, NoShadow.ALREADY_FLOAT64, NoShadow.PUT_OFF)


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    reason: str | None = None
    force: bool = False
    """Store even the keys that are within tolerance."""
    prune: bool = False
    """Drop from footprints what was not read this time."""
    shadows: bool = False
    """Put off no shadow, and store those that were put off."""
    upgrades: bool = False
    """Store the keys that were found unchanged against what their baselines' commits compute today."""
    reviewed: Mapping[Key, str | None] = field(default_factory=dict)
    """The reason that the user gave for each key, or None for one that they skipped."""

    def reason_for(self, key: Key) -> str | None:
        return self.reviewed.get(key, self.reason)


@dataclass(frozen=True, kw_only=True)
class Proposal:
    results: tuple[Result, ...]
    refs: Mapping[Key, Ref | None] = field(default_factory=dict)
    """None deletes one."""
    footprints: Mapping[str, Footprint | None] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    shadows_added: int = 0
    """To baselines that stand."""
    refusal: Problem | None = None
    """Why nothing may be written."""
    unexplained: tuple[Result, ...] = ()
    """With a refusal, the results but for those that fail and need no reason."""


def keys_to_write(decisions: Mapping[Key, Decision]) -> list[Key]:
    writing = (Action.WRITE_NEW, Action.WRITE_TOMBSTONE)
    return sorted(key for key, decision in decisions.items() if decision.action in writing)


def upgraded(decision: Decision) -> Decision:
    """A key that computes what its old commit does is stored as today's release measures it."""
    result = decision.result
    if not (result and result.is_against_old_commit and decision.action is Action.RESTORE):
        return decision
    result = replace(result, verdict=Verdict.CHANGED, reason=None, own_reason=UPGRADED, comparison=None)
    return Decision(Action.WRITE_NEW, result, replaces=decision.ref)


def with_own_reasons(options: RecordOptions, decisions: Mapping[Key, Decision]) -> RecordOptions:
    """For the keys that need none from the user. Theirs is taken for these too if it can be meant for no other."""
    writing = (Action.WRITE_NEW, Action.WRITE_TOMBSTONE, Action.RENAME)
    results = [each.result for each in decisions.values() if each.result and each.action in writing]
    reasons = {each.key: each.own_reason for each in results if each.own_reason in (ONLY_CHECKS, UPGRADED)}
    if not options.reason or any(result.needs_reason for result in results):
        reasons |= {each.key: each.own_reason for each in results if each.own_reason}
    return replace(options, reviewed={**reasons, **options.reviewed})


def refusal_for_lack_of_reason(decisions: Mapping[Key, Decision], options: RecordOptions) -> Proposal | None:
    results = tuple(each.result for _, each in sorted(decisions.items()) if each.result)
    to_write = set(keys_to_write(decisions))
    unexplained = [result.key for result in results if result.key in to_write and result.verdict.needs_reason]
    unexplained = [key for key in unexplained if not options.reason_for(key)]
    if not unexplained:
        return None
    text = f"nothing was written: a reason is needed for {first_few(unexplained)}."
    needing = set(unexplained)
    relevant = tuple(result for result in results if result.key in needing or not result.differs)
    return Proposal(results=results, refusal=Problem(ProblemKind.MISSING_REASON, text), unexplained=relevant)


def propose_refs(
    decisions: Mapping[Key, Decision],
    measurements: Mapping[Key, Measurement],
    options: RecordOptions,
    read_object: Callable[[str], bytes],
) -> Proposal:
    """The `measurements` of the keys to write have been repeated, which some may have failed."""
    results, refs, warnings = [], dict[Key, Ref | None](), []
    for key, decision in sorted(decisions.items()):
        result, measurement, reason = decision.result, measurements.get(key), options.reason_for(key)
        if decision.action in (Action.RESTORE, Action.KEEP_PENDING):
            refs[key] = decision.ref
        elif result and decision.action is Action.WRITE_TOMBSTONE:
            refs[key] = _noting_rename(tombstone(previous=result.sha256, reason=reason), result)
            result = replace(result, sha256=None, reason=reason)
        elif result and decision.ref and decision.action is Action.RENAME:
            renamed = decision.ref.renamed(str(result.renamed_from), reason, decision.replaces)
            refs[key] = _noting_rename(renamed, result)
            result = replace(result, reason=reason)
        elif result and decision.action is Action.WRITE_NEW:
            if isinstance(measurement, Failed):
                result = without_outputs(key, measurement, result.sha256)
            elif isinstance(measurement, Measured):
                refs[key] = new_ref(
                    result, _with_shadow_of(decision.ref, measurement), reason, decision.replaces
                )
                warnings += [f"{key}: {weakness}" for weakness in _weaknesses(measurement, read_object)]
                result = replace(
                    result, ran_now=measurement.ran_now, sha256=measurement.sha256, reason=reason
                )
        if result:
            results.append(result)
    for position, result in enumerate(results):
        is_written = decisions[result.key].action is Action.WRITE_TOMBSTONE
        if (
            is_written and result.renamed_to and result.renamed_to not in refs
        ):  # It was skipped, or did not repeat.
            refs.pop(result.key, None)
            results[position] = replace(result, renamed_to=None, held="its new key was not recorded")
    return Proposal(results=tuple(results), refs=refs, warnings=tuple(warnings))


def _noting_rename(ref: Ref, result: Result) -> Ref:
    """The review block tells of it in the drift, unless the reason does."""
    is_untold = result.own_reason and result.own_reason != ref.reason
    return replace(ref, drift=result.own_reason) if is_untold else ref


def _with_shadow_of(old: Ref | None, measured: Measured) -> Measured:
    """A bundle has no shadow of a key whose bits are its ref's."""
    if (
        old
        and old.shadow
        and old.sha256 == measured.sha256
        and measured.lacks_shadow_for(NoShadow.NOT_IN_BUNDLE)
    ):
        return replace(measured, shadow=old.shadow, no_shadow=None)
    return measured


def new_ref(against_committed: Result, measured: Measured, reason: str | None, replaces: Ref | None) -> Ref:
    return Ref(
        sha256=measured.sha256,
        previous=replaces.sha256 if replaces else against_committed.sha256,
        # It is handed on, so that a squash of the rename with this change still leads to the old name.
        renamed_from=against_committed.renamed_from or (replaces.renamed_from if replaces else None),
        verdict=against_committed.verdict,
        reason=reason,
        drift=against_committed.in_public().drift or None,
        measured=describe_measurement(measured),
        tolerance=measured.tolerance,
        environment=measured.environment,
        provenance=measured.provenance,
        is_moved_by_its_test=against_committed.moved_by is MovedBy.FIXTURE,
        is_upgraded=against_committed.own_reason in (ONLY_CHECKS, UPGRADED),
    ).with_shadow(measured.shadow, measured.no_shadow)


def keys_that_lack_evidence(decisions: Mapping[Key, Decision], options: RecordOptions) -> list[Key]:
    """Of those whose baseline stands."""
    keys = []
    for key, decision in decisions.items():
        is_of_other_values = decision.result and decision.result.is_against_old_commit
        ref = live(decision.ref)
        if ref and ref.has_put_off_shadow and not options.shadows:
            continue
        if ref and ref.lacks_evidence and decision.action is not Action.WRITE_NEW and not is_of_other_values:
            keys.append(key)
    return keys


def propose_shadows(
    proposal: Proposal, keys: Collection[Key], measurements: Mapping[Key, Measurement]
) -> Proposal:
    """Give the standing refs of `keys` their shadows, which changes no baseline."""
    refs, gained = dict(proposal.refs), 0
    for key in keys:
        ref, measured = refs.get(key), measurements.get(key)
        if not (ref and isinstance(measured, Measured)):
            continue
        was_tried = not measured.lacks_shadow_for(NoShadow.SWITCHED_OFF, NoShadow.NOT_IN_BUNDLE)
        is_better = measured.shadow and (measured.shadow.precision.is_complete or not ref.shadow)
        if is_better or (was_tried and not ref.shadow):
            with_shadow = ref.with_shadow(measured.shadow, measured.no_shadow)
            refs[key] = ref if with_shadow == ref else with_shadow  # One that gains nothing keeps its bytes.
            gained += bool(measured.shadow)
    return replace(proposal, refs=refs, shadows_added=gained)


def missing_shadows(keys: Iterable[Key], measurements: Mapping[Key, Measurement]) -> Iterator[str]:
    """One warning for each reason why some of `keys` have none, unless nobody would expect one."""
    by_reason: dict[WhyNoShadow, list[Key]] = defaultdict(list)
    for key in sorted(keys):
        measured = measurements.get(key)
        if (
            isinstance(measured, Measured)
            and measured.no_shadow
            and not measured.lacks_shadow_for(*_EXPECTED)
        ):
            by_reason[measured.no_shadow].append(key)
    for why, lacking in by_reason.items():
        error = why.error.partition("\n")[0]
        yield (
            f"no shadow for {counted(len(lacking), 'key')} ({first_few(lacking)}), which the rule will judge: {why}."
            + (f" In full, {error}" if error else "")
        )


def _weaknesses(measured: Measured, read_object: Callable[[str], bytes]) -> list[str]:
    from baselinekit.store.objects import decode
    from baselinekit.verdict.precision import ShadowedRun
    from baselinekit.verdict.strength import mostly_rounding, weaknesses

    outputs, shadow = decode(read_object(measured.sha256)), measured.shadow
    found = (
        mostly_rounding(ShadowedRun(outputs, decode(read_object(shadow.sha256)), shadow.precision))
        if shadow
        else []
    )
    if measured.provenance.is_unedited_test:  # Nobody is going to edit a whole suite for the rest.
        return found
    return [*found, *weaknesses(outputs, measured.tolerance, has_shadow=bool(shadow))]


def correct_reasons(
    proposal: Proposal, kept: Sequence[RefChange], reason: str, *, has_globs: bool, wrote_new_refs: bool
) -> Proposal:
    """Give `reason` to the refs that an earlier `record` wrote, where it can only be meant for them."""
    refs = {change.key: change.after for change in kept if change.after and change.is_recorded}
    renamed = {result.key for result in proposal.results if result.renamed_to or result.is_only_renamed}
    refs = {key: ref for key, ref in refs.items() if key not in renamed}  # Their reasons name the other key.
    if not has_globs:
        refs = {key: ref for key, ref in refs.items() if ref.reason}
        if wrote_new_refs:
            return proposal
        if len({ref.reason for ref in refs.values()}) > 1:
            warning = (
                f"the reason was not used: {first_few(refs)} were given different ones, which they keep. "
                'To correct one, name it: baselinekit record KEY --reason "..."'
            )
            return replace(proposal, warnings=(*proposal.warnings, warning))
    return replace(
        proposal,
        refs={
            **proposal.refs,
            **{key: replace(proposal.refs.get(key) or ref, reason=reason) for key, ref in refs.items()},
        },
        results=tuple(
            replace(each, reason=reason) if each.key in refs else each for each in proposal.results
        ),
    )


def propose_footprints(
    proposal: Proposal,
    observations: Mapping[str, Observation],
    gone: Collection[str],
    with_baselines: Collection[Key],
    *,
    prune: bool,
) -> Proposal:
    """`with_baselines` are all the keys that have one once the proposal's refs are written."""
    still_needed = {key.fixture for key in with_baselines}
    footprints: dict[str, Footprint | None] = {name: None for name in gone if name not in still_needed}
    verdicts: dict[str, dict[Key, Verdict]] = defaultdict(dict)
    for result in proposal.results:
        verdicts[result.key.fixture][result.key] = result.verdict
    held = {result.key.fixture for result in proposal.results if result.held}
    warnings = []
    for fixture, observation in observations.items():
        if fixture not in held and all(verdict is Verdict.ERROR for verdict in verdicts[fixture].values()):
            continue
        footprints[fixture] = observation.accumulated
        if prune:
            ran = {
                key
                for key, verdict in verdicts[fixture].items()
                if verdict not in (Verdict.ERROR, Verdict.UNMEASURED)
            }
            others = [
                key for key in observation.seen.declaration.keys if key in with_baselines and key not in ran
            ]
            if others:
                warnings.append(f"{fixture} was not pruned, because {first_few(others)} did not run here.")
            else:
                footprints[fixture] = observation.seen
    return replace(proposal, footprints=footprints, warnings=(*proposal.warnings, *warnings))
