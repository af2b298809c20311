"""Telling git and the hooks' launcher which Python this clone uses."""

import os
import shlex
import sys

from baselinekit.files import read_if_present, write_atomically
from baselinekit.project import Project


def remember(project: Project) -> None:
    path, line = project.caches.python, os.fsencode(sys.executable) + b"\n"
    if read_if_present(path) != line:
        project.git.set_local_setting(
            "diff.baselinekit.textconv", shlex.join([sys.executable, "-m", "baselinekit", "show", "--file"])
        )
        write_atomically(path, line)
