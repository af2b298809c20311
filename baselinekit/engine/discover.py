"""Which fixtures a choice is about, and what their files declare."""

import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from baselinekit import config
from baselinekit.model.choice import Choice, Touched
from baselinekit.model.dependencies import PYTEST_CONFIGS, Dependency, Kind
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Declaration, Footprint, declaring_files
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Imported, ImportJob

ImportFiles = Callable[[Sequence[ImportJob]], Mapping[str, Imported | Failed]]
WhyNotRun = Callable[[Key, Declaration], Unmeasured | None]
"""None if the key is to run here."""


@dataclass(frozen=True)
class Known:
    """What the store says before anything is imported."""

    footprints: Mapping[str, Footprint]
    fixtures: frozenset[str]
    """Those that have a footprint or a ref."""

    def footprint(self, fixture: str) -> Footprint:
        return self.footprints.get(fixture) or Footprint(Declaration(fixture))

    def files_of(self, fixtures: Collection[str]) -> set[str]:
        return declaring_files(map(self.footprint, fixtures))


@dataclass(frozen=True)
class Discovery:
    """Each fixture that the choice is about is in one of `declared`, `broken` and `gone`."""

    declared: Mapping[str, Footprint]
    """Its declaration, and what importing its file read."""
    broken: Mapping[str, Failed] = field(default_factory=dict)
    """Why its file cannot be imported."""
    gone: frozenset[str] = frozenset()
    """No file declares it any more."""
    errors_of_new_files: tuple[Failed, ...] = ()
    """Why files that no footprint names cannot be imported."""
    errors_of_new_test_files: tuple[Failed, ...] = ()

    @property
    def known_failures(self) -> dict[Key, str]:
        return {key: why for each in self.declared.values() for key, why in each.declaration.xfail.items()}

    @property
    def fixtures(self) -> list[str]:
        return sorted({*self.declared, *self.broken, *self.gone})


@dataclass(frozen=True)
class _Search:
    fixtures: frozenset[str]
    files: frozenset[str]
    """Those to import."""
    taken_on_trust: frozenset[str] = frozenset()
    """Fixtures with no key that can run here. Their files may not even import, so their footprints stand."""


def discover(
    choice: Choice,
    known: Known,
    fixture_files: Collection[str],
    import_files: ImportFiles,
    why_not_run: WhyNotRun,
    is_test_file: Callable[[str], bool] = lambda _: False,
) -> Discovery:
    existing_files = frozenset(fixture_files)
    if choice.touched is not None:
        search = _search_for_touched(choice.touched, known, existing_files, why_not_run)
    else:
        search = _search_for_named(choice, known, existing_files)
    imports = _import(search.files, known, existing_files, import_files)
    if choice.touched is None and not search.fixtures <= _fixtures_in(imports):
        # One of them may have moved to another file.
        imports = _import(existing_files, known, existing_files, import_files, already_imported=imports)
    declared, errors = _read_imports(imports)
    skipped_files = {file for file, each in imports.items() if isinstance(each, Imported) and each.is_skipped}
    skipped = (
        {name for name in known.footprints if not skipped_files.isdisjoint(known.files_of([name]))}
        if skipped_files
        else set()
    )
    declared = {
        name: Footprint(known.footprint(name).declaration) for name in search.taken_on_trust | skipped
    } | declared

    # An imported file may declare fixtures that are new or were another file's, and may have dropped some.
    fixtures = set(search.fixtures)
    for name, footprint in declared.items():
        newly_declared = footprint.declaration.lines() - known.footprint(name).lines()
        if newly_declared and _may_have_new_keys(footprint.declaration, choice.touched):
            fixtures.add(name)
    if choice.touched is not None:
        undeclared = known.footprints.keys() - declared.keys()
        fixtures |= {name for name in undeclared if not search.files.isdisjoint(known.files_of([name]))}

    known_files = declaring_files(known.footprints.values()) if errors else set()
    of_new_files = {file: error for file, error in errors.items() if file not in known_files}
    errors_of_new_files = [error for file, error in of_new_files.items() if not is_test_file(file)]
    broken = {}
    for name in fixtures - declared.keys():
        # A new file that fails may be this fixture's under another name, so that is no proof that it is gone.
        own_errors = [errors[file] for file in known.footprint(name).declaration.files if file in errors]
        if candidates := own_errors or errors_of_new_files:
            broken[name] = candidates[0]
    return Discovery(
        declared={name: footprint for name, footprint in declared.items() if name in fixtures},
        broken=broken,
        gone=frozenset(fixtures - declared.keys() - broken.keys()),
        errors_of_new_files=tuple(dict.fromkeys(errors_of_new_files)),
        errors_of_new_test_files=tuple(error for file, error in of_new_files.items() if is_test_file(file)),
    )


def _may_have_new_keys(declaration: Declaration, touched: Touched | None) -> bool:
    """A test that has nothing to keep is in no footprint, so it looks new. It is tried when the tests are edited.

    It is also tried when the settings are, since they may have deselected it until now.
    """
    if touched is None or not declaration.is_test:
        return True
    [file] = declaration.files
    top_folder = f"{file.partition('/')[0]}/"
    settings = (*config.FILES, *PYTEST_CONFIGS)
    return file in touched.fixture_files or any(
        path.startswith(top_folder) or posixpath.basename(path) in settings for path in touched.paths
    )


def _search_for_named(choice: Choice, known: Known, existing_files: frozenset[str]) -> _Search:
    """Every file, unless the choice spells out keys whose files are known."""
    keys = set(map(Key, choice.patterns)) if choice.keys is None else choice.keys
    fixtures = frozenset(key.fixture for key in keys)
    are_known = all(key in known.footprint(key.fixture).declaration.keys for key in keys)
    if keys and are_known:
        return _Search(fixtures, existing_files & known.files_of(fixtures))
    return _Search(known.fixtures if choice.keys is None else known.fixtures & fixtures, existing_files)


def _search_for_touched(
    touched: Touched, known: Known, existing_files: frozenset[str], why_not_run: WhyNotRun
) -> _Search:
    fixtures = known.fixtures.intersection(touched.fixtures)
    if not fixtures <= known.footprints.keys():
        return _Search(fixtures, existing_files)  # Nothing tells which file declares one of them.
    unedited = existing_files - touched.fixture_files
    cannot_run_here = set()
    for name in fixtures:
        declaration = known.footprint(name).declaration
        if unedited.issuperset(declaration.files) and all(
            why_not_run(key, declaration) for key in declaration.keys
        ):
            cannot_run_here.add(name)
    files = existing_files & (touched.fixture_files | known.files_of(fixtures - cannot_run_here))
    return _Search(
        fixtures,
        files,
        frozenset(name for name in cannot_run_here if files.isdisjoint(known.files_of([name]))),
    )


def _import(
    files: Collection[str],
    known: Known,
    existing_files: frozenset[str],
    import_files: ImportFiles,
    *,
    already_imported: Mapping[str, Imported | Failed] = {},
) -> dict[str, Imported | Failed]:
    """Also import the files that declared the same names before, since they may still do so."""
    footprints_by_file = {file: each for each in known.footprints.values() for file in each.declaration.files}
    imports = dict(already_imported)
    while waiting := sorted(set(files) - imports.keys()):
        jobs = []
        for file in waiting:
            footprint = footprints_by_file.get(file)
            jobs.append(ImportJob(file, footprint.python_sources if footprint else frozenset()))
        imports |= import_files(jobs)
        files = existing_files & known.files_of(_fixtures_in(imports))
    return imports


def _fixtures_in(imports: Mapping[str, Imported | Failed]) -> set[str]:
    imported = [answer for answer in imports.values() if isinstance(answer, Imported)]
    return {declaration.fixture for answer in imported for declaration in answer.declarations}


def _read_imports(imports: Mapping[str, Imported | Failed]) -> tuple[dict[str, Footprint], dict[str, Failed]]:
    """The fixtures of the sound files, and the error of each other file."""
    declared: dict[str, Footprint] = {}
    errors = {}
    for file, answer in sorted(imports.items()):
        if isinstance(answer, Failed):
            errors[file] = replace(answer, error=f"{file} cannot be imported: {answer.error}", ran_now=False)
            continue
        # Importing reads whole case files, and each fixture depends on its own case alone.
        case_files = {Dependency(Kind.FILE, path) for each in answer.declarations for path in each.case_files}
        dependencies = answer.files_read.dependencies - case_files
        for declaration in answer.declarations:
            name = declaration.fixture
            if name in declared:
                [other] = declared[name].declaration.files
                errors[file] = errors[other] = Failed(
                    f"the fixture {name} is declared twice, in {other} and in {file}. Rename one.",
                    ran_now=False,
                )
            declared[name] = Footprint(declaration, dependencies)
    sound = {name: each for name, each in declared.items() if each.declaration.files[0] not in errors}
    return sound, errors
