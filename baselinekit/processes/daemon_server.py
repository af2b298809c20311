"""The daemon's process: a parent that stays warm between commands."""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from baselinekit import environment
from baselinekit.processes.daemon import Settings
from baselinekit.processes.parent import Parent


class _Server:
    """A client says `status`, `stop`, `make room` or its fingerprint, and is told the status."""

    def __init__(self, listener: socket.socket, settings: Settings) -> None:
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
    settings = Settings(**json.load(sys.stdin))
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
