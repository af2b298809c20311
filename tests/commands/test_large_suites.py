"""A suite of more than 50 tests: its shadows are put off, its first message is short, and its time is bounded."""

import hashlib
import signal

import pytest

from tests.support import Repo, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("large")]

LIBRARY = """\
import os
import time

import torch


def scale(x):
    return x + 1


def norm(x):
    if "OTHER_MACHINE" in os.environ:
        x = x * 3 / 3 + (float(os.environ["OTHER_MACHINE"]) - 1)
    return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()


def relax(x):
    return x * 0.3 / 7


def wait(name):
    time.sleep(float(os.environ.get("WAIT", 0)))
    if "RUNS" in os.environ:
        with open(os.environ["RUNS"], "a") as runs:
            print(f"{name:2}", file=runs, flush=True)
            if runs.tell() / 3 == int(os.environ["HANGS_IN_RUN"]):
                time.sleep(300)
"""
HEAD = "import pytest\nimport torch\n\nimport library\n\n"
FILES = {
    ".gitignore": "__pycache__\n",
    "baselinekit.toml": "tests = ['tests']\njobs = 1\n",
    "library.py": LIBRARY,
    "tests/test_a.py": HEAD
    + """
@pytest.mark.parametrize("n", range(1, 52))
def test_many(n):
    library.wait(n)
    library.scale(torch.randn(n))
""",
    "tests/test_z.py": HEAD
    + """
def test_norm():
    library.norm(torch.randn(4, 16))

def test_relax():
    library.relax(torch.randn(64))

def test_half():
    library.scale(torch.randn(4).bfloat16())
""",
}
NORM, RELAX, HALF = (f"cpu/tests/test_z/test_{name}/default" for name in ("norm", "relax", "half"))
SUBTLE, ROUNDING = ("1e-6", "3e-6"), ("x * 0.3 / 7", "x / 7 * 0.3")


@pytest.fixture(scope="module")
def adopted(tmp_path_factory):
    return Repo.new(tmp_path_factory.mktemp("large") / "repo", FILES).adopt()


@pytest.fixture
def suite(adopted, tmp_path):
    return adopted.copy(tmp_path / "repo")


def configured(suite, setting):
    suite.write({"baselinekit.toml": FILES["baselinekit.toml"] + f"{setting}\n"})
    suite.commit_unhooked("Configure")
    return suite


# Shadows


def test_only_a_key_in_16_bits_has_its_shadow_stored_until_record_is_asked_for_the_others(suite):
    assert ["shadow" in suite.ref(key) for key in (NORM, RELAX, HALF)] == [False, False, True]
    suite.kit("record", NORM)
    assert "shadow" not in suite.ref(NORM)
    assert "1 shadow recorded" in suite.kit("record", "--shadows", NORM).stdout
    assert "shadow" in suite.ref(NORM)
    suite.commit("Store a shadow")
    suite.kit("audit", "HEAD")


def test_the_refs_commit_tells_logic_from_rounding_where_the_rule_passes_both(suite, tmp_path):
    suite.replace("library.py", *SUBTLE)
    suite.replace("library.py", *ROUNDING)
    suite.commit_unhooked("Past the hook")
    results = suite.results("verify", NORM, RELAX, "--bundle", str(tmp_path / "b.zip"), code=1)
    found = [(results[key]["verdict"], results[key]["cause"]) for key in (NORM, RELAX)]
    assert found == [("changed", "logic"), ("unchanged", "rounding")]

    shallow = suite.clone("shallow", "--depth=1")
    said = shallow.kit("verify", NORM, RELAX).stdout
    assert "The logic was not compared, because this clone lacks the commit" in said
    assert "same logic" not in said
    # The bundle has brought the old commit's shadow.
    verdicts = shallow.verdicts("record", "--from", str(tmp_path / "b.zip"), "--reason", "Larger epsilon")
    assert (verdicts[NORM], verdicts[RELAX], "shadow" in shallow.ref(NORM)) == ("changed", "unchanged", True)


def test_bits_that_only_the_machine_moves_need_no_shadow(suite):
    suite.replace("library.py", "x + 1", "1 + x")
    said = suite.kit("verify", NORM, env={"OTHER_MACHINE": "1"}).stdout
    assert "gives the same bits here, so no shadow was needed" in said


def test_a_failure_that_the_refs_commit_shares_is_blamed_on_no_edit(suite):
    said = suite.kit("verify", NORM, env={"OTHER_MACHINE": "1.5"}, code=1).stdout
    assert "no later edit is the cause" in said and "record --shadows" in said


def test_explain_and_record_work_from_a_shadow_that_was_put_off(suite):
    suite.replace("library.py", *SUBTLE)
    assert "library.py:14" in suite.kit("explain", NORM).stdout
    suite.kit("record", NORM, code=1)
    suite.kit("record", NORM, "--reason", "Larger epsilon")
    assert "the logic changed" in suite.ref(NORM)["drift"]


def test_rounding_is_told_by_the_commit_that_brings_it_and_by_no_later_one(suite):
    suite.replace("library.py", *ROUNDING)
    suite.commit("Reorder", "-a")
    assert "other rounding" in suite.git("log", "-1", "--format=%B")
    suite.replace("library.py", "return x / 7 * 0.3", "y = x / 7\n    return y * 0.3")
    suite.commit("Name it", "-a")
    assert "rounding" not in suite.git("log", "-1", "--format=%B")


# The first commit


def test_the_block_has_one_line_for_each_file_which_audit_checks(suite):
    lines = "".join(f"{key} {suite.ref(key)['sha256']}\n" for key in sorted([NORM, RELAX, HALF]))
    line = f'counted "3 new in tests/test_z.py, sha256 {hashlib.sha256(lines.encode()).hexdigest()}"'
    message = suite.git("log", "-1", "--format=%B").strip()
    assert line in message.splitlines()
    assert len(message.splitlines()) == 6
    assert line in suite.kit("message", "HEAD").stdout
    suite.kit("audit", "HEAD")

    suite.write({"../message": message.replace("Add baselines", "Adopt baselinekit")})
    suite.git("commit", "--amend", "-F", "../message")
    assert line in suite.git("log", "-1", "--format=%B")

    def audit_of(text, code):
        suite.git("-c", "core.hooksPath=/dev/null", "commit", "--amend", "-m", text)
        return suite.kit("audit", "HEAD", code=code).stderr

    audit_of(message.replace("in tests/", "in\n  tests/").replace("counted ", "counted\n"), 0)
    assert "counts 4 new keys in tests/test_z.py" in audit_of(message.replace('"3 new', '"4 new'), 1)
    assert "and the commit adds others" in audit_of(message.replace(line[-9:], '00000000"'), 1)
    assert "the block leaves it out" in audit_of(message.replace(line, ""), 1)


def test_a_suite_can_be_adopted_piece_by_piece(tmp_path):
    repo = Repo.new(tmp_path / "repo", {**FILES, "tests/test_a.py": FILES["tests/test_z.py"]})
    repo.git("add", "-A")
    repo.kit("init")
    repo.kit("record", "--except", "cpu/tests/test_a")
    repo.commit("A first piece")
    assert repo.verdicts("verify")[NORM.replace("_z", "_a")] == "unmeasured"
    assert repo.verdicts("record")[NORM.replace("_z", "_a")] == "new"
    repo.commit("The rest")
    assert set(repo.verdicts("verify").values()) == {"unchanged"}


# Time


def test_a_record_that_is_interrupted_goes_on_where_it_was(tmp_path):
    one_file = {name: text for name, text in FILES.items() if name != "tests/test_z.py"}
    repo, runs = Repo.new(tmp_path / "repo", one_file), tmp_path / "runs"
    repo.git("add", "-A")
    repo.kit("init")
    runs.touch()
    env = {"RUNS": str(runs), "HANGS_IN_RUN": str(51 + 25 + 1)}
    with repo.start("baselinekit", "record", "--all", env=env) as process:
        # The command hears of tests a moment after they end: here of one import, 51 first runs and 25 repeats.
        wait_until(lambda: len(list(repo.path.glob(".git/baselinekit/memo/*.json"))) == 1 + 51 + 25, 200)
        process.send_signal(signal.SIGINT)
    assert process.returncode
    runs.write_text("")
    assert set(repo.verdicts("record", "--all", env=env).values()) == {"new"}
    assert runs.read_text().split() == [str(n) for n in range(51 - 25, 0, -1)]
    runs.write_text("")
    repo.kit("record", "cpu/tests/test_a/*/1", env=env)
    assert runs.read_text().split() == ["1"]


def test_a_hook_without_time_for_all_first_reaches_the_edit_and_counts_the_rest(suite):
    configured(suite, "hook_budget = 20").kit("record", "--all")
    suite.replace("library.py", "1e-6", "1.0")
    suite.git("add", "-A")
    results = suite.results("check", code=1, env={"WAIT": "2"})
    assert results[NORM]["verdict"] == "changed"
    late = [each for each in results.values() if each["verdict"] == "unmeasured"]
    assert len(late) > 30
    assert all("hook_budget" in each["detail"] for each in late)


@pytest.mark.parametrize(
    ("factor", "verdict", "code"), [("/ 7 * 0.3", "unmeasured", 0), ("* 0.4 / 7", "changed", 1)]
)
def test_the_hook_waits_for_no_slow_shadow_and_stops_only_what_is_far_off(suite, factor, verdict, code):
    configured(suite, "hook_seconds = 0.5")
    slow = "for _ in range(300_000):\n        x.neg()\n    return x"
    suite.replace("library.py", "return x * 0.3 / 7", f"{slow} {factor}")
    suite.git("add", "-A")
    assert suite.verdicts("check", code=code)[RELAX] == verdict
