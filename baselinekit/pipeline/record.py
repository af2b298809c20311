"""Storing measurements as baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from baselinekit.errors import Damage, NewerFormat, count, some
from baselinekit.git import INDEX, WORKTREE
from baselinekit.keys import Verdict, fixture_of
from baselinekit.measurements import Measurement
from baselinekit.pipeline import bundling
from baselinekit.pipeline.check import staged_tree
from baselinekit.pipeline.footprinting import Reads
from baselinekit.pipeline.judge import decode, judge, repeat, where
from baselinekit.pipeline.session import Session, Site
from baselinekit.pipeline.survey import MemoUse, Scope, Survey, measure, survey, why_not_here
from baselinekit.results import Outcome, Result
from baselinekit.review import entries, notes
from baselinekit.review.block import Entry
from baselinekit.review.changes import RefChange, keys_in, ref_changes
from baselinekit.selection.touched import Touch, in_worktree, touched
from baselinekit.store import writing
from baselinekit.store.footprints import READ, Footprint
from baselinekit.store.refs import Ref, live
from baselinekit.store.view import Store


@dataclass(frozen=True)
class Wish:
    scope: Scope = Scope()
    everything: bool = False
    reason: str | None = None
    force: bool = False
    staged: bool = False
    prune: bool = False
    bundles: Sequence[Path] = ()

    @property
    def names_keys(self) -> bool:
        return bool(
            self.everything or self.prune or self.scope.patterns or self.scope.tags or self.scope.platforms
        )


@dataclass
class _Plan:
    results: dict[str, Result] = field(default_factory=dict)
    refs: dict[str, Ref | None] = field(default_factory=dict)
    """The refs that stand as they are, or go back to the base."""
    fresh: set[str] = field(default_factory=set)
    """The keys that get a new ref."""


def record(session: Session, wish: Wish) -> Outcome:
    project, git = session.project, session.project.git
    tree = staged_tree(project) if wish.staged else WORKTREE
    site, store = session.site(tree), _Salvaging(project, WORKTREE)
    bases = [_Salvaging(project, parent) for parent in git.next_parents()]
    refs = store.refs()
    _refuse_newer(store)
    if wish.bundles:
        found, digests = bundling.receive(site, wish.bundles, wish.scope)
        footprints: dict[str, Footprint | None] = {
            name: Footprint(theirs.facts | store.footprints.get(name, Footprint()).only(READ))
            for name, theirs in found.declared.items()
        }
    else:
        memo: MemoUse = "refresh" if wish.names_keys else "use"
        scope = wish.scope if wish.names_keys else Scope(_touch(site, store, refs, tree))
        found = survey(site, [store, *bases], scope, memo)
        measure(site, found, memo)

    plan = _decide(found, store, bases, wish)
    outcome = Outcome(problems=found.problems, accepted=True)
    if not wish.reason and (
        unexplained := sorted(k for k in plan.fresh if plan.results[k].verdict.needs_reason)
    ):
        outcome.results, outcome.accepted = _sorted(plan), False
        outcome.problems.append(f"nothing was written: a reason is needed for {some(unexplained)}.")
        return outcome
    again = {key: found.jobs[key] for key in plan.fresh & found.jobs.keys()}
    found.measurements |= repeat(site, again, found.measurements)
    objects = _settle(plan, found, wish.reason, outcome)
    objects |= _lost_objects(session, store, {**refs, **plan.refs}, plan, found, outcome)
    own_files: list[str] = []
    if not wish.bundles:
        footprints = _footprints(site, found, [store, *bases], plan, wish, tree, outcome)
        recorded = {fixture_of(key) for key, result in plan.results.items() if result.verdict.moves_ref}
        recorded |= footprints.keys() - bases[0].footprints.keys()
        if not wish.staged:
            own_files = [
                f
                for name in recorded & found.declared.keys()
                for f in found.declared[name].of("defined", "cases")
            ]
    writing.apply(project, objects, footprints, plan.refs, own_files)
    outcome.results = _sorted(plan)
    if wish.bundles:
        same = outcome.having(Verdict.UNCHANGED)
        notes.keep_imported(
            project,
            digests,
            (Entry(r.key, r.verdict, r.sha256, None, r.where, r.drift or None) for r in same),
        )
    if not outcome.results and not outcome.problems:
        outcome.headline = "No uncommitted change touches a key. `baselinekit record --all` measures them all"
    elif moved := outcome.having(Verdict.NEW, Verdict.CHANGED, Verdict.REMOVED):
        outcome.headline = f"{count(len(moved), 'baseline')} recorded and staged"
    return outcome


class _Salvaging(Store):
    def object(self, name: str) -> bytes:
        return self.recovered(name)


def _sorted(plan: _Plan) -> list[Result]:
    return [result for _, result in sorted(plan.results.items())]


def _refuse_newer(store: Store) -> None:
    _ = store.footprints
    for damage in store.damaged.values():
        if isinstance(damage, NewerFormat):
            raise damage


def _touch(site: Site, store: Store, refs: Mapping[str, Ref], tree: str) -> Touch:
    """What uncommitted changes touch, and what has no baseline yet."""
    project, git = site.project, site.project.git
    touch = (
        in_worktree(project, git.head)
        if tree == WORKTREE
        else touched(project, git.head, tree, git.changes(git.head, tree))
    )
    staged = (
        git.changes(git.head, INDEX, project.refs, project.footprints) if tree in (WORKTREE, INDEX) else []
    )
    names = {
        *map(fixture_of, keys_in(project, staged)),
        *(project.fixture_at(change.path) for change in staged),
    }
    names |= {fixture_of(project.key_at(path) or "") or project.fixture_at(path) for path in store.damaged}
    names |= {fixture_of(key) for key, ref in refs.items() if ref.sha256} - store.footprints.keys()
    for name, footprint in store.footprints.items():
        if any(
            not live(refs.get(key)) and not why_not_here(site, key, footprint) for key in footprint.of("key")
        ):
            names.add(name)
    claimed = {file for footprint in store.footprints.values() for file in footprint.of("defined")}
    return Touch(
        {name: [] for name in names if name} | touch.fixtures,
        touch.files | (set(site.fixture_files) - claimed),
    )


def _decide(found: Survey, store: Store, bases: Sequence[Store], wish: Wish) -> _Plan:
    git, keys, plan = store.project.git, [*found.measurements, *found.removed], _Plan()
    base_refs = [base.refs(keys) for base in bases]
    changes = ref_changes(store, [base.tree for base in bases], keys, reverting=git.is_doing("REVERT_HEAD"))
    pending = {change.key: change for change in changes if change.origin != "unexplained"}
    standing, kept = store.refs(keys), []
    for key in keys:
        committed = [
            (ref, base) for refs, base in zip(base_refs, bases, strict=True) if (ref := live(refs.get(key)))
        ]
        change, measurement = pending.get(key), found.measurements.get(key)
        if measurement is None and not committed:
            plan.refs[key] = base_refs[0].get(key)
            continue
        if measurement is None:
            result, keep = (
                Result(key, Verdict.REMOVED, sha256=committed[0][0].sha256),
                change and not change.sha256,
            )
        elif not measurement.ok:
            plan.results[key] = judge(key, measurement, standing.get(key), store)
            continue
        else:
            result, base = _against_bases(key, measurement, committed, bases[0])
            keep = change and _still_holds(change, measurement, result, store, force=wish.force)
            if not keep and result.verdict is Verdict.UNCHANGED and not wish.force:
                plan.refs[key], plan.results[key] = base, result
                continue
        if keep and change and result.verdict is not Verdict.ERROR:
            kept.append(key)
            plan.refs[key] = change.after
            reason = entries.for_change(change, None, "").reason
            result = replace(result, verdict=change.verdict, sha256=change.sha256, reason=reason)
        elif result.verdict is not Verdict.ERROR:
            plan.fresh.add(key)
            result = (
                replace(result, verdict=Verdict.CHANGED, reason=None)
                if result.verdict is Verdict.UNCHANGED
                else result
            )
        plan.results[key] = result
    # An earlier `record`'s reason stands, unless the new one can only be meant to replace it.
    if wish.reason and (wish.scope.patterns or not plan.fresh):
        for key in kept:
            if (
                (ref := plan.refs[key])
                and pending[key].origin == "recorded"
                and (ref.reason or wish.scope.patterns)
            ):
                plan.refs[key] = replace(ref, reason=wish.reason)
                plan.results[key] = replace(plan.results[key], reason=wish.reason)
    return plan


def _against_bases(
    key: str, found: Measurement, committed: Sequence[tuple[Ref, Store]], head: Store
) -> tuple[Result, Ref | None]:
    """The verdict against whichever parent's ref the measurement fits, or else the first."""
    judged = []
    for ref, base in sorted(committed, key=lambda pair: pair[0].sha256 != found.sha256):
        if base.salvage(str(ref.sha256)):
            judged.append((judge(key, found, ref, base), ref))
        else:
            same = (ref.sha256, ref.tolerance) == (found.sha256, found.tolerance)
            result = judge(key, found, None, base)
            detail = "" if same else "its object was lost, so the drift is unknown"
            if result.verdict is Verdict.NEW:
                result = replace(
                    result, verdict=Verdict.UNCHANGED if same else Verdict.CHANGED, detail=detail
                )
            judged.append((replace(result, sha256=ref.sha256), ref))
    if judged:
        return min(judged, key=lambda pair: pair[0].verdict is not Verdict.UNCHANGED)
    result = judge(key, found, None, head)
    if result.verdict is Verdict.NEW and head.project.ref_path(key) in head.damaged:
        result = replace(result, verdict=Verdict.CHANGED, detail="its committed ref is unreadable")
    return result, None


def _still_holds(
    change: RefChange, found: Measurement, against_base: Result, store: Store, *, force: bool
) -> bool:
    """Whether a ref that was recorded and is not yet committed fits this measurement better than the base."""
    ref = live(change.after)
    if ref is None or ref.tolerance != found.tolerance:
        return False
    if ref.sha256 == found.sha256:
        return not force or (change.origin == "recorded" and ref.environment == found.environment)
    if force or against_base.sha256 == found.sha256:
        return False
    return judge(change.key, found, ref, store).verdict is Verdict.UNCHANGED


def _settle(plan: _Plan, found: Survey, reason: str | None, outcome: Outcome) -> dict[str, Path]:
    """Make the new refs, and return their objects."""
    objects = {}
    for key in sorted(plan.fresh):
        result, measurement = plan.results[key], found.measurements.get(key)
        if measurement is None:
            ref = Ref(None, result.sha256, Verdict.REMOVED, reason)
        elif measurement.error:
            plan.results[key] = Result(key, Verdict.ERROR, True, result.sha256, detail=measurement.error)
            continue
        else:
            from baselinekit.compare.strength import weaknesses

            ref = Ref(
                measurement.sha256,
                result.sha256,
                result.verdict,
                reason,
                result.drift or None,
                where(measurement),
                measurement.tolerance,
                measurement.environment,
                measurement.provenance,
            )
            objects[measurement.sha256] = measurement.folder / measurement.sha256
            outcome.warnings += [
                f"{key}: {weak}" for weak in weaknesses(decode(measurement.read()), ref.tolerance)
            ]
            result = replace(result, measured=measurement.ran)
        plan.refs[key] = ref
        plan.results[key] = replace(result, sha256=ref.sha256, reason=reason)
    return objects


def _lost_objects(
    session: Session,
    store: Store,
    refs: Mapping[str, Ref | None],
    plan: _Plan,
    found: Survey,
    outcome: Outcome,
) -> dict[str, Path]:
    """The objects of the refs that stand: each of this command's keys, and any other that is missing."""
    project, objects = session.project, {}
    staged = project.git.entries(INDEX, project.objects)
    measured = {m.sha256: m.folder / m.sha256 for m in found.measurements.values() if m.ok}
    for key, ref in refs.items():
        if ref is None or (name := ref.sha256) is None:
            continue
        path = project.object_path(name)
        if key not in plan.results and path in staged and (project.git.root / path).exists():
            continue
        try:
            if name not in measured:
                measured[name] = session.scratch / name
                measured[name].write_bytes(store.object(name))
            objects[name] = measured[name]
        except Damage:
            del measured[name]
            cure = f"Fetch the commit that has it, or run `baselinekit record {key}` where that key runs."
            outcome.problems.append(f"{key}: {path} is missing or damaged, here and in git history. {cure}")
    return objects


def _footprints(
    site: Site, found: Survey, stores: Sequence[Store], plan: _Plan, wish: Wish, tree: str, outcome: Outcome
) -> dict[str, Footprint | None]:
    reads, by_fixture = Reads(site, found, tree), dict[str, list[Result]]()
    for result in plan.results.values():
        by_fixture.setdefault(fixture_of(result.key), []).append(result)
    standing = {fixture_of(key) for key, ref in {**stores[0].refs(), **plan.refs}.items() if live(ref)}
    footprints: dict[str, Footprint | None] = dict.fromkeys(found.gone - standing)
    loose: set[str] = set()
    for name, results in by_fixture.items():
        if name not in found.declared or all(result.verdict is Verdict.ERROR for result in results):
            continue
        unseen = [
            key
            for key in found.declared[name].of("key")
            if not found.measurements.get(key, Measurement(error="?")).ok
        ]
        prune = wish.prune and not any(map(live, stores[0].refs(unseen).values()))
        if wish.prune and not prune:
            outcome.warnings.append(f"{name} was not pruned, because {some(unseen)} did not run here.")
        stored = next((store.footprints[name] for store in stores if name in store.footprints), None)
        footprints[name] = reads.updated(name, stored, prune=prune)
        loose |= set(reads.untracked(name)) - set(found.declared[name].of("defined", "cases"))
    if loose:
        outcome.warnings.append(
            f"fixtures read files that git does not track. Add them before you commit: {some(sorted(loose), 10)}"
        )
    return footprints
