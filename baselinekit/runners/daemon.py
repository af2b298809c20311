"""An opt-in parent that stays warm between commands, behind a socket that only its user can reach."""

import json
import os
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from baselinekit import environment
from baselinekit.checkout import Checkout
from baselinekit.errors import BaselineError
from baselinekit.files import sha256
from baselinekit.runners import launch
from baselinekit.runners.preloads import Preloads

PATIENCE = 20.0
"""Seconds to wait for a daemon's answer before going on without it."""


class _Reply(NamedTuple):
    connection: Any
    status: dict[str, Any]


def address_of(checkout: Checkout) -> Path:
    # Not in the repository: a socket's path may have only stats 100 bytes. Not in TMPDIR, which GUI clients lack.
    return Path(f"/tmp/baselinekit-{os.getuid()}", sha256(str(checkout.worktree))[:16])


def _is_private(folder: Path) -> bool:
    stats = folder.lstat()
    return stat.S_ISDIR(stats.st_mode) and stats.st_uid == os.getuid() and not stats.st_mode & 0o077


def _ask(checkout: Checkout, question: str) -> _Reply | None:
    address = address_of(checkout)
    with suppress(OSError, EOFError, ValueError), socket.socket(socket.AF_UNIX) as line:
        if _is_private(address.parent):
            line.connect(str(address))
            connection = Connection(line.detach())
            connection.send_bytes(question.encode())
            if connection.poll(PATIENCE):
                return _Reply(connection, json.loads(connection.recv_bytes()))
    return None


def attach(checkout: Checkout, variables: Mapping[str, str]) -> Any:
    """A connection that takes requests, if a daemon is running in the same environment."""
    if not address_of(checkout).exists():
        return None
    fingerprint = environment.fingerprint(variables)
    reply = _ask(checkout, fingerprint)
    return reply.connection if reply and reply.status["fingerprint"] == fingerprint else None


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
    address = address_of(checkout)
    address.parent.mkdir(mode=0o700, exist_ok=True)
    if not _is_private(address.parent):
        raise BaselineError(f"{address.parent} is not a folder of yours alone. Remove it, and start again.")
    stop(checkout)
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        address.chmod(0o600)
        listener.listen()
        settings = {"address": str(address), "idle": idle, "imports": Preloads(checkout).all_known()}
        process = subprocess.Popen(
            launch.command("daemon", listener.fileno()),
            env=environment.for_fixtures(checkout.config.threads, 0, {}),
            cwd="/",
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(json.dumps(settings).encode())
    while not status(checkout):
        if process.poll() is not None:
            raise BaselineError(
                'the daemon did not start. Check that `python -c "import numpy, torch"` works.'
            )


class _Server:
    """The daemon's own process. A client says `status`, `stop` or its fingerprint, and is told the status."""

    def __init__(self, listener: socket.socket, idle_seconds: float) -> None:
        from baselinekit.runners.parent import Parent

        self._listener = listener
        self._idle_seconds = idle_seconds
        self._variables = dict(os.environ)
        self._fingerprint = environment.fingerprint(self._variables)
        self._commands_served = 0
        self._dismissed_by: object = None
        """The connection after which it leaves. That stays open, so that the client can wait for the end."""
        self.parent = Parent()

    def serve(self) -> None:
        self.parent.when_readable[self._listener.fileno()] = self._accept
        deadline = time.monotonic() + self._idle_seconds
        while not self._dismissed_by and time.monotonic() < deadline:
            was_in_use = bool(self.parent.clients)
            self.parent.step(min(deadline - time.monotonic(), 3600))
            if was_in_use or self.parent.clients:
                deadline = time.monotonic() + self._idle_seconds

    def _accept(self) -> None:
        client = Connection(self._listener.accept()[0].detach())
        with suppress(OSError, EOFError):
            question = client.recv_bytes().decode() if client.poll(1) else ""
            if question == "stop":
                self._dismissed_by = client
            elif question != self._fingerprint and self._is_outdated():
                self._dismissed_by = client
                return
            client.send_bytes(json.dumps(self._status()).encode())
            if question == self._fingerprint:
                self.parent.clients[client.fileno()] = client
                self._commands_served += 1

    def _is_outdated(self) -> bool:
        """Whether what it holds is no longer what is installed. An import cannot be taken back."""
        return environment.fingerprint(self._variables) != self._fingerprint

    def _status(self) -> dict[str, Any]:
        return {
            "pid": os.getpid(),
            "modules": len(sys.modules),
            "commands": self._commands_served,
            "idle": self._idle_seconds,
            "fingerprint": self._fingerprint,
        }


def main() -> None:
    settings = json.load(sys.stdin)
    address = Path(settings["address"])
    own_socket = address.stat().st_ino
    server = _Server(socket.socket(fileno=int(sys.argv[1])), settings["idle"])
    try:
        server.parent.preload(settings["imports"])
        server.serve()
    finally:
        server.parent.close()
        with suppress(OSError):
            if address.stat().st_ino == own_socket:  # A newer daemon may have taken the address.
                address.unlink()
        os._exit(0)
