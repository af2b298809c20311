"""The models that a key loaded from the Hugging Face Hub's cache."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from baselinekit.model.dependencies import Dependency, Kind

FIELD = "hub"
"""Of a ref's provenance."""
_SNAPSHOT = re.compile(r"(?:^|/)(?:models|datasets)--([^/]+)/snapshots/([0-9a-f]{40})/")


def revisions(dependencies: Iterable[Dependency]) -> dict[str, str]:
    """By the name of each repository."""
    paths = sorted(
        name for kind, name in dependencies if kind in (Kind.OUTSIDE, Kind.FILE) and "/snapshots/" in name
    )
    return {match[1].replace("--", "/"): match[2] for match in map(_SNAPSHOT.search, paths) if match}


def differences(recorded: Mapping[str, Any], here: Mapping[str, Any]) -> list[str]:
    before, after = recorded.get(FIELD), here.get(FIELD)
    if not (isinstance(before, Mapping) and isinstance(after, Mapping)):
        return []
    return [
        f"{name} {str(before[name])[:12]} -> {after[name][:12]}"
        for name in after
        if before.get(name, after[name]) != after[name]
    ]
