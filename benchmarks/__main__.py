"""Build each workload, measure it, and print the tables that docs/figures.md quotes."""

import importlib
import sys
import tempfile
from pathlib import Path

from baselinekit.environment import processor
from baselinekit.processes.hardware import cores

NAMES = (
    "speed",
    "misses",
    "scale",
    "many_tests",
    "commands",
    "small_keys",
    "case_files",
    "library",
    "source_tree",
    "suites",
    "real_commits",
    "explaining",
    "shadows",
    "compiled",
    "planted",
    "ranks",
    "sample_operations",
    "shadow_costs",
    "triton_kernels",
    "triton_hook",
    "noise",
    "sketches",
    "against",
    "pretrained",
)

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {unknown.pop()!r}. Choose from: {', '.join(NAMES)}.")
print(f"{processor()}, {cores()} cores, Python {sys.version.split()[0]}")
for name in sys.argv[1:] or NAMES:
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n## {module.__doc__.splitlines()[0]}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for at, row in enumerate(module.rows(Path(folder))):
            print("| " + " | ".join(map(str, row)) + " |", flush=True)
            if at == 0:
                print("|" + "---|" * len(row))
