"""Values for the stages' tests, which need neither git nor a process."""

from baselinekit.authoring.outputs import flatten
from baselinekit.engine.discover import Known
from baselinekit.engine.judge import Objects
from baselinekit.errors import Damage
from baselinekit.files import sha256
from baselinekit.model.dependencies import Dependency, Kind
from baselinekit.model.footprints import Declaration, Footprint
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured
from baselinekit.model.refs import Ref
from baselinekit.model.verdict import Verdict
from baselinekit.store import objects

A, B, GPU = Key("cpu/a/default"), Key("cpu/b/default"), Key("cuda/a/default")
HERE = {"device": "cpu", "machine": "x86_64", "numpy": "2.0"}
_OBJECTS = {}


def _read(name):
    if name not in _OBJECTS:
        raise Damage(f"{name} is missing.")
    return _OBJECTS[name]


OBJECTS = Objects(stored=_read, measured=_read)


def object_of(outputs):
    data = b"".join(objects.encode(flatten(outputs, "float32", allow_nonfinite=False)))
    _OBJECTS[sha256(data)] = data
    return sha256(data)


def measured(outputs, **fields):
    return Measured(object_of(outputs), **{"environment": HERE, **fields})


def ref(outputs, **fields):
    defaults = {"sha256": object_of(outputs), "previous": None, "verdict": Verdict.NEW, "environment": HERE}
    return Ref(**defaults | fields)


def declaration(name, file=None, **fields):
    return Declaration(
        name, files=(file or f"{name}.py",), **{"keys": (Key.of("cpu", name, "default"),), **fields}
    )


def dependencies(*lines):
    return frozenset(Dependency(Kind(line.split()[0]), line.split()[1]) for line in lines)


def known(*declarations):
    return Known(
        {each.fixture: Footprint(each) for each in declarations},
        frozenset(each.fixture for each in declarations),
    )


def runs_anywhere(key, declaration):
    return None
