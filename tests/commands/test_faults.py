"""Nothing is lost."""

import itertools
import os
import signal

import pytest

from tests.support import A, B, is_running, wait_until

# Runs the real command, and fails at its n-th rename into the store or update of the index.
FAULTY = """
import errno, os, signal, sys
from baselinekit.cli import main

left, fault = [int(sys.argv.pop(1))], sys.argv.pop(1)

def strike(event, args):
    if (event == "os.rename" and "/baselines/" in str(args[1])) or (event == "subprocess.Popen" and "update-index" in args[1]):
        left[0] -= 1
        if left[0] == 0 and fault == "full":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if left[0] == 0:
            os.kill(os.getpid(), getattr(signal, fault))

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
sys.addaudithook(strike)
main()
"""


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGINT", "full"])
def test_a_fault_at_any_write_leaves_each_key_wholly_old_or_new(repo, tmp_path, fault):
    repo.scale("a", 3)
    repo.git("rm", "-q", "baselines/fixtures/b.py")
    repo.fixture("c", "return 1")
    repo.env["TMPDIR"] = str(tmp_path)
    old, model = repo.store(), repo.copy(tmp_path / "model")
    model.kit("record", "--reason", "why")
    new = model.store()
    for step in itertools.count(1):
        struck = repo.copy(tmp_path / f"step-{step}")
        done = struck.run(
            "python",
            "-c",
            FAULTY,
            step,
            fault,
            "record",
            "--reason",
            "why",
            code=None,
            env={"TMPDIR": str(tmp_path)},
        )
        if done.returncode == 0:
            break
        assert {"full": "No space left", "SIGINT": "Interrupted"}.get(fault, "") in done.stderr
        assert all(
            data in (old.get(path), new.get(path))
            for path, data in struck.store().items()
            if not path.endswith(".tmp")
        )
        struck.kit("verify", "--store-only")
        struck.kit("record", "--reason", "why")
        assert struck.git("status", "--porcelain") == model.git("status", "--porcelain")
        assert struck.git("write-tree") == model.git("write-tree")
    assert step > 6


def test_a_disk_that_takes_no_large_file(repo):
    repo.fixture("a", "return case.draw.normal(400_000)", "store='full'")
    before = repo.store()
    # The first limit stops the command before any key runs, and the second stops the key's own object.
    for blocks, code in ((100, 2), (2500, 1)):
        said = repo.run("sh", "-c", f"ulimit -f {blocks}; baselinekit record --reason why", code=code).text
        assert "File too large" in said
        assert repo.store() == before
    repo.kit("record", "--reason", "why")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_command_leaves_no_process_and_for_long_no_folder(repo, tmp_path, number):
    mark = tmp_path / "pids"
    body = f"sleeper = subprocess.Popen(['sleep', '99'])\nprint(os.getppid(), os.getpid(), sleeper.pid, file=open({str(mark)!r}, 'w'))\nsleeper.wait()"
    repo.fixture("c", body, imports="import subprocess")
    command = repo.start("baselinekit", "record", env={"TMPDIR": str(tmp_path)})
    wait_until(lambda: mark.exists() and mark.read_text())
    os.killpg(command.pid, number)
    assert command.communicate(timeout=60)[1].strip() == ("" if number == signal.SIGKILL else "Interrupted.")
    wait_until(lambda: not any(map(is_running, mark.read_text().split())))
    assert bool(list(tmp_path.glob("baselinekit-*"))) == (number == signal.SIGKILL)
    repo.fixture("c", "return 1").kit("record", env={"TMPDIR": str(tmp_path)})
    assert list(tmp_path.glob("baselinekit-*")) == []


def test_an_interrupted_commit_keeps_unstaged_work(repo, tmp_path):
    mark = tmp_path / "running"
    repo.replace(
        "model_a.py",
        "    return np",
        f"    open({str(mark)!r}, 'w')\n    __import__('time').sleep(99)\n    return np",
    )
    repo.git("add", "-A")
    repo.scale("b", 7)
    command = repo.start("git", "commit", "-m", "Slow")
    wait_until(mark.exists)
    os.killpg(command.pid, signal.SIGINT)
    command.communicate()
    assert "SCALE = 7" in repo.read("model_b.py")


def test_two_records_at_once_both_land(repo):
    for model in "ab":
        repo.scale(model, 3)
    repo.git("add", "-A")
    for command in [repo.start("baselinekit", "record", model, "--reason", f"for {model}") for model in "ab"]:
        said = [line for line in command.communicate()[1].splitlines() if not line.startswith("Waiting for")]
        assert (said, command.returncode) == ([], 0)
    repo.commit("Both", "-a")
    assert repo.block() == {A: ("changed", "for a"), B: ("changed", "for b")}


def test_a_locked_index_loses_nothing(repo):
    repo.scale("a", 3)
    (repo.path / ".git/index.lock").touch()
    assert "written but not staged" in repo.kit("record", "--reason", "three", code=2).stderr
    (repo.path / ".git/index.lock").unlink()
    repo.kit("record")
    repo.commit("Triple", "-a")
    repo.assert_true()
