"""What is known before any key runs: which keys a command is about, and their jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from baselinekit.engine import problems
from baselinekit.engine.discover import Discovery, Known, discover
from baselinekit.engine.measurer import Measurer
from baselinekit.engine.select import Selection, select, why_not_in_hook
from baselinekit.model.choice import Choice
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Imported, ImportJob
from baselinekit.model.problems import Problem
from baselinekit.store.view import Store


@dataclass(frozen=True)
class Plan:
    known: Known
    discovery: Discovery
    selection: Selection
    with_baselines: frozenset[Key]
    """The discovered keys that have a baseline in this store or in a parent commit's."""
    problems: tuple[Problem, ...]


def import_files(measurer: Measurer, jobs: Sequence[ImportJob]) -> Mapping[str, Imported | Failed]:
    """If a hook has no time for a file, its footprints stand, as they do for one that pytest skips."""
    return {
        job.file: Imported((), is_skipped=True) if isinstance(answer, Unmeasured) else answer
        for job, answer in measurer.measure(measurer.side, jobs).items()
    }


def plan(measurer: Measurer, choice: Choice, store: Store, parents: Sequence[Store] = ()) -> Plan:
    """The stores of the next commit's `parents` know of keys that `store` may have lost."""
    config = measurer.checkout.config
    for platform in choice.platforms:
        config.platform(platform)  # Refuses one that the config lacks.

    def why_not_run(key: Key, declaration: Declaration) -> Unmeasured | None:
        if choice.in_hook and (why := why_not_in_hook(declaration, config)):
            return Unmeasured(why)
        return measurer.why_not_here(key, declaration)

    stores = [store, *parents]
    footprints = {name: footprint for each in reversed(stores) for name, footprint in each.footprints.items()}
    known = Known(footprints, frozenset(footprints).union(*(each.keys_by_fixture for each in stores)))
    discovery = discover(
        choice,
        known,
        measurer.fixture_files,
        lambda jobs: import_files(measurer, jobs),
        why_not_run,
        measurer.checkout.is_test_file,
    )
    baselines = {
        key: ref for each in reversed(stores) for key, ref in each.baselines_of(discovery.fixtures).items()
    }
    selection = select(choice, known, discovery, baselines, why_not_run)
    errors_of_keys = {each.error for each in selection.not_run.values() if isinstance(each, Failed)}
    found = (
        *problems.broken_files(discovery, errors_of_keys),
        *problems.private_ids(discovery),
        *problems.leftover_footprints(discovery, store.footprints, baselines),
    )
    return Plan(known, discovery, selection, frozenset(baselines), found)
