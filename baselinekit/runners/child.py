"""The process of one job. Run as a module, it is a spawned one."""

import ctypes
import faulthandler
import os
import pickle
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from baselinekit.model.measurements import TimeJob
from baselinekit.tracing import readers, syscalls
from baselinekit.tracing.places import Places
from baselinekit.worker.execute import execute
from baselinekit.worker.request import Request

WATCH_MY_SYSCALLS, START_MY_TIMEOUT = b"w", b"s"
REQUEST_FILE = "request"
_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


def places_of(request: Request) -> Places:
    return Places(
        root=str(request.checkout.root),
        worktree=str(request.checkout.worktree),
        scratch=request.scratch,
        other_worktrees=tuple(map(str, request.checkout.other_worktrees)),
    )


def run(request: Request, places: Places, to_parent: socket.socket) -> NoReturn:
    try:
        if sys.platform == "linux":
            _LIBC.prctl(_PR_SET_PDEATHSIG, ctypes.c_long(signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        _set_variables(request.variables)
        if request.config.trace_native and not isinstance(request.job, TimeJob):
            _have_syscalls_watched(to_parent)
        execute(request, places, lambda seconds: to_parent.send(START_MY_TIMEOUT + b"%f" % seconds))
        sys.stdout.flush()
    except BaseException as error:
        print(*traceback.format_exception_only(error), end="", file=sys.stderr, flush=True)
        os._exit(1)
    # Skipping the interpreter's shutdown saves more time than a small key takes.
    os._exit(0)


def _set_variables(variables: Mapping[str, str]) -> None:
    inherited = dict(os.environ)
    for name in inherited.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - inherited.items())


def _have_syscalls_watched(to_parent: socket.socket) -> None:
    listener = syscalls.install()
    if listener is not None:
        socket.send_fds(to_parent, [WATCH_MY_SYSCALLS], [listener])
        os.close(listener)


def main() -> None:
    readers.install()
    request = pickle.loads(Path(sys.argv[1], REQUEST_FILE).read_bytes())
    run(request, places_of(request), socket.socket(fileno=int(sys.argv[2])))
