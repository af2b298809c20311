"""What shadows cost, against the same keys without them."""

import shutil
from statistics import median

from benchmarks import shadows
from benchmarks.measuring import seconds
from tests.support import Repo
from tests.workloads import workload


def store_size(repo):
    return sum(map(len, repo.store().values()))


def compared(label, repo, *globs):
    clones, recording = [], []
    for setting in ("true", "false"):
        clone = Repo(shutil.copytree(repo.path, repo.path.with_name(f"{repo.path.name}-{setting}")))
        clone.write({"baselinekit.toml": f"shadow = {setting}\n"})
        for folder in ("refs", "objects"):
            shutil.rmtree(clone.path / "baselines" / folder)
        clone.commit_unhooked("Start again")
        clones.append(clone)
        recording.append(seconds(clone.kit, "record", *globs))
    rounds = [[seconds(clone.kit, "verify", *globs) for clone in clones] for _ in range(7)]
    verifying = median(on / off for on, off in rounds)
    sizes = list(map(store_size, clones))
    return label, f"{recording[0] / recording[1]:.2f}", f"{verifying:.2f}", f"{sizes[0] / sizes[1]:.2f}"


def rows(folder):
    yield "Keys", "`record`", "`verify`, no bit moved", "The store"
    yield compared("The hook's eight models", workload.build(Repo.new(folder / "hook")), "cpu")
    yield compared("Eleven architectures, in two dtypes", shadows.build(folder / "zoo"), "*/clean-*")
