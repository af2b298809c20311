"""A parent that stays warm between commands, behind a socket that only its user can reach."""

import json
import os
import socket
import stat
import subprocess
import sys
import time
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
from baselinekit.runners import launch
from baselinekit.runners.preloads import Preloads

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
    """A connection that takes requests, if a daemon is running in the same environment or may start."""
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
class _Settings:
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
    settings = _Settings(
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
            launch.command("daemon", listener.fileno()),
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


class _Server:
    """A client says `status`, `stop`, `make room` or its fingerprint, and is told the status."""

    def __init__(self, listener: socket.socket, settings: _Settings) -> None:
        from baselinekit.runners.parent import Parent

        self._listener = listener
        self._settings = settings
        self._variables = dict(os.environ)
        self._fingerprint = environment.fingerprint(self._variables)
        self._commands_served = 0
        self._dismissed_by: object = None
        """The connection after which it leaves. That stays open, so that the client can wait for the end."""
        self.parent = Parent()

    def serve(self) -> None:
        parent, settings = self.parent, self._settings
        if settings.spawns:
            parent.spares.modules = settings.preloads
            parent.spares.refill()
        else:
            parent.preload(settings.preloads)
        parent.when_readable[self._listener.fileno()] = self._accept
        deadline = time.monotonic() + settings.idle_seconds
        while not self._dismissed_by and time.monotonic() < deadline and os.path.isdir(settings.worktree):
            was_in_use = bool(parent.clients)
            parent.step(min(deadline - time.monotonic(), 10))
            if was_in_use or parent.clients:
                deadline = time.monotonic() + settings.idle_seconds
            if was_in_use and not parent.clients:
                parent.spares.refill()

    def _accept(self) -> None:
        client = Connection(self._listener.accept()[0].detach())
        with suppress(OSError, EOFError):
            question = client.recv_bytes().decode() if client.poll(1) else ""
            may_give_way = self._settings.is_automatic and not self.parent.clients
            if question == "stop" or (question == "make room" and may_give_way):
                self._dismissed_by = client
            elif question != self._fingerprint and self._is_outdated():
                self._dismissed_by = client
                return
            client.send_bytes(json.dumps(self._status()).encode())
            if question == self._fingerprint:
                self.parent.add_client(client)
                self._commands_served += 1
                os.utime(self._settings.address)

    def _is_outdated(self) -> bool:
        """Whether what it holds is no longer what is installed. An import cannot be taken back."""
        return environment.fingerprint(self._variables) != self._fingerprint

    def _status(self) -> dict[str, Any]:
        return {
            "pid": os.getpid(),
            "modules": len(sys.modules),
            "templates": len(list(self.parent.templates)),
            "commands": self._commands_served,
            "idle": self._settings.idle_seconds,
            "fingerprint": self._fingerprint,
        }


def main() -> None:
    settings = _Settings(**json.load(sys.stdin))
    address = Path(settings.address)
    own_socket = address.stat().st_ino
    server = _Server(socket.socket(fileno=int(sys.argv[1])), settings)
    try:
        server.serve()
    finally:
        server.parent.close()
        with suppress(OSError):
            if address.stat().st_ino == own_socket:  # A newer daemon may have taken the address.
                address.unlink()
        os._exit(0)
