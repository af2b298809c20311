"""One baseline, opened."""

from typing import NamedTuple

from baselinekit.model.keys import Key
from baselinekit.model.refs import Ref
from baselinekit.project import Project
from baselinekit.store import objects
from baselinekit.store.view import Store
from baselinekit.verdict.tensors import Outputs


class Opened(NamedTuple):
    ref: Ref
    outputs: Outputs
    size: int
    """Of its object, in bytes."""


def open_baseline(project: Project, key: Key, revision: str | None) -> Opened:
    store = Store.at_revision(project, revision)
    ref, name = store.baseline(key)
    data = store.object_from_anywhere(name)
    return Opened(ref, objects.decode(data, project.object_path(name)), len(data))
