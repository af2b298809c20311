import pytest

from baselinekit.engine.discover import discover
from baselinekit.model.choice import Choice, Touched
from baselinekit.model.failures import Failed
from baselinekit.model.measurements import FilesRead, Imported
from tests.engine.values import A, declaration, dependencies, known, runs_anywhere

STORED = known(declaration("a"), declaration("b"))
FILES = {"a.py": Imported((declaration("a"),)), "b.py": Imported((declaration("b"),))}
TOUCHING_A = Choice(touched=Touched({"a": ("model.py",)}))


def discovered(choice, files=FILES, why_not_run=runs_anywhere):
    """Also gives the files that were imported."""
    imported = []

    def import_files(jobs):
        imported.extend(job.file for job in jobs)
        return {job.file: files[job.file] for job in jobs}

    return discover(choice, STORED, files, import_files, why_not_run), imported


@pytest.mark.parametrize(
    ("choice", "fixtures"),
    [
        (Choice(), "ab"),
        (Choice(patterns=("a",)), "ab"),
        (Choice(patterns=(A,)), "a"),
        (Choice(keys={A}), "a"),
        (TOUCHING_A, "a"),
    ],
)
def test_only_a_choice_that_names_its_fixtures_spares_the_other_files(choice, fixtures):
    discovery, imported = discovered(choice)
    assert (discovery.fixtures, imported) == (list(fixtures), [f"{name}.py" for name in fixtures])


def test_a_named_key_is_found_after_it_moved_to_another_file():
    files = {"a.py": Imported(()), "b.py": Imported((declaration("a", "b.py"), declaration("b")))}
    discovery, _ = discovered(Choice(patterns=(A,)), files)
    assert (discovery.declared["a"].declaration.files, discovery.gone) == (("b.py",), frozenset())


def test_a_fixture_is_gone_only_if_every_file_imports():
    assert discovered(Choice(), {"b.py": FILES["b.py"]})[0].gone == {"a"}
    for file in ("a.py", "renamed.py"):
        discovery, _ = discovered(Choice(), {"b.py": FILES["b.py"], file: Failed("no good")})
        assert (discovery.gone, discovery.broken) == (
            frozenset(),
            {"a": Failed(f"{file} cannot be imported: no good", ran_now=False)},
        )


def test_a_new_file_is_held_against_the_untouched_file_whose_name_it_takes():
    files = FILES | {"c.py": Imported((declaration("a", "c.py"),))}
    discovery, imported = discovered(Choice(touched=Touched({}, frozenset({"c.py"}))), files)
    assert imported == ["c.py", "a.py"]
    assert discovery.errors_of_new_files == (
        Failed("the fixture a is declared twice, in a.py and in c.py. Rename one.", ran_now=False),
    )


def test_a_touched_fixture_that_cannot_run_here_is_not_imported_unless_its_file_was_edited():
    discovery, imported = discovered(TOUCHING_A, why_not_run=lambda *_: "no GPU")
    assert (list(discovery.declared), imported) == (["a"], [])
    edited = Choice(touched=Touched({"a": ("a.py",)}, frozenset({"a.py"})))
    assert discovered(edited, why_not_run=lambda *_: "no GPU")[1] == ["a.py"]


def test_a_fixture_depends_on_what_its_import_read_but_not_on_a_whole_case_file():
    answer = Imported(
        (declaration("a", case_files=("a.json",)),),
        files_read=FilesRead(dependencies("file a.json", "file model.py")),
    )
    discovery, _ = discovered(TOUCHING_A, {"a.py": answer})
    assert discovery.declared["a"].dependencies == dependencies("file model.py")
