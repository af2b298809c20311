"""Sparing a file with one key to run the second process that would only list its keys.

Its footprint is presumed to be right, and the key's own process confirms that. If any is not, every file is
imported after all, so the result is always that of a plain survey.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from baselinekit.config import Platform
from baselinekit.keys import platform_of
from baselinekit.measurements import Declaration
from baselinekit.pipeline.session import Site
from baselinekit.pipeline.survey import Scope, Survey, measure, survey, why_not_here
from baselinekit.store.footprints import DECLARED
from baselinekit.store.view import Store


def survey_and_measure(site: Site, store: Store, scope: Scope) -> Survey:
    """Without the memo."""
    lone = list(_lone_keys(site, store, scope))
    first = survey(site, [store], scope, "ignore", {file: declaration for _, file, declaration in lone})
    first.jobs |= {key: replace(first.jobs[key], declares=True) for key, _, _ in lone if key in first.jobs}
    measure(site, first, "ignore")
    if all(
        key in first.jobs and first.measurements[key].declarations == (declaration,)
        for key, _, declaration in lone
    ):
        return first
    found = survey(site, [store], scope, "ignore")
    found.measurements |= {
        key: first.measurements[key]
        for key, job in found.jobs.items()
        if key in first.jobs and first.jobs[key].file == job.file
    }
    measure(site, found, "ignore")
    return found


def _lone_keys(site: Site, store: Store, scope: Scope) -> Iterator[tuple[str, str, Declaration]]:
    """Each with its file, and what that should declare."""
    # A narrower scope may skip a file, or refuse a name that only an import would reveal.
    if scope.touch is not None or scope.patterns or scope.tags:
        return
    sharing = Counter(file for footprint in store.footprints.values() for file in footprint.of("defined"))
    single = {file for file in site.fixture_files if sharing[file] == 1}
    for name, footprint in store.footprints.items():
        files = footprint.of("defined")
        keys = [
            key
            for key in footprint.of("key")
            if scope.admits(key, footprint) and scope.in_shard(key) and not why_not_here(site, key, footprint)
        ]
        if len(files) == len(keys) == 1 and files[0] in single and _is_plain(site, keys[0]):
            yield keys[0], files[0], Declaration(name, footprint.only(DECLARED))


def _is_plain(site: Site, key: str) -> bool:
    """Whether its process imports the file under the same conditions as one that lists keys."""
    return platform_of(key) == "cpu" and site.config.platform("cpu")._replace(image="") == Platform("cpu")
