"""Working out a job's route, and the family of the jobs that it can share a process with."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from baselinekit.checkout import Checkout
from baselinekit.config import Config
from baselinekit.files import read_if_present, sha256
from baselinekit.model.measurements import Job, TimeJob
from baselinekit.model.routes import Route, Step, StepKind
from baselinekit.worker.assignment import platform_for
from baselinekit.worker.sources import has_effect, leading_imports, prologue_of, statements_of


def steps_to_load(file: str, checkout: Checkout) -> Route:
    statements = statements_of(prologue_of(read_if_present(checkout.root / file) or b""))
    steps = [Step(StepKind.IMPORT, statement) for statement in leading_imports(statements)]
    if not checkout.is_test_file(file):
        return (*steps, Step(StepKind.LOAD, file))
    if _lies_in_a_package_with_code(file, checkout):  # That runs before the file's imports.
        steps = []
    home, named = Path(checkout.anchor_for_pytest(file)).parent, checkout.named_for_pytest(file)
    start = Step(StepKind.START_PYTEST, f"{home} from {named if home.is_relative_to(named) else home}")
    return (start, Step(StepKind.ENTER_FOLDER, posixpath.dirname(file)), *steps, Step(StepKind.LOAD, file))


def _lies_in_a_package_with_code(file: str, checkout: Checkout) -> bool:
    for folder in Path(file).parents:
        if has_effect(statements_of(read_if_present(checkout.root / folder / "__init__.py") or b"")):
            return True
    return False


def first_step(job: Job, config: Config, *, sees_calls: bool = True) -> Step:
    return Step(StepKind.BEGIN, f"{job.instruments} on {platform_for(config, job)}, {sees_calls}")


def family_of(job: Job, checkout: Checkout, own_variables: Mapping[str, str]) -> str:
    """It stands for all that a process depends on before its first step."""
    config = checkout.config
    if config.runner != "fork" or isinstance(job, TimeJob):
        return ""
    place = (checkout.root, checkout.prefix, checkout.other_worktrees)
    settings = (config._replace(jobs=0), sorted(own_variables.items()))
    return sha256(repr((place, settings)))
