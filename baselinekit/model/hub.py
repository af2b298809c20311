"""The models that a key loaded from the Hugging Face Hub's cache."""

import re
from collections.abc import Iterable, Mapping

from baselinekit.model.dependencies import Dependency, Kind

_SNAPSHOT = re.compile(r"(?:^|/)(?:models|datasets)--([^/]+)/snapshots/([0-9a-f]{40})/")


def revisions(dependencies: Iterable[Dependency]) -> dict[str, str]:
    """By the name of each repository."""
    paths = sorted(
        name for kind, name in dependencies if kind in (Kind.OUTSIDE, Kind.FILE) and "/snapshots/" in name
    )
    return {match[1].replace("--", "/"): match[2] for match in map(_SNAPSHOT.search, paths) if match}


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return [
        f"{name} {before[name][:12]} -> {after[name][:12]}"
        for name in after
        if before.get(name, after[name]) != after[name]
    ]
