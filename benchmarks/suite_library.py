"""One public library for `suites`: its clones, and what is cached of it."""

import json
import os
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import tomlkit

from benchmarks.measuring import ONE_THREAD
from tests.support import Repo

TOOLS = Path(__file__).with_name("suite_tools")
EDITS = 20


def configure(repo, **settings):
    name = "baselinekit.toml" if (repo.path / "baselinekit.toml").exists() else "pyproject.toml"
    document = tomlkit.parse(repo.read(name))
    document.get("tool", {}).get("baselinekit", document).update(settings)
    repo.write({name: tomlkit.dumps(document)})


def keys_with_baselines(repo):
    refs = repo.path / "baselines" / "refs"
    return {str(path.relative_to(refs)).removesuffix(".json") for path in refs.rglob("*.json")}


def clone(source, revision, path):
    """The library's own folders come first on the import path."""
    repo = Repo(path)
    shutil.rmtree(repo.path, ignore_errors=True)
    repo.path.mkdir()
    repo.git("clone", "-q", "--shared", "--no-checkout", source, ".")
    repo.git("checkout", "-qB", "benchmark", revision, code=None)  # Some clones lack large data files.
    paths = [repo.path / "src", repo.path, *filter(None, [os.environ.get("PYTHONPATH")])]
    repo.env |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "HF_HUB_OFFLINE": "1"}
    return repo


class Library:
    def __init__(self, name, settings, clones, cache):
        self.tests, self.core, self.leaf = settings["tests"], settings["core"], settings["leaf"]
        self._source, self._revision = clones / name, settings["revision"]
        self._folder = cache / f"{name}-{self._revision}"
        self._folder.mkdir(parents=True, exist_ok=True)

    def clone(self, purpose):
        return clone(self._source, self._revision, self._folder / purpose)

    def clone_with_baselines(self, purpose):
        return clone(self._folder / "recorded", "origin/benchmark", self._folder / purpose)

    @cached_property
    def findings(self):
        """The oracle's. They do not depend on baselinekit, so all its versions share them."""
        path = self._folder / "oracle.json"
        if not path.exists():
            repo = self.clone("oracle")
            command = [sys.executable, TOOLS / "oracle.py", path, str(EDITS), *self.tests]
            # Not through the repository, which would give up on it after a quarter of an hour.
            subprocess.run(command, cwd=repo.path, env=repo.env | ONE_THREAD, check=True, capture_output=True)
        return json.loads(path.read_text())
