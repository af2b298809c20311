"""Recording and judging the text of a test against the text of a project, in this process."""

import sys
import textwrap
from functools import partial
from pathlib import Path
from types import ModuleType

from baselinekit.model.measurements import Measured
from baselinekit.store.objects import decode
from baselinekit.worker import context
from baselinekit.worker.failures import NothingToKeep
from baselinekit.worker.suites.kept.keeper import Keeper
from baselinekit.worker.suites.kept.rewriting import compile_watched
from tests.shadowing import JOB, Bench

HEAD = "import math, sys, torch\nfrom torch import nn\n"


class Suite(Bench):
    """Both texts can read `NEW`, which is false while it records."""

    def __init__(self, project, test, helpers="", **options):
        super().__init__(is_unedited_test=True, deterministic=False, **options)
        body = textwrap.indent(textwrap.dedent(test), "    ")
        self._texts = {
            "project": textwrap.dedent(project),
            "tests/helpers": "from project import *\n" + textwrap.dedent(helpers),
            "tests/test_it": f"from project import *\nfrom helpers import *\ndef test_it():\n{body}",
        }

    def _test(self, is_new):
        def run(case):
            keeper = Keeper(context.current(), self.process)
            for path, text in self._texts.items():
                module = sys.modules[Path(path).name] = ModuleType(Path(path).name)
                context.current().callback(sys.modules.pop, module.__name__)
                module.__file__, module.NEW = f"{self.name}/{path}.py", is_new
                Path(module.__file__).parent.mkdir(exist_ok=True)
                Path(module.__file__).write_text(HEAD + text)
                watch = compile_watched if path.startswith("tests") else partial(compile, mode="exec")
                exec(watch(HEAD + text, module.__file__), vars(module))
            with keeper.watching():
                module.test_it()
            outputs, case.precision = keeper.outputs()
            if not outputs:
                raise NothingToKeep
            return outputs

        return run

    def run(self):
        self._function = self._test(False)
        return self.answer(JOB)

    def kept(self):
        measured = self.run()
        assert isinstance(measured, Measured), measured
        self.warnings, self.size = " ".join(measured.warnings), len(self.read_object(measured.sha256))
        return decode(self.read_object(measured.sha256)).tensors

    def result_of_edit(self):
        self.ref = self.record(self._test(False))
        return self.judge(self._test(True), self.ref)
