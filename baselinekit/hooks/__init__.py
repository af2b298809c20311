"""One module for each git stage. What a commit that touches no key does not need is imported late."""

import importlib
from collections.abc import Sequence

from baselinekit.errors import BaselineError
from baselinekit.wording import suggestion

# The names are those in the hook configs that users have committed.
_MODULES = {
    "check": "pre_commit",
    "prepare-commit-msg": "prepare_commit_msg",
    "commit-msg": "commit_msg",
    "pre-push": "pre_push",
}


def run(stage: str, args: Sequence[str]) -> int:
    """Returns the exit status."""
    if stage not in _MODULES:
        raise BaselineError(f"there is no hook {stage!r}. {suggestion(stage, _MODULES)}")
    return int(importlib.import_module(f"baselinekit.hooks.{_MODULES[stage]}").run(args))
