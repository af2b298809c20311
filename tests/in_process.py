"""Running commands in the test's own process, with parents that have imported torch already.

Starting Python and importing torch would otherwise take most of the suite's time. Each key still runs in a process of
its own, and so does whatever git or pre-commit starts. `Repo.run("baselinekit", ...)` starts a whole new command.
"""

import io
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from multiprocessing.connection import Connection

import pytest

from baselinekit import cli, environment
from baselinekit.processes import daemon, local

_READ_AS_PYTHON_STARTS = ("PYTHON", "LC_", "LANG", "LD_", "TMPDIR")
_MOST_PARENTS = 8
_connect_as_usual = local.LocalRunner._connect

# As the daemon does, it serves one command after another. It keeps no template between them.
_PARENT = """
import socket, sys
sys.path.remove('')
from multiprocessing.connection import Connection
from baselinekit.processes.parent import Parent

line, parent = socket.socket(fileno=int(sys.argv[1])), Parent()
parent.when_readable[line.fileno()] = lambda: None
while clients := socket.recv_fds(line, 1, 1)[1]:
    parent.add_client(Connection(clients[0]))
    while parent.clients:
        parent.step(3600)
    line.send(b".")
"""


class _KeptParent:
    """To a command, it is the process of a parent that it has started itself."""

    def __init__(self, variables):
        self._line, theirs = socket.socketpair()
        with theirs:
            words = [sys.executable, "-c", _PARENT, str(theirs.fileno())]
            self.process = subprocess.Popen(
                words,
                env=variables,
                cwd="/",
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.is_in_use = False

    def connect(self):
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._line, [b"."], [theirs.fileno()])
        self.is_in_use = True
        return Connection(ours.detach())

    def terminate(self):
        """It ends the command's jobs as the connection closes."""

    def wait(self, _seconds):
        assert self._line.recv(1), "the parent has died"
        self.is_in_use = False

    def close(self):
        self.process.kill()
        self.process.wait()
        self._line.close()


class Commands(ExitStack):
    def __init__(self):
        super().__init__()
        self._parents = {}
        """The one that was used longest ago first."""
        self.callback(self._keep_only, 0)

    def __call__(self, words, folder, variables, stdin):
        """None if the command needs a new interpreter."""
        if "ray" in words or _for_python(variables) != _for_python(os.environ):
            return None
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2))
        own_variables = dict(os.environ)
        with (
            ExitStack() as stack,
            pytest.MonkeyPatch.context() as patch,
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            stack.callback(_set_variables, own_variables)
            _set_variables(variables)
            patch.chdir(folder)
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), "utf-8"))
            patch.setattr(local.LocalRunner, "_connect", lambda *args: self._lend_parent(*args))
            status = cli.run(words)
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(words, status, out.read(), err.read())

    def _lend_parent(self, runner, kind, variables):
        steering = frozenset(each for each in variables.items() if environment.may_be_read_natively(each[0]))
        alike = kind.holds_torch, steering
        may_use_daemon = (
            variables.get("BASELINEKIT_DAEMON") != "0" or daemon.address_of(runner._checkout).exists()
        )
        is_taken = alike in self._parents and self._parents[alike].is_in_use
        if kind.preload or is_taken or (may_use_daemon and not (kind.is_fresh or kind.platform_variables)):
            return _connect_as_usual(runner, kind, variables)
        self._parents[alike] = parent = self._parents.pop(alike, None) or _KeptParent(variables)
        self._keep_only(_MOST_PARENTS)
        return local._Parent(parent.connect(), parent, variables)

    def _keep_only(self, count):
        while len(self._parents) > count:
            self._parents.pop(next(iter(self._parents))).close()


def _for_python(variables):
    names = (name for name in variables if name.startswith(_READ_AS_PYTHON_STARTS))
    return {name: variables[name] for name in names if name != "PYTHONDONTWRITEBYTECODE"}


def _set_variables(variables):
    os.environ.clear()
    os.environ.update(variables)
