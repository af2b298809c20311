"""Finding what an earlier release left in the working tree's store that must not be committed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from baselinekit.errors import Damage
from baselinekit.model.dependencies import Dependency, Kind, looked_for_by_pytest
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.refs import Ref
from baselinekit.store import footprints, texts
from baselinekit.store.view import Store


def footprints_to_rewrite(store: Store) -> dict[str, Footprint]:
    """Reading them has dropped what they quote, so writing them again cleans them."""
    lines = store.footprint_files.lines
    return {name: each for name, each in store.footprints.items() if footprints.quotes_a_run(lines[name])}


def footprints_in_old_formats(store: Store) -> dict[str, Footprint]:
    """Without the probes that a `pytest` line now stands for. That of a file may be for more than its existence."""
    files, found = store.footprint_files, {}
    for name, footprint in store.footprints.items():
        if footprints.is_old(files.lines[name]):
            folders = [folder for kind, folder in footprint.dependencies if kind is Kind.PYTEST]
            paths = {path for folder in folders for path in looked_for_by_pytest(folder)}
            probes = {Dependency(Kind.PROBE, path) for path in paths if path not in files.graph.files}
            found[name] = footprint._replace(dependencies=footprint.dependencies - probes)
    return found


def refs_to_rewrite(store: Store) -> dict[Key, Ref]:
    """Likewise."""
    return {key: ref for key, ref in store.refs().items() if not ref.file}


def keys_with_text(store: Store) -> Iterator[Key]:
    """The unedited tests whose objects have more of their text than its checks."""
    for key, ref in store.refs().items():
        is_old_test = ref.provenance.is_unedited_test and ref.provenance.measured_by
        with suppress(Damage):
            if ref.sha256 and is_old_test and texts.has_text(store.object(ref.sha256)):
                yield key


def objects_to_delete(store: Store, new_refs: Mapping[Key, Ref | None]) -> list[str]:
    """The paths of those that `new_refs` replace, and that have a test's text in them or in their names."""
    old_refs = store.refs()
    with_text = set(keys_with_text(store))
    for key, ref in new_refs.items():
        if ref and key in old_refs and ref.provenance.hides_keys and not old_refs[key].provenance.hides_keys:
            with_text.add(key)
    replaced = {name for key in with_text & new_refs.keys() for name in old_refs[key].objects}
    needed = {name for ref in {**old_refs, **new_refs}.values() if ref for name in ref.objects}
    return [store.project.object_path(name) for name in sorted(replaced - needed)]
