"""Starting one of our modules in a new interpreter."""

import sys
from pathlib import Path

_HOME = str(Path(__file__).parents[2])


def command(module: str, *args: object) -> list[str]:
    # Unlike `-m`, this keeps the current directory off the import path and finds this very copy of baselinekit.
    code = (
        f"import sys; path = [p for p in sys.path if p]; sys.path[:] = [{_HOME!r}]; import baselinekit; "
        f"sys.path[:] = path; from baselinekit.processes.{module} import main; main()"
    )
    return [sys.executable, "-c", code, *map(str, args)]
