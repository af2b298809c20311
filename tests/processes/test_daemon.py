import os
import signal
import stat

import pytest

from baselinekit.processes.daemon import address_of
from baselinekit.project import Project
from tests.support import A, B, ancestors, hanging_once, is_running, wait_until


@pytest.fixture
def warm(repo):
    yield repo
    repo.kit("daemon", "stop")


def start(repo, *words):
    repo.kit("daemon", "start", *words)
    return repo.json("daemon", "status")["pid"]


def test_it_is_private_follows_edits_and_stops(warm):
    assert warm.json("daemon", "status") == {"running": False}
    pid = start(warm)
    address = address_of(Project.find(warm.path).worktree)
    assert (stat.S_IMODE(address.parent.stat().st_mode), stat.S_IMODE(address.stat().st_mode)) == (
        0o700,
        0o600,
    )
    warm.kit("verify")
    warm.scale("a", 3)
    assert warm.verdicts("verify", code=1) == {A: "changed", B: "unchanged"}
    warm.kit("verify", "b", env={"MKL_CBWR": "AUTO"})
    assert warm.json("daemon", "status")["commands"] == 2
    assert warm.json("daemon", "status", env={"MKL_CBWR": "AUTO"})["current"] is False
    warm.kit("daemon", "stop")
    wait_until(lambda: not is_running(pid))
    assert not address.exists()


def test_it_leaves_when_idle(warm):
    """It may be gone before another command can ask for its process, so its socket has to tell."""
    assert "The daemon is running" in warm.kit("daemon", "start", "--idle", "1").stdout
    address = address_of(Project.find(warm.path).worktree)
    wait_until(lambda: not address.exists())
    assert warm.json("daemon", "status") == {"running": False}


def test_it_leaves_when_a_package_is_installed(warm, tmp_path):
    warm.env["PYTHONPATH"] = str(tmp_path / "packages")
    pid = start(warm)
    (tmp_path / "packages/thing-1.0.dist-info").mkdir(parents=True)
    warm.kit("verify")
    wait_until(lambda: not is_running(pid))


def test_if_it_dies_the_command_goes_on(warm, tmp_path):
    hung_process = hanging_once(warm, tmp_path)
    pid = start(warm)
    command = warm.start("baselinekit", "verify")
    assert pid in ancestors(hung_process())
    os.kill(pid, signal.SIGKILL)
    assert "3 unchanged" in command.communicate()[0]
    warm.kit("verify")
    address_of(Project.find(warm.path).worktree).unlink()
