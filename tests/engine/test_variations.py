import numpy as np

from baselinekit.model.programs import Array, Code, Name, Program, Statement
from baselinekit.vary.change import Change
from baselinekit.vary.variations import Variation, variations_of


def varied(**arrays):
    call = Statement(Name("result"), Code("lib.f", "lib"), tuple(map(Name, arrays)))
    program = Program((call,), {name: Array(values, str(values.dtype)) for name, values in arrays.items()})
    return [
        each.program for each in variations_of(Variation("key", program), Change({}, {}, lambda _: b""), 0)
    ]


def test_whole_numbers_stay_sorted_only_if_they_were():
    programs = varied(
        batch=np.array([0, 0, 1, 1, 2]), labels=np.array([2, 0, 1, 1, 0]), x=np.ones(5, "float32")
    )

    def are_all_sorted(name):
        return all((np.diff(each.arrays[name].values.ravel().astype(int)) >= 0).all() for each in programs)

    assert are_all_sorted("batch") and not are_all_sorted("labels")
    assert len({each.arrays["batch"].values.tobytes() for each in programs}) > 10
