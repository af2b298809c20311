"""Storing measurements as baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from baselinekit.errors import Damage, NewerFormat, count, some
from baselinekit.git import INDEX, WORKTREE
from baselinekit.keys import Verdict, fixture_of
from baselinekit.measurements import Measurement
from baselinekit.pipeline import bundling
from baselinekit.pipeline.check import staged_tree
from baselinekit.pipeline.deciding import Plan, decide
from baselinekit.pipeline.footprinting import Reads
from baselinekit.pipeline.judge import decode, repeat, where
from baselinekit.pipeline.session import Session, Site
from baselinekit.pipeline.survey import MemoUse, Scope, Survey, measure, survey, why_not_here
from baselinekit.results import Outcome, Result
from baselinekit.review import notes
from baselinekit.review.block import Entry
from baselinekit.selection.touched import Touch, in_worktree, touched
from baselinekit.store import writing
from baselinekit.store.footprints import READ, Footprint, named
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

    plan = decide(found, store, bases, force=wish.force)
    # An earlier `record`'s reason stands, unless the new one can only be meant to replace it.
    if wish.reason and (wish.scope.patterns or not plan.fresh):
        plan.restate(wish.reason, new_keys_too=bool(wish.scope.patterns))
    outcome = Outcome(problems=found.problems, accepted=True)
    if not wish.reason and (
        unexplained := sorted(k for k in plan.fresh if plan.results[k].verdict.needs_reason)
    ):
        outcome.results, outcome.accepted = plan.sorted_results(), False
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
    outcome.results = plan.sorted_results()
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
    names = set(map(project.owner_of, [*(change.path for change in staged), *store.damaged]))
    names |= {fixture_of(key) for key, ref in refs.items() if ref.sha256} - store.footprints.keys()
    for name, footprint in store.footprints.items():
        if any(
            not live(refs.get(key)) and not why_not_here(site, key, footprint) for key in footprint.of("key")
        ):
            names.add(name)
    claimed = named(store.footprints.values(), "defined")
    return Touch(
        {name: [] for name in names if name} | touch.fixtures,
        touch.files | (set(site.fixture_files) - claimed),
    )


def _settle(plan: Plan, found: Survey, reason: str | None, outcome: Outcome) -> dict[str, Path]:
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
    plan: Plan,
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
            if key not in plan.fresh and not (project.git.root / path).exists():
                outcome.warnings.append(f"{key}: its object was missing, and is restored and staged.")
        except Damage:
            del measured[name]
            cure = f"Fetch the commit that has it, or run `baselinekit record {key}` where that key runs."
            outcome.problems.append(f"{key}: {path} is missing or damaged, here and in git history. {cure}")
    return objects


def _footprints(
    site: Site, found: Survey, stores: Sequence[Store], plan: Plan, wish: Wish, tree: str, outcome: Outcome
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
