"""Which keys to run, and what becomes of the others."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from baselinekit.config import Config
from baselinekit.engine.discover import Discovery, Known, WhyNotRun
from baselinekit.errors import BaselineError
from baselinekit.model.choice import Choice, Touched
from baselinekit.model.failures import EXCEPTED, Failed, Unmeasured
from baselinekit.model.footprints import Declaration, Footprint, declared_keys
from baselinekit.model.keys import Key, case_clashes
from baselinekit.model.measurements import (
    MeasureJob,
)
from baselinekit.model.refs import Ref
from baselinekit.wording import suggestion


@dataclass(frozen=True)
class Selection:
    """Each chosen key is in one of `jobs`, `not_run` and `removed`."""

    jobs: Mapping[Key, MeasureJob]
    not_run: Mapping[Key, Failed | Unmeasured]
    removed: tuple[Key, ...]
    """It has a baseline, and no fixture declares it."""
    total: int
    """How many keys the project has, chosen or not."""
    for_elsewhere: Mapping[Key, MeasureJob] = field(default_factory=dict)
    """The jobs of those in `not_run` that another machine would run."""

    @property
    def keys(self) -> list[Key]:
        return sorted({*self.jobs, *self.not_run, *self.removed})


def select(
    choice: Choice,
    known: Known,
    discovery: Discovery,
    baselines: Mapping[Key, Ref],
    why_not_run: WhyNotRun,
) -> Selection:
    """`baselines` are those of the discovered fixtures."""
    stored = defaultdict(set)
    for key in baselines:
        stored[key.fixture].add(key)
    jobs: dict[Key, MeasureJob] = {}
    not_run: dict[Key, Failed | Unmeasured] = {}
    for_elsewhere: dict[Key, MeasureJob] = {}
    removed = []
    for fixture in discovery.fixtures:
        footprint = discovery.declared.get(fixture) or known.footprint(fixture)
        declaration = footprint.declaration
        declared = set() if fixture in discovery.gone else set(declaration.keys)
        expected_sources = known.footprint(fixture).python_sources or footprint.python_sources
        for key in sorted(declared | stored[fixture]):
            if not choice.admits(key, declaration):
                continue
            if fixture in discovery.broken:
                not_run[key] = discovery.broken[fixture]
            elif key not in declared:
                removed.append(key)
            else:
                job = _job(key, declaration, expected_sources, baselines.get(key), choice)
                why_not_this_test = _why_not_this_test(key, choice, known.footprint(fixture), baselines)
                why = why_not_run(key, declaration)
                if why or why_not_this_test:
                    not_run[key] = why or Unmeasured(why_not_this_test)
                if not why_not_this_test:
                    (for_elsewhere if why else jobs)[key] = job

    not_run |= dict.fromkeys(_excepted_tests(choice, known, discovery, baselines), Unmeasured(EXCEPTED))

    footprints = [*known.footprints.values(), *discovery.declared.values()]
    all_keys = declared_keys(footprints) | set(baselines)
    for key, error in _errors_of_case(frozenset(all_keys - set(removed))).items():
        if jobs.pop(key, None):
            not_run[key] = Failed(error, ran_now=False)
    if (choice.touched is None or choice.excepted) and not discovery.errors_of_new_files:
        _refuse_unknown_names(choice, all_keys, footprints)
    jobs = _likeliest_to_fail_first(jobs, choice)
    return Selection(jobs, not_run, tuple(removed), total=len(all_keys), for_elsewhere=for_elsewhere)


def _likeliest_to_fail_first(jobs: Mapping[Key, MeasureJob], choice: Choice) -> dict[Key, MeasureJob]:
    touched = choice.touched or Touched()

    def likelihood(key: Key) -> tuple[bool, bool, float]:
        edited_share = len(touched.fixtures.get(key.fixture, ())) / max(len(jobs[key].expected_sources), 1)
        return key in choice.failed_last_time, jobs[key].file in touched.fixture_files, edited_share

    return {key: jobs[key] for key in sorted(jobs, key=likelihood, reverse=True)}


def _job(
    key: Key, declaration: Declaration, sources: frozenset[str], baseline: Ref | None, choice: Choice
) -> MeasureJob:
    job = MeasureJob(
        key,
        declaration.files[0],
        sources,
        ranks=declaration.ranks.get(key, 0),
    )
    return job if choice.is_forced or not baseline else as_recorded(job, baseline)


def as_recorded(job: MeasureJob, baseline: Ref) -> MeasureJob:
    return job.held_to(str(baseline.sha256), baseline.provenance)


def _excepted_tests(
    choice: Choice, known: Known, discovery: Discovery, baselines: Collection[Key]
) -> Iterator[Key]:
    """The new ones. Their footprints are to say so, or the hook would stop the commit for them."""
    if not (choice.is_recording and choice.excepted):
        return
    with_them = choice._replace(excepted=())
    for name, (declaration, *_) in discovery.declared.items():
        for key in declaration.keys if declaration.is_test else ():
            is_new = key not in baselines and key not in known.footprint(name).left_out
            if is_new and key.matches(choice.excepted) and with_them.admits(key, declaration):
                yield key


def _why_not_this_test(key: Key, choice: Choice, stored: Footprint, baselines: Collection[Key]) -> str:
    if choice.in_hook and key in stored.slow:
        return "too slow for a hook"
    if key not in stored.left_out or key in baselines or choice.retries_tests:
        return ""
    is_edited = choice.touched and not choice.touched.fixture_files.isdisjoint(stored.declaration.files)
    if choice.is_recording and (is_edited or stored.left_out[key] == EXCEPTED):
        return ""
    return f"left out when it was recorded: {stored.left_out[key]}"


def why_not_in_hook(declaration: Declaration, config: Config) -> str:
    if not declaration.runs_in_hook:
        return "hook=False"
    if declaration.tags and config.hook_tags and set(declaration.tags).isdisjoint(config.hook_tags):
        return "none of its tags is in hook_tags"
    return ""


def pinned_image(key: Key, declaration: Declaration, config: Config) -> str:
    """The container image that the key must run in. Empty if any will do."""
    if key.platform in declaration.images:
        return declaration.images[key.platform]
    return config.platform(key.platform).image


@lru_cache(maxsize=1)  # pytest asks about the same keys for each file.
def _errors_of_case(keys: frozenset[Key]) -> dict[Key, str]:
    errors = {}
    for key, other in case_clashes(sorted(keys)).items():
        errors[key] = errors[other] = (
            f"{key} and {other} differ only by case, which macOS and Windows cannot check out. Rename one."
        )
    return errors


def _refuse_unknown_names(choice: Choice, keys: Collection[Key], footprints: Collection[Footprint]) -> None:
    for tag in choice.tags:
        tags = {each for footprint in footprints for each in footprint.declaration.tags}
        if tag not in tags:
            raise BaselineError(f"no fixture has the tag {tag!r}. {suggestion(tag, tags)}")
    for pattern in (*choice.patterns, *choice.excepted):
        if not any(key.matches([pattern]) for key in keys):
            names = {*keys, *(key.fixture for key in keys)}
            raise BaselineError(f"no key matches {pattern!r}. {suggestion(pattern, names)}")
