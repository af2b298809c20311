"""What shadows cost, against the same keys without them."""

import shutil
from statistics import median

from benchmarks import shadows, workload
from benchmarks.measuring import seconds
from tests.support import Repo


def store_size(repo):
    return sum(map(len, repo.store().values()))


def compared(label, repo, *globs):
    figures = {}
    for setting in ("false", "true"):
        repo.write({"baselinekit.toml": f"shadow = {setting}\n"})
        for folder in ("refs", "objects"):
            shutil.rmtree(repo.path / "baselines" / folder)
        repo.commit_unhooked("Start again")
        recording = seconds(repo.kit, "record", *globs)
        verifying = median(seconds(repo.kit, "verify", *globs) for _ in range(5))
        figures[setting] = recording, verifying, store_size(repo)
    return label, *(f"{on / off:.2f}" for on, off in zip(figures["true"], figures["false"], strict=True))


def rows(folder):
    yield "Keys", "`record`", "`verify`, no bit moved", "The store"
    yield compared("The hook's eight models", workload.build(Repo.new(folder / "hook")), "cpu")
    yield compared("Eleven architectures, in two dtypes", shadows.build(folder / "zoo"), "*/clean-*")
