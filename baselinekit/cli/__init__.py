"""The command line: arguments only. Each command has a module of its name."""

import os
import signal
import sys
from gc import freeze, set_threshold  # By name, since `gc` is also a command of this package.

from baselinekit.errors import BaselineError

_BROKEN_PIPE, _INTERRUPTED = 141, 130


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    set_threshold(50_000)  # Most objects come from imports, and are never garbage.
    # Starting a thread for each core takes as long as importing NumPy. Keys get a number of their own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    status = run(sys.argv[1:])
    freeze()  # Which spares the collection at exit.
    sys.exit(status)


def run(words: list[str]) -> int:
    """Returns the exit status."""
    try:
        status = _run(words)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _BROKEN_PIPE
    except (BaselineError, OSError) as error:
        from baselinekit import console

        console.print_errors([f"error: {error}"])
        status = getattr(error, "exit_code", BaselineError.exit_code)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        status = _INTERRUPTED
    return status


def _run(words: list[str]) -> int:
    # Hooks run on every commit, and importing click would take longer than all that they usually do.
    if words == ["check"]:
        words = ["hook", "check"]
    if words[:1] == ["hook"]:
        from baselinekit import hooks

        return hooks.run(words[1] if len(words) > 1 else "", words[2:])
    from baselinekit.cli import group

    return group.run(words)
