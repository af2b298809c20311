"""Finding the keys that a command is about, and measuring those that can run here."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from baselinekit import environment, keys
from baselinekit.errors import BaselineError, suggestion
from baselinekit.files import sha256
from baselinekit.keys import fixture_of, platform_of
from baselinekit.measurements import Declaration, Fact, Job, Measurement
from baselinekit.pipeline.session import Site
from baselinekit.selection.touched import Touch
from baselinekit.store.footprints import DECLARED, Footprint, named
from baselinekit.store.view import Store

MemoUse = Literal["use", "refresh", "ignore"]


@dataclass(frozen=True)
class Scope:
    touch: Touch | None = None
    """None stands for every fixture."""
    patterns: Sequence[str] = ()
    tags: Sequence[str] = ()
    platforms: Sequence[str] = ()
    shard: tuple[int, int] | None = None
    in_hook: bool = False

    def admits(self, key: str, footprint: Footprint) -> bool:
        return (
            keys.selected(key, self.patterns)
            and (not self.tags or any(("tag", tag) in footprint.facts for tag in self.tags))
            and (not self.platforms or platform_of(key) in self.platforms)
        )

    def in_shard(self, key: str) -> bool:
        return not self.shard or int(sha256(key), 16) % self.shard[1] == self.shard[0] - 1


@dataclass
class Survey:
    declared: dict[str, Footprint] = field(default_factory=dict)
    """What each fixture in the scope declares."""
    imported: dict[str, frozenset[Fact]] = field(default_factory=dict)
    """What importing each fixture's file read."""
    jobs: dict[str, Job] = field(default_factory=dict)
    measurements: dict[str, Measurement] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    gone: set[str] = field(default_factory=set)
    """The fixtures that no file declares any more."""
    problems: list[str] = field(default_factory=list)
    total: int = 0


def why_not_here(site: Site, key: str, footprint: Footprint, *, in_hook: bool = False) -> str:
    config, tags = site.config, footprint.of("tag")
    if in_hook and ("hook", "false") in footprint.facts:
        return "hook=False"
    if in_hook and tags and config.hook_tags and set(tags).isdisjoint(config.hook_tags):
        return "none of its tags is in hook_tags"
    if platform_of(key) not in (*config.platforms, "cpu", "cuda", "mps", "xpu"):
        return ""  # Importing its file gives the error.
    if (image := pinned_image(site, key, footprint)) and image != environment.image():
        return f"it runs only where BASELINEKIT_IMAGE is {image}"
    platform = config.platform(platform_of(key))
    return "" if platform.available else site.runner.why_unavailable(platform.device)


def pinned_image(site: Site, key: str, footprint: Footprint) -> str:
    own = footprint.image(platform_of(key))
    return site.config.platform(platform_of(key)).image if own is None else own


def survey(
    site: Site, stores: Sequence[Store], scope: Scope, memo: MemoUse, presumed: Mapping[str, Declaration] = {}
) -> Survey:
    """`stores` know what keys there were, the first of them best. The `presumed` files are not imported."""
    known = {name: footprint for store in reversed(stores) for name, footprint in store.footprints.items()}
    stored: dict[str, set[str]] = {}
    for key in (key for store in stores for key in store.keys):
        stored.setdefault(fixture_of(key), set()).add(key)
    names, files, idle = _reach(site, scope, known, {*known, *stored})
    found = Survey(declared={name: Footprint(known[name].only(DECLARED)) for name in idle})
    uses = {name: _sources(known.get(name, Footprint())) for name in names}
    failures = _discover(site, files, presumed, known, found, memo=memo != "ignore")

    claimed = named(known.values(), "defined")
    strays = [error for file, error in failures.items() if file not in claimed]
    # A file that was imported may declare fixtures that are new, or that were another file's.
    names |= {
        n for n, declared in found.declared.items() if n not in known or not declared.facts <= known[n].facts
    }
    if scope.touch:
        names |= {
            n for n in known.keys() - found.declared.keys() if files.intersection(known[n].of("defined"))
        }
    found.declared = {name: declared for name, declared in found.declared.items() if name in names}
    live = {key for store in stores for key, ref in store.refs(_of(stored, names)).items() if ref.sha256}
    admitted = []
    for name in sorted(names):
        declared, footprint = (
            found.declared.get(name),
            found.declared.get(name) or known.get(name, Footprint()),
        )
        errors = [] if declared else [failures[f] for f in footprint.of("defined") if f in failures] or strays
        if not declared and not errors:
            found.gone.add(name)
        for key in sorted(
            {*(footprint.of("key") if declared or errors else ()), *stored.get(name, set()) & live}
        ):
            if not scope.admits(key, footprint):
                continue
            admitted.append(key)
            if not scope.in_shard(key):
                continue
            if errors:
                found.measurements[key] = Measurement(error=errors[0], ran=False)
            elif not declared or ("key", key) not in declared.facts:
                found.removed.append(key)
            elif reason := why_not_here(site, key, declared, in_hook=scope.in_hook):
                found.measurements[key] = Measurement(unavailable=reason, ran=False)
            else:
                file = declared.of("defined")[0]
                found.jobs[key] = Job("measure", file, key, uses=uses.get(name, frozenset()))
    reported = {measurement.error for measurement in found.measurements.values()}
    found.problems += [e for file, e in failures.items() if e not in reported and file not in claimed]
    every = named([*known.values(), *found.declared.values()], "key")
    found.total = len(every | set(admitted))
    _refuse_case_clashes(found, every - set(found.removed))
    if scope.touch is None and not found.problems:
        _require_matches(scope, admitted, every, known | found.declared)
    return found


def measure(site: Site, found: Survey, memo: MemoUse) -> None:
    jobs = [job for key, job in found.jobs.items() if key not in found.measurements]
    found.measurements |= site.run(jobs, "Measuring", recall=memo == "use", remember=memo != "ignore")


def _reach(
    site: Site, scope: Scope, known: Mapping[str, Footprint], every: set[str]
) -> tuple[set[str], set[str], set[str]]:
    """The fixtures to look at, the files to import for them, and the fixtures that need no import."""
    present, touch = set(site.fixture_files), scope.touch
    asked = {fixture_of(pattern) for pattern in scope.patterns}
    if (
        touch is None
        and asked
        and all(("key", p) in known.get(fixture_of(p), Footprint()).facts for p in scope.patterns)
    ):
        homes = named((known[name] for name in asked), "defined")
        if homes <= present:
            return asked, homes, set()
    if touch is None:
        return every, present, set()
    names = touch.fixtures.keys() & every
    if not names <= known.keys():
        return names, present, set()
    files, idle = touch.files & present, set()
    for name in names:
        footprint, homes = known[name], set(known[name].of("defined"))
        stuck = all(why_not_here(site, key, footprint, in_hook=scope.in_hook) for key in footprint.of("key"))
        if stuck and homes <= present - touch.files:
            idle.add(name)
        else:
            files |= homes & present
    return names, files, {name for name in idle if files.isdisjoint(known[name].of("defined"))}


def _discover(
    site: Site,
    files: Collection[str],
    presumed: Mapping[str, Declaration],
    known: Mapping[str, Footprint],
    found: Survey,
    *,
    memo: bool,
) -> dict[str, str]:
    """Add what the files declare to `found`. Returns each file's error."""
    uses = {file: _sources(footprint) for footprint in known.values() for file in footprint.of("defined")}
    imports = {file: Measurement(declarations=(declaration,)) for file, declaration in presumed.items()}
    while wanted := sorted(set(files) - imports.keys()):
        jobs = [Job("discover", file, uses=uses.get(file, frozenset())) for file in wanted]
        imports |= site.run(jobs, "Importing", recall=memo, remember=memo)
        # The file that declared a name before may still do so.
        names = {declaration.name for result in imports.values() for declaration in result.declarations}
        files = {file for name in names & known.keys() for file in known[name].of("defined")} & set(
            site.fixture_files
        )
    failures = {
        file: f"{file} cannot be imported: {result.error}" for file, result in imports.items() if result.error
    }
    homes: dict[str, str] = {}
    for file, result in sorted(imports.items()):
        for declaration in result.declarations:
            if (name := declaration.name) in homes:
                clash = f"the fixture {name} is declared twice, in {homes[name]} and in {file}. Rename one."
                failures[file] = failures[homes[name]] = clash
            homes[name] = file
            found.declared[name] = Footprint(declaration.facts)
            cases = {
                ("file", path)
                for other in result.declarations
                for kind, path in other.facts
                if kind == "cases"
            }
            found.imported[name] = result.trace.inputs - cases
    for name in [name for name, file in homes.items() if file in failures]:
        del found.declared[name]
    return failures


def _sources(footprint: Footprint) -> frozenset[str]:
    return frozenset(path for kind, path in footprint.facts if kind == "file" and path.endswith(".py"))


def _of(stored: Mapping[str, set[str]], names: Iterable[str]) -> list[str]:
    return [key for name in names for key in stored.get(name, ())]


def _refuse_case_clashes(found: Survey, every: set[str]) -> None:
    for pair in keys.case_clashes(sorted(every)).items():
        for key in found.jobs.keys() & pair:
            del found.jobs[key]
            error = (
                f"{pair[0]} and {pair[1]} differ only by case, "
                "which macOS and Windows cannot check out. Rename one."
            )
            found.measurements[key] = Measurement(error=error, ran=False)


def _require_matches(
    scope: Scope, admitted: Sequence[str], every: set[str], footprints: Mapping[str, Footprint]
) -> None:
    tags = named(footprints.values(), "tag")
    for tag in set(scope.tags) - tags:
        raise BaselineError(f"no fixture has the tag {tag!r}. {suggestion(tag, tags)}")
    for pattern in scope.patterns:
        if not any(keys.selected(key, [pattern]) for key in [*admitted, *every]):
            raise BaselineError(
                f"no key matches {pattern!r}. {suggestion(pattern, {*every, *map(fixture_of, every)})}"
            )
