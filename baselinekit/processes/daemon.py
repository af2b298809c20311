"""Starting, reaching and stopping the daemon, whose socket only its user can reach."""

import json
import os
import socket
import stat
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from baselinekit import environment
from baselinekit.checkout import Checkout
from baselinekit.errors import BaselineError
from baselinekit.files import sha256
from baselinekit.processes import launch
from baselinekit.processes.preloads import Preloads

IDLE_SECONDS = 1800.0
MOST_AUTOMATIC = 3
_SIGNS_OF_CI = (
    "CI",
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "BUILDKITE",
    "JENKINS_URL",
    "TF_BUILD",
    "TEAMCITY_VERSION",
    "CODEBUILD_BUILD_ID",
)
PATIENCE = 20.0
"""Seconds to wait for a daemon's answer before going on without it."""


class _Reply(NamedTuple):
    connection: Any
    status: dict[str, Any]


def address_of(checkout: Checkout) -> Path:
    # Not in the repository: a socket's path may have only about 100 bytes. Not in TMPDIR, which GUI clients lack.
    return Path(f"/tmp/baselinekit-{os.getuid()}", sha256(str(checkout.worktree))[:16])


def _is_private(folder: Path) -> bool:
    stats = folder.lstat()
    return stat.S_ISDIR(stats.st_mode) and stats.st_uid == os.getuid() and not stats.st_mode & 0o077


def _ask(checkout: Checkout, question: str) -> _Reply | None:
    return _ask_at(address_of(checkout), question)


def _ask_at(address: Path, question: str) -> _Reply | None:
    with suppress(OSError, EOFError, ValueError), socket.socket(socket.AF_UNIX) as line:
        if _is_private(address.parent):
            line.connect(str(address))
            connection = Connection(line.detach())
            connection.send_bytes(question.encode())
            if connection.poll(PATIENCE):
                return _Reply(connection, json.loads(connection.recv_bytes()))
    return None


def attach(checkout: Checkout, variables: Mapping[str, str], *, may_start: bool) -> Any:
    """A connection that takes assignments, if a daemon is running in the same environment or may start."""
    may_start = may_start and _starts_by_itself(checkout)
    if not (may_start or address_of(checkout).exists()):
        return None
    fingerprint = environment.fingerprint(variables)
    reply = _ask(checkout, fingerprint)
    if reply is None and may_start:
        with suppress(BaselineError, OSError):
            _make_room(address_of(checkout).parent)
            _launch(checkout, variables, IDLE_SECONDS, is_automatic=True)
            reply = _ask(checkout, fingerprint)
            _announce(checkout)
    return reply.connection if reply and reply.status["fingerprint"] == fingerprint else None


def let_start_by_itself(checkout: Checkout) -> None:
    checkout.caches.daemon_wanted.parent.mkdir(exist_ok=True)
    checkout.caches.daemon_wanted.touch()


def _starts_by_itself(checkout: Checkout) -> bool:
    if not checkout.config.daemon or os.environ.get("BASELINEKIT_DAEMON") == "0":
        return False
    is_ci = any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _SIGNS_OF_CI)
    return not is_ci and checkout.caches.daemon_wanted.exists()


def _announce(checkout: Checkout) -> None:
    if not checkout.caches.daemon_wanted.read_text():
        checkout.caches.daemon_wanted.write_text("announced\n")
        print(
            f"Started a daemon that keeps imports warm, and leaves after {IDLE_SECONDS / 60:g} idle minutes. To do "
            "without it, set daemon = false in the config, or BASELINEKIT_DAEMON=0.",
            file=sys.stderr,
        )


def _make_room(folder: Path) -> None:
    """Each holds hundreds of megabytes, so someone with many clones must not get one for each."""
    addresses = sorted(folder.glob("*"), key=lambda each: each.lstat().st_mtime_ns, reverse=True)
    for address in addresses[MOST_AUTOMATIC - 1 :]:
        if _ask_at(address, "make room") is None:
            address.unlink(missing_ok=True)


def status(checkout: Checkout) -> dict[str, Any] | None:
    reply = _ask(checkout, "status")
    if reply is None:
        return None
    here = environment.fingerprint(environment.for_fixtures(checkout.config.threads, 0, {}))
    is_current = reply.status.pop("fingerprint") == here
    return {**reply.status, "current": is_current}


def stop(checkout: Checkout) -> bool:
    """Returns whether one was running."""
    reply = _ask(checkout, "stop")
    if reply:
        reply.connection.poll(PATIENCE)  # It closes when the daemon has gone.
    return reply is not None


def start(checkout: Checkout, idle: float) -> None:
    stop(checkout)
    process = _launch(
        checkout, environment.for_fixtures(checkout.config.threads, 0, {}), idle, is_automatic=False
    )
    while not status(checkout):
        if process.poll() is not None:
            raise BaselineError(
                'the daemon did not start. Check that `python -c "import numpy, torch"` works.'
            )


@dataclass(frozen=True, kw_only=True)
class Settings:
    address: str
    worktree: str
    idle_seconds: float
    is_automatic: bool
    preloads: list[str]
    spawns: bool


def _launch(
    checkout: Checkout, variables: Mapping[str, str], idle: float, *, is_automatic: bool
) -> subprocess.Popen[bytes]:
    address = address_of(checkout)
    address.parent.mkdir(mode=0o700, exist_ok=True)
    if not _is_private(address.parent):
        raise BaselineError(f"{address.parent} is not a folder of yours alone. Remove it, and start again.")
    address.unlink(missing_ok=True)
    settings = Settings(
        address=str(address),
        worktree=str(checkout.worktree),
        idle_seconds=idle,
        is_automatic=is_automatic,
        preloads=[] if is_automatic else Preloads(checkout).all_known(),
        spawns=checkout.config.runner == "spawn" or sys.platform != "linux",
    )
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        address.chmod(0o600)
        listener.listen()
        process = subprocess.Popen(
            launch.command("daemon_server", listener.fileno()),
            env=variables,
            cwd="/",
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(json.dumps(vars(settings)).encode())
    return process
