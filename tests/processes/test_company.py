"""Keys run in turn in one process, and none can tell."""

import pytest

from tests.processes.test_sharing import install
from tests.workloads import edits, leftovers

VARIANTS = "variants=baselinekit.matrix(n=range(4))"
NOTES_ITS_PROCESS = "print(os.getpid(), case.key, file=open(os.environ['LOG'], 'a'))\n"
# No look at the project's modules can see this.
NATIVE_STATE = "import ctypes\nLIBC = ctypes.CDLL(None)\nLIBC.rand, LIBC.srand\n"


@pytest.fixture
def logging(empty):
    empty.env["LOG"] = str(empty.path.with_name("log"))
    return empty.write({"baselinekit.toml": "jobs = 1\n"})


def runs_of(repo, *words, **options):
    """The keys that each process ran, without their platform."""
    repo.write({"../log": ""}).kit(*words, **options)
    by_process = {}
    for pid, key in map(str.split, repo.read("../log").splitlines()):
        by_process.setdefault(pid, []).append(key.removeprefix("cpu/").replace("/n=", "").replace("/", ""))
    return list(by_process.values())


@pytest.mark.parametrize("runner", ["fork", "spawn"])
def test_keys_that_give_their_stored_bits_share_a_process_unless_told_not_to(logging, runner):
    logging.fixture("a", f"{NOTES_ITS_PROCESS}return case.params['n']", VARIANTS)
    keys = ["a0", "a1", "a2", "a3"]
    alone = [[key] for key in keys]
    assert runs_of(logging, "record", "--runner", runner) == [*alone, keys]
    assert runs_of(logging, "verify", "--runner", runner) == [keys]
    assert runs_of(logging, "verify", "--runner", runner, "--isolate") == alone
    logging.write({"baselinekit.toml": "jobs = 1\nisolate = true\n"})
    assert runs_of(logging, "verify", "--runner", runner) == alone


@pytest.mark.parametrize(
    ("mishap", "verdict"), [("return 9", "changed"), ("raise OSError", "error"), ("os.abort()", "error")]
)
def test_a_key_that_goes_wrong_in_company_runs_again_alone(logging, mishap, verdict):
    body = NOTES_ITS_PROCESS + "if case.params['n'] == 1:\n    {}\nreturn 1"
    logging.fixture("a", body.format("pass"), VARIANTS).kit("record")
    logging.fixture("a", body.format(mishap), VARIANTS)
    assert runs_of(logging, "verify", code=1) == [["a0", "a1"], ["a2", "a3"], ["a1"]]
    assert list(logging.verdicts("verify", code=1).values()) == [
        "unchanged",
        verdict,
        "unchanged",
        "unchanged",
    ]


def test_state_that_a_key_leaves_hides_no_change(empty):
    repo = leftovers.build(empty)
    results, wrong = edits.trial(repo, leftovers.rely_on_the_first_key)
    assert wrong == {f"cpu/k{number}/b/default" for number in range(len(leftovers.KINDS))}
    assert all(result["measured"] for result in results.values())
    assert {key for key, result in results.items() if result["verdict"] != "unchanged"} == wrong


def test_state_that_cannot_be_seen_raises_no_alarm_and_record_keeps_such_keys_alone(logging):
    body = NOTES_ITS_PROCESS + "return {}"
    logging.fixture("a", body.format("1"), VARIANTS, NATIVE_STATE).kit("record")
    logging.fixture(
        "a",
        body.format("1 if LIBC.rand() == FIRST else 2"),
        VARIANTS,
        f"{NATIVE_STATE}FIRST = LIBC.rand()\nLIBC.srand(1)",
    )
    assert set(logging.verdicts("verify").values()) == {"unchanged"}

    logging.fixture("a", body.format("LIBC.rand()"), VARIANTS, NATIVE_STATE).kit("record", "--reason", "draw")
    marked = [key for key in logging.results("verify") if logging.ref(key)["provenance"].get("runs_alone")]
    assert len(marked) == 2  # The others were the first in their processes.
    runs = runs_of(logging, "verify")
    for key in marked:
        name = f"a{key[-1]}"
        assert [run for run in runs if name in run] == [[name]]


def test_caches_and_generators_are_put_back_and_the_memo_still_knows_what_each_key_ran(logging):
    library = """\
import functools, random

DRAWS = random.Random(0)


@functools.cache
def gain():
    return float(open("gain").read()) * 1


def only_for_the_first():
    return 1
"""
    body = "if not case.params['n']:\n    library.only_for_the_first()\nreturn library.gain() + library.DRAWS.random()"
    logging.write({"library.py": library, "gain": "2"}).fixture(
        "a", NOTES_ITS_PROCESS + body, VARIANTS, "import library"
    )
    logging.adopt()
    for number, (old, new, runs) in enumerate(
        [
            (") * 1", ") * 1 * 1", [["a0", "a1", "a2", "a3"]]),
            ("return 1", "return 2", [["a0"]]),
            (") * 1", ") * 1 * 1", [["a0", "a1", "a2", "a3"]]),
        ]
    ):
        logging.replace("library.py", old, new)
        logging.git("add", "-A")
        assert runs_of(logging, "check") == runs, number


def test_context_managers_that_decorate_keep_no_key_alone(logging):
    library = """\
import contextlib, torch


@contextlib.contextmanager
def styled():
    yield


@styled()
@torch.autocast("cpu", enabled=False)
def one():
    return 1
"""
    logging.write({"library.py": library})
    logging.fixture("a", NOTES_ITS_PROCESS + "return library.one()", VARIANTS, "import library").kit("record")
    assert runs_of(logging, "verify") == [["a0", "a1", "a2", "a3"]]


def test_the_memo_knows_of_a_file_that_a_package_read_for_an_earlier_key(logging):
    install(
        logging,
        {"thing.py": "import functools\nread = functools.cache(lambda path: float(open(path).read()))\n"},
    )
    logging.write({"gain": "2", "library.py": "ONE = 1\n"})
    body = NOTES_ITS_PROCESS + "return thing.read('gain') * library.ONE"
    logging.fixture("a", body, VARIANTS, "import library, thing").adopt()
    logging.write({"library.py": "ONE = 1.0\n"}).git("add", "-A")
    assert len(runs_of(logging, "check")) == 1
    logging.write({"gain": "3"}).git("add", "-A")
    assert list(logging.verdicts("check", code=1).values()) == ["changed"] * 4


def test_the_memo_knows_what_ran_on_a_thread_that_an_earlier_key_started(logging):
    # As with autograd's thread for a GPU, `threading` does not know of it.
    engine = """\
import _thread, functools, queue


@functools.cache
def start():
    asked, answered = queue.SimpleQueue(), queue.SimpleQueue()
    _thread.start_new_thread(lambda: [answered.put(work()) for work in iter(asked.get, None)], ())
    return asked, answered


def run(work):
    asked, answered = start()
    asked.put(work)
    return answered.get()
"""
    install(logging, {"engine.py": engine})
    logging.write({"library.py": "ONE = 1\n\n\ndef backward():\n    return 2 * ONE\n"})
    body = NOTES_ITS_PROCESS + "return engine.run(library.backward)"
    logging.fixture("a", body, VARIANTS, "import engine, library").adopt()
    logging.replace("library.py", "ONE = 1", "ONE = 0 + 1")
    logging.git("add", "-A")
    assert runs_of(logging, "check") == [["a0", "a1", "a2", "a3"]]
    logging.replace("library.py", "2 * ONE", "3 * ONE")
    logging.git("add", "-A")
    assert list(logging.verdicts("check", code=1).values()) == ["changed"] * 4


def test_the_hook_begins_with_the_key_that_failed_last_time(logging):
    logging.write({"library.py": "GAINS = [1, 1, 1, 1]\n"})
    logging.fixture(
        "a", NOTES_ITS_PROCESS + "return library.GAINS[case.params['n']]", VARIANTS, "import library"
    ).adopt()
    logging.write({"library.py": "GAINS = [1, 1, 5, 1]\n"}).git("add", "-A")
    assert runs_of(logging, "check", code=1)[0][0] == "a0"
    logging.write({"library.py": "GAINS = [1, 1, 6, 1]\n"}).git("add", "-A")
    assert runs_of(logging, "check", code=1)[0] == ["a2"]


def test_tests_and_their_shadows_share_processes_and_store_what_they_would_alone(logging):
    tests = """\
import os, pytest, torch

TABLE = torch.linspace(0, 1, 3).sin()


@pytest.mark.parametrize("n", range(4))
def test_it(n, tmp_path):
    print(os.getpid(), n, file=open(os.environ["LOG"], "a"))
    net = torch.nn.Linear(3, 2).to([torch.float32, torch.bfloat16][n % 2])
    net((TABLE * torch.randn(3)).to(net.weight.dtype)).relu().square().sum().backward()
"""
    logging.write({"test_it.py": tests, "baselinekit.toml": "jobs = 1\ntests = ['test_it.py']\n"}).git(
        "add", "-A"
    )
    other = logging.copy(logging.path.with_name("other"))
    other.env["LOG"] = logging.env["LOG"]
    other.kit("record", "--isolate")
    # One process for the tests, and one for each kind of shadow. The plain one has also repeated them.
    assert [len(run) for run in runs_of(logging, "record")] == [4, 4, 4]
    assert logging.store() == other.store()
    assert runs_of(logging, "verify") == [["0", "1", "2", "3"], ["1", "3"]]  # With the shadows in 16 bits.


def test_the_methods_of_a_unittest_class_share_a_process(logging):
    method = """
    def test_{0}(self):
        print(os.getpid(), {0}, file=open(os.environ["LOG"], "a"))
        torch.nn.Tanh()(torch.ones(2))
"""
    tests = "import os, unittest, torch\n\n\nclass Test(unittest.TestCase):" + "".join(
        map(method.format, range(3))
    )
    logging.write(
        {"test_it.py": tests, "baselinekit.toml": "jobs = 1\nshadow = false\ntests = ['test_it.py']\n"}
    )
    assert runs_of(logging.adopt(), "verify") == [["0", "1", "2"]]


def test_looking_for_state_runs_nothing_and_survives_any_tensor(logging):
    library = """\
import importlib.util, sys, torch
from torch.testing._internal.two_tensor import TwoTensor


class Proxy:
    def __getattribute__(self, name):
        raise SystemExit(name)


ONES = torch.ones(3)
with torch.inference_mode():
    ODD = [Proxy(), ONES.to_sparse(), ONES.to("meta"), torch.ones(0), torch.nested.nested_tensor([ONES])]
ODD += [TwoTensor(ONES, ONES.clone()), torch._efficientzerotensor(3), ONES.clone().requires_grad_() * 2]

spec = importlib.util.find_spec("never_run")
spec.loader = importlib.util.LazyLoader(spec.loader)
LAZY = sys.modules["never_run"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(LAZY)
"""
    logging.write({"library.py": library, "never_run.py": "import os\nos.abort()\n"})
    logging.fixture("a", f"{NOTES_ITS_PROCESS}return 1", f"{VARIANTS}, shadow=False", "import library").kit(
        "record"
    )
    assert runs_of(logging, "verify") == [["a0", "a1", "a2", "a3"]]
