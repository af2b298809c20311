"""New interpreters, for jobs that cannot be forked. A spare one has imported torch before its job is known."""

import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from baselinekit.processes import launch

MOST_SPARES = 2


class Interpreter:
    def __init__(self, variables: Mapping[str, str], modules: Sequence[str] = ()) -> None:
        self.to_child, to_parent = socket.socketpair(type=socket.SOCK_DGRAM)
        with to_parent:
            self._process = subprocess.Popen(
                launch.command("child", to_parent.fileno()),
                env=variables,
                pass_fds=[to_parent.fileno()],
                stdin=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        self.pid = self._process.pid
        assert self._process.stdin
        self._input = self._process.stdin
        self._write(" ".join(modules).encode() + b"\n")
        self._process.returncode = 0  # So that it leaves the waiting to the parent.

    def _write(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # The parent sees that it has ended.
            self._input.write(data)

    def give_job(self, scratch: str) -> None:
        self._write(os.fsencode(scratch))
        self._input.close()

    def descriptors(self) -> list[int]:
        return [self.to_child.fileno(), self._input.fileno()]

    def dismiss(self) -> None:
        self._input.close()
        self.to_child.close()


class Spares:
    def __init__(self) -> None:
        self._waiting: list[Interpreter] = []
        self._variables = dict(os.environ)
        self.modules: Sequence[str] = ()
        """What the next ones are to import."""

    def take(self) -> Interpreter | None:
        return self._waiting.pop(0) if self._waiting else None

    def refill(self) -> None:
        while self.modules and len(self._waiting) < MOST_SPARES:
            self._waiting.append(Interpreter(self._variables, self.modules))

    def forget(self, pid: int) -> None:
        """That process has ended."""
        for spare in [each for each in self._waiting if each.pid == pid]:
            self._waiting.remove(spare)
            spare.dismiss()

    def descriptors(self) -> list[int]:
        return [number for spare in self._waiting for number in spare.descriptors()]
