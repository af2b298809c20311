from baselinekit.engine.discover import Discovery
from baselinekit.engine.observe import PathFacts, observe, traced_footprints
from baselinekit.model.failures import Failed
from baselinekit.model.footprints import Footprint
from baselinekit.model.measurements import FilesRead
from tests.engine.values import GPU, A, declaration, dependencies, measured


def footprint(*lines):
    return {"a": Footprint(declaration("a"), dependencies(*lines))}


def test_a_fixture_reads_what_its_import_and_its_keys_do_less_what_only_the_memo_needs():
    measurements = {
        A: measured(1.0, files_read=FilesRead(dependencies("file data", "variable HOME", "outside /w"))),
        GPU: Failed("no good"),
    }
    assert traced_footprints(Discovery(footprint("file a.py")), measurements) == footprint(
        "file a.py", "file data"
    )


def test_ignored_files_are_left_out_and_a_submodule_stands_for_its_files():
    paths = PathFacts(tracked={"vendor"}, ignored={"weights"})
    observation = observe(footprint("file weights", "file vendor/x.py"), {}, paths)["a"]
    assert observation.seen.dependencies == dependencies("file vendor/x.py", "file vendor")
    assert observation.untracked_files == ()


def test_a_footprint_loses_only_files_and_folders_that_are_gone():
    stored = footprint("file kept", "file deleted", "probe deleted", "glob *.cu")
    observation = observe(
        footprint("file new"), stored, PathFacts(tracked={"new"}, missing={"deleted", "*.cu"})
    )["a"]
    assert observation.accumulated.dependencies == dependencies(
        "file new", "file kept", "probe deleted", "glob *.cu"
    )


def test_untracked_files_that_are_read_found_or_listed():
    paths = PathFacts(tracked=(), untracked=["d/stray", "other/stray"], probed_files={"flag"})
    observation = observe(footprint("file data", "probe flag", "probe absent", "folder d"), {}, paths)["a"]
    assert (observation.untracked_files, observation.untracked_in_listings) == (
        ("data", "flag"),
        ("d/stray",),
    )
