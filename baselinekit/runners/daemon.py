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
from typing import Any

from baselinekit import environment
from baselinekit.errors import BaselineError
from baselinekit.files import sha256
from baselinekit.project import Checkout
from baselinekit.runners import launch
from baselinekit.runners.preloads import Preloads

PATIENCE = 20.0
"""Seconds to wait for a daemon's answer before going on without it."""


def address_of(checkout: Checkout) -> Path:
    # Not in the repository: a socket's path may have only about 100 bytes. Not in TMPDIR, which GUI clients lack.
    return Path(f"/tmp/baselinekit-{os.getuid()}", sha256(str(checkout.origin))[:16])


def _is_private(folder: Path) -> bool:
    about = folder.lstat()
    return stat.S_ISDIR(about.st_mode) and about.st_uid == os.getuid() and not about.st_mode & 0o077


def _ask(checkout: Checkout, question: str) -> tuple[Any, dict[str, Any]] | None:
    address = address_of(checkout)
    with suppress(OSError, EOFError, ValueError), socket.socket(socket.AF_UNIX) as line:
        if _is_private(address.parent):
            line.connect(str(address))
            connection = Connection(line.detach())
            connection.send_bytes(question.encode())
            if connection.poll(PATIENCE):
                return connection, json.loads(connection.recv_bytes())
    return None


def attach(checkout: Checkout, variables: Mapping[str, str]) -> Any:
    """A connection that takes requests, if a daemon is running in the same environment."""
    if not address_of(checkout).exists():
        return None
    fingerprint = environment.fingerprint(variables)
    answer = _ask(checkout, fingerprint)
    return answer[0] if answer and answer[1]["fingerprint"] == fingerprint else None


def status(checkout: Checkout) -> dict[str, Any] | None:
    if not (answer := _ask(checkout, "status")):
        return None
    here = environment.fingerprint(environment.for_fixtures(checkout.config.threads, 0, {}))
    return {**answer[1], "current": answer[1].pop("fingerprint") == here}


def stop(checkout: Checkout) -> bool:
    if answer := _ask(checkout, "stop"):
        answer[0].poll(PATIENCE)  # The line closes when the daemon has gone.
    return answer is not None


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


def main() -> None:
    from baselinekit.runners.parent import Parent

    variables, settings = dict(os.environ), json.load(sys.stdin)
    fingerprint = environment.fingerprint(variables)
    listener, address = socket.socket(fileno=int(sys.argv[1])), Path(settings["address"])
    identity, parent, served = address.stat().st_ino, Parent(), [0]
    leaving: list[object] = []

    def accept() -> None:
        client = Connection(listener.accept()[0].detach())
        with suppress(OSError, EOFError):
            question = client.recv_bytes().decode() if client.poll(1) else ""
            # What it holds is no longer what is installed, and an import cannot be taken back.
            outdated = question != fingerprint and environment.fingerprint(variables) != fingerprint
            if question == "stop" or outdated:
                leaving.append(client)
            if not outdated or question == "stop":
                about = {"pid": os.getpid(), "modules": len(sys.modules), "commands": served[0]}
                client.send_bytes(
                    json.dumps({**about, "idle": settings["idle"], "fingerprint": fingerprint}).encode()
                )
            if question == fingerprint:
                parent.clients[client.fileno()] = client
                served[0] += 1

    try:
        parent.preload(settings["imports"])
        parent.extra[listener.fileno()] = accept
        last_use = time.monotonic()
        while not leaving and (left := last_use + settings["idle"] - time.monotonic()) > 0:
            in_use = bool(parent.clients)
            parent.step(min(left, 3600))
            if in_use or parent.clients:
                last_use = time.monotonic()
    finally:
        parent.close()
        with suppress(OSError):
            if address.stat().st_ino == identity:
                address.unlink()
        os._exit(0)
