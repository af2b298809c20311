"""Checking a whole store without measuring anything."""

from baselinekit import keys
from baselinekit.errors import BaselineError, Damage
from baselinekit.store.view import Store


def problems(store: Store) -> list[str]:
    refs, footprints = store.refs(), store.footprints
    found = [str(damage) for damage in store.damaged.values()]
    sound: set[str] = set()
    for key, ref in refs.items():
        try:
            keys.check_key(key)
        except BaselineError as error:
            found.append(str(error))
        if ref.verdict.needs_reason and not (ref.reason or "").strip():
            found.append(
                f'{key} is {ref.verdict} without a reason. Run `baselinekit record {key} --force --reason "..."`.'
            )
        if not ref.sha256:
            continue
        fixture = keys.fixture_of(key)
        if fixture not in footprints and store.project.footprint_path(fixture) not in store.damaged:
            found.append(
                f"{key} has no footprint, so no commit would touch it. Run `baselinekit record {key}`."
            )
        try:
            if ref.sha256 not in sound:
                store.object(ref.sha256)
                sound.add(ref.sha256)
        except Damage as damage:
            found.append(f"{key}: {damage}")
    clashes = keys.case_clashes(key for key, ref in refs.items() if ref.sha256)
    return found + [
        f"{a} and {b} differ only by case. Rename one with `baselinekit mv`." for a, b in clashes.items()
    ]
