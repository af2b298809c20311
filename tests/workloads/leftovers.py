"""Kinds of state that one key can leave for the next, with edits after which the next would come to rely on it.

Each kind has a file with two keys, which both set the state and then read it.
"""

# What the project's module holds, how a key sets the state, and how it reads it.
# fmt: off
KINDS = {
    "a module's variable": ("GAIN = 1", "lib.GAIN = 2", "lib.GAIN"),
    "a new attribute of a module": ("", "lib.GAIN = 2", "getattr(lib, 'GAIN', 1)"),
    "a class attribute": ("class Net:\n    gain = 1", "lib.Net.gain = 2", "lib.Net.gain"),
    "a nested table": ("CONFIG = {'a': [{'gain': 1}]}", "lib.CONFIG['a'][0]['gain'] = 2", "lib.CONFIG['a'][0]['gain']"),
    "a set": ("FLAGS = set()", "lib.FLAGS.add('fast')", "len(lib.FLAGS)"),
    "an object with slots": ("class C:\n    __slots__ = ('gain',)\nIT = C()", "lib.IT.gain = 2", "getattr(lib.IT, 'gain', 1)"),
    "a default argument": ("def once(seen=set()):\n    return seen", "lib.once().add(1)", "len(lib.once())"),
    "a closure": ("def make(gain=1):\n    def put(new):\n        nonlocal gain\n        gain = new\n    return put, lambda: gain\nput, get = make()", "lib.put(2)", "lib.get()"),
    "a cached result": ("import functools\n@functools.cache\ndef table():\n    return [1]", "lib.table()[0] = 2", "lib.table()[0]"),
    "a thread's own variable": ("import threading\nLOCAL = threading.local()", "lib.LOCAL.gain = 2", "getattr(lib.LOCAL, 'gain', 1)"),
    "a context variable": ("import contextvars\nGAIN = contextvars.ContextVar('gain')", "lib.GAIN.set(2)", "lib.GAIN.get(1)"),
    "an iterator": ("STEPS = iter([1])", "list(lib.STEPS)", "len(list(lib.STEPS))"),
    "a generator": ("def steps():\n    yield 1\nSTEPS = steps()", "list(lib.STEPS)", "len(list(lib.STEPS))"),
    "a generator that has begun": ("def steps():\n    yield\n    yield\n    yield\nSTEPS = steps()\nnext(STEPS)", "next(lib.STEPS)", "len(list(lib.STEPS))"),
    "an array": ("import numpy\nTABLE = numpy.ones(3)", "lib.TABLE[1] = 2", "lib.TABLE"),
    "a tensor's data": ("import torch\nTABLE = torch.ones(3)", "lib.TABLE.data.fill_(2)", "lib.TABLE"),
    "a gradient": ("import torch\nW = torch.ones(3, requires_grad=True)", "lib.W.grad = torch.ones(3)", "int(lib.W.grad is None)"),
    "a model's mode": ("import torch\nNET = torch.nn.Dropout()", "lib.NET.eval()", "lib.NET(torch.ones(9))"),
    "a module under no name": ("import types\nIT = types.ModuleType('it')\nIT.__file__ = __file__", "lib.IT.gain = 2", "getattr(lib.IT, 'gain', 1)"),
    "an import with an effect": ("REGISTRY = []", "import registers", "len(lib.REGISTRY)"),
    "an environment variable": ("", "os.environ['GAIN'] = '2'", "int(os.environ.get('GAIN', 1))"),
    "the current folder": ("", "os.chdir(os.path.dirname(__file__))", "int(os.getcwd().endswith('fixtures'))"),
    "torch's default dtype": ("", "torch.set_default_dtype(torch.float64)", "torch.ones(1).itemsize"),
    "torch's grad mode": ("", "torch.set_grad_enabled(False)", "int(torch.is_grad_enabled())"),
    "a global hook": ("", "torch.nn.modules.module.register_module_forward_hook(lambda *_: 2)", "torch.nn.Identity()(1)"),
    "a patched function of torch's": ("", "torch.nn.functional.gelu = torch.relu", "torch.nn.functional.gelu(torch.ones(1))"),
    "an installed package's setting": ("import scipy.constants as c", "lib.c.g = 2.0", "lib.c.g"),
}
# fmt: on
FIXTURES = """\
import os

import torch

import baselinekit
import lib_{number} as lib


@baselinekit.fixture("k{number}/a")
def first():
    {sets}  # first
    return {reads}


@baselinekit.fixture("k{number}/b")
def second():
    {sets}  # second
    return {reads}
"""


def build(repo):
    """With one core, on which the second key of each file comes right after the first."""
    repo.write({"baselinekit.toml": "jobs = 1\nshadow = false\n"})
    for number, (holds, sets, reads) in enumerate(KINDS.values()):
        repo.write({f"lib_{number}.py": f"{holds}\n"})
        repo.write(
            {
                f"baselines/fixtures/k{number}.py": FIXTURES.format(
                    number=number, sets=f"pass; {sets}", reads=reads
                )
            }
        )
        if "registers" in sets:
            repo.write({"registers.py": f"import lib_{number}\n\nlib_{number}.REGISTRY.append(1)\n"})
    return repo.adopt()


def rely_on_the_first_key(repo):
    """The second key no longer sets the state, and would still give its old bits after the first."""
    for path in repo.path.glob("baselines/fixtures/k*.py"):
        lines = path.read_text().splitlines(keepends=True)
        edited = [line.replace("pass; ", "_ = 1; ") for line in lines if not line.endswith("# second\n")]
        path.write_text("".join(edited))
