"""The process of one job. Run as a module, it is a spawned one."""

import faulthandler
import os
import pickle
import resource
import socket
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from baselinekit.fixtures import readers
from baselinekit.fixtures.execute import execute
from baselinekit.fixtures.places import Places
from baselinekit.measurements import Request
from baselinekit.runners import syscalls

WATCH_ME, STARTED = b"w", b"s"


def run(request: Request, places: Places, line: socket.socket) -> NoReturn:
    """`line` leads to the parent."""
    try:
        if sys.platform == "linux":
            syscalls.die_with_parent()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        inherited = dict(os.environ)
        for name in inherited.keys() - request.variables.keys():
            del os.environ[name]
        os.environ.update(request.variables.items() - inherited.items())
        wanted = request.config.trace_native and request.job.task != "time"
        if wanted and (listener := syscalls.install()) is not None:
            socket.send_fds(line, [WATCH_ME], [listener])
            os.close(listener)
        execute(request, places, lambda timeout: line.send(STARTED + b"%f" % timeout))
        sys.stdout.flush()
    except BaseException as error:
        print(*traceback.format_exception_only(error), end="", file=sys.stderr, flush=True)
        os._exit(1)
    # Skipping the interpreter's shutdown saves more time than a small key takes.
    os._exit(0)


def main() -> None:
    readers.install()
    request = pickle.loads(Path(sys.argv[1], "request").read_bytes())
    run(request, Places(request), socket.socket(fileno=int(sys.argv[2])))
