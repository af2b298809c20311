"""Sending measurements to another machine, and receiving them."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from baselinekit.errors import Damage, some
from baselinekit.keys import fixture_of
from baselinekit.measurements import Fact, Measurement, Trace
from baselinekit.pipeline.footprinting import Reads
from baselinekit.pipeline.judge import compare_objects, repeat
from baselinekit.pipeline.session import Site
from baselinekit.pipeline.survey import Scope, Survey, pinned_image
from baselinekit.selection import portable
from baselinekit.store import bundles
from baselinekit.store.bundles import Bundle
from baselinekit.store.footprints import Footprint
from baselinekit.store.view import Store


def send(site: Site, found: Survey, store: Store, reads: Reads, path: Path) -> None:
    refs = store.refs(found.jobs)

    def may_be_stored(key: str, measurement: Measurement) -> bool:
        ref = refs.get(key)
        return measurement.ok and (
            not ref or (ref.sha256, ref.tolerance) != (measurement.sha256, measurement.tolerance)
        )

    again = {key: job for key, job in found.jobs.items() if may_be_stored(key, found.measurements[key])}
    found.measurements |= repeat(site, again, found.measurements)
    # A trace names files outside the repository, which are this machine's own business.
    # Declarations travel as footprints.
    sent = {
        key: replace(result, trace=Trace(), declarations=())
        for key, result in found.measurements.items()
        if result.ok
    }
    footprints = {
        name: reads.updated(name, store.footprints.get(name)) for name in set(map(fixture_of, sent))
    }
    named = (os.environ.get(name) for name in ("BASELINEKIT_RUN_ID", "GITHUB_RUN_ID", "CI_PIPELINE_ID"))
    digests = portable.digests(site.project, portable.facts_of(footprints.values()))
    bundles.write(Bundle(next(filter(None, named), uuid.uuid4().hex[:12]), sent, footprints, digests), path)


def receive(site: Site, paths: Sequence[Path], scope: Scope) -> tuple[Survey, dict[Fact, str]]:
    """The bundles' measurements, as if they had been made here, and the hashes of the files behind them."""
    found, digests, sources = Survey(), dict[Fact, str](), dict[str, Path]()
    for path in paths:
        bundle = bundles.read(path, site.session.scratch, site.config.max_object_mb * 1e6 + (16 << 20))
        if differing := portable.differing(site.project, bundle.digests):
            raise Damage(
                f"{path} was measured on other files than those checked out: {some(differing, 10)}. "
                "Check out the commit that it was measured on, or measure again."
            )
        digests |= bundle.digests
        for key, measurement in bundle.measurements.items():
            name = fixture_of(key)
            footprint = bundle.footprints[name]
            if not scope.admits(key, footprint):
                continue
            image, pinned = measurement.environment.get("image"), pinned_image(site, key, footprint)
            if pinned and image != pinned:
                raise Damage(
                    f"{path} measured {key} in {f'the image {image}' if image else 'no image'}, "
                    f"and it is pinned to {pinned}. Measure it there."
                )
            if (other := found.measurements.get(key)) and not _agree(other, measurement):
                raise Damage(
                    f"{sources[key]} and {path} disagree on {key}. Pass only the one that you trust."
                )
            found.measurements.setdefault(key, measurement)
            sources.setdefault(key, path)
            found.declared[name] = Footprint(footprint.facts | found.declared.get(name, footprint).facts)
    if not found.measurements:
        raise Damage(
            f"{some(map(str, paths))} holds no measurement of the keys asked for. See the log of the run that wrote it."
        )
    return found, digests


def _agree(a: Measurement, b: Measurement) -> bool:
    if a.tolerance != b.tolerance:
        return False
    same = a.environment == b.environment
    return (
        a.sha256 == b.sha256 or compare_objects(a.read(), b.read(), a.tolerance, same_environment=same).passed
    )
