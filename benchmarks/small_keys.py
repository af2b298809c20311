"""What `verify` takes for each of 200 small torch keys, after start-up."""

from statistics import median

from benchmarks.measuring import seconds
from tests.support import Repo, fixture_file

KEYS, ROUNDS, TARGET = 200, 7, 0.04
SMALL = "baselinekit.capture(case.init_weights(torch.nn.Linear(16, 16)), case.randn(4, 16))"
# The least that a process for each key can cost: no import of a fixture file, no tracing, nothing kept.
BARE_FORKS = f"""
import gc, os, time, torch, baselinekit
from baselinekit.authoring import capturing
from baselinekit.authoring import draws
from baselinekit.processes.hardware import cores
case = baselinekit.Case("cpu/m/default", "cpu", {{}})
draws.quantiles()
gc.freeze()
start, width = time.perf_counter(), cores()
for at in range({KEYS} + width):
    if at >= width:
        assert os.wait()[1] == 0
    if at < {KEYS} and os.fork() == 0:
        {SMALL}
        os._exit(0)
print((time.perf_counter() - start) / {KEYS})
"""


def library(folder, files, variants):
    options = f"variants=baselinekit.matrix(n=range({variants}))"
    texts = {
        f"baselines/fixtures/m{at}.py": fixture_file(f"m{at}", f"return {SMALL}", options, "import torch")
        for at in range(files)
    }
    return Repo.new(folder / f"{files}-by-{variants}", texts).adopt()


def rows(folder):
    one = library(folder, 1, 1)
    repos = {
        f"In {files} file{'s' * (files > 1)}": library(folder, files, KEYS // files)
        for files in (1, 100, 200)
    }
    bare, times = [], {name: [] for name in repos}
    for _ in range(ROUNDS):
        bare.append(float(one.run("python", "-c", BARE_FORKS, env={"OMP_NUM_THREADS": "1"}).stdout))
        for name, repo in repos.items():
            times[name].append((seconds(repo.kit, "verify") - seconds(one.kit, "verify")) / (KEYS - 1))
    yield f"{KEYS} keys", "For each key", "Range", "Of the 40 ms target", "Of a bare fork"
    for name, found in {"A bare fork for each, without baselinekit's work": bare, **times}.items():
        yield (
            name,
            f"{median(found) * 1e3:.1f} ms",
            f"{min(found) * 1e3:.1f} to {max(found) * 1e3:.1f}",
            f"{median(found) / TARGET:.2f}",
            f"{median(ours / least for ours, least in zip(found, bare, strict=True)):.1f}",
        )
