"""Editions: how a fixture's weights are drawn, and what is kept of its outputs.

The first edition kept too little of some outputs. A key is measured in the edition of its ref, so that an
upgrade moves none of its values.
"""

from collections.abc import Mapping
from typing import Any

FIRST, CURRENT = 1, 2
PROVENANCE_FIELD = "baselinekit_edition"


def edition_of(provenance: Mapping[str, Any]) -> int:
    return CURRENT if PROVENANCE_FIELD in provenance else FIRST
