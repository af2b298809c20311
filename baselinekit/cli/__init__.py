"""The command line."""

import os
import signal
import sys

from baselinekit.errors import BaselineError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        code = _run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    except (BaselineError, OSError) as error:
        from baselinekit.cli.output import complain

        complain([f"error: {error}"])
        code = getattr(error, "exit_code", 2)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        code = 130
    sys.exit(code)


def _run(words: list[str]) -> int:
    # Hooks run on every commit, and importing click would take longer than all that they usually do.
    if words[:1] == ["hook"] or words == ["check"]:
        from baselinekit.cli import hooks

        return hooks.run(*(words[1:] if words[0] == "hook" else words))
    from baselinekit.cli import group

    return group.run(words)
