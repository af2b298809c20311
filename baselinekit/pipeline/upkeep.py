"""Renaming baselines, and removing objects that nothing names."""

import os
from dataclasses import replace

from baselinekit import keys
from baselinekit.errors import BaselineError, Damage, suggestion
from baselinekit.git import INDEX, WORKTREE
from baselinekit.keys import Verdict
from baselinekit.project import Project
from baselinekit.store import writing
from baselinekit.store.footprints import Footprint
from baselinekit.store.refs import Ref, live
from baselinekit.store.view import Store


def move(project: Project, old: str, new: str) -> dict[str, str]:
    """Rename a fixture's baselines on every platform. Returns the new key of each old one."""
    keys.check_name("fixture", new)
    store = Store(project, WORKTREE)
    refs = {key: ref for key, ref in store.refs().items() if ref.sha256}
    footprint = store.footprints.get(old, Footprint())
    _require_readable(store)

    def renamed(key: str) -> str:
        return f"{keys.platform_of(key)}/{new}/{keys.variant_of(key)}"

    moves = {key: renamed(key) for key in refs if keys.fixture_of(key) == old}
    if not moves:
        raise BaselineError(
            f"the fixture {old!r} has no baselines. {suggestion(old, set(map(keys.fixture_of, refs)))}"
        )
    for key, target in moves.items():
        keys.check_key(target)
        if target in refs and (refs[target].renamed_from, refs[target].sha256) != (key, refs[key].sha256):
            raise BaselineError(f"{target} already has a baseline. Choose another name.")
    for key, other in keys.case_clashes([*store.keys, *moves.values()]).items():
        raise BaselineError(f"{key} would differ from {other} only by case. Choose another name.")
    committed = Store(project, project.git.head).refs([*moves, *moves.values()])
    changes: dict[str, Ref | None] = {}
    for key, target in moves.items():
        ref, base = refs[key], live(committed.get(target))
        origin = key if live(committed.get(key)) else ref.renamed_from
        if base and (base.sha256, base.tolerance) == (ref.sha256, ref.tolerance):
            changes[target] = base
        elif base:
            changes[target] = replace(
                ref, previous=base.sha256, verdict=Verdict.CHANGED, reason=f"renamed from {old}"
            )
        else:
            # A change that was recorded and not yet committed keeps its reason.
            reasons = [
                f"renamed from {keys.fixture_of(origin)}" if origin else None,
                ref.reason if ref != committed.get(key) and origin == key else None,
            ]
            reason = "; ".join(filter(None, reasons)) or ref.reason
            changes[target] = replace(
                ref, previous=None, verdict=Verdict.NEW, reason=reason, drift=None, renamed_from=origin
            )
    for key in moves:
        base = live(committed.get(key))
        changes[key] = (
            Ref(None, base.sha256, Verdict.REMOVED, f"renamed to {new}") if base else committed.get(key)
        )
    facts = frozenset((kind, renamed(value) if kind == "key" else value) for kind, value in footprint.facts)
    writing.apply(project, {}, {new: Footprint(facts), old: None}, changes)
    return moves


def collect(project: Project, *, dry_run: bool = False) -> list[str]:
    """Remove the objects that no ref in the working tree, the index or HEAD names. Returns their paths."""
    git, named = project.git, set()
    for tree in (WORKTREE, INDEX, *git.next_parents()):
        store = Store(project, tree)
        named |= {project.object_path(ref.sha256) for ref in store.refs().values() if ref.sha256}
        _require_readable(store)
    present = git.paths(WORKTREE, project.objects)
    unused = [path for path in present if path.endswith((".safetensors", ".tmp")) and path not in named]
    if not dry_run:
        for path in unused:
            os.unlink(git.root / path)
        git.stage(unused)
    return unused


def _require_readable(store: Store) -> None:
    for damage in store.damaged.values():
        raise Damage(f"nothing was changed, because {damage}")
