"""One public library for `suites`: its clones, and what is cached of it."""

import json
import os
import shutil
import subprocess
import sys
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import tomlkit

from benchmarks.measuring import ONE_THREAD
from tests.support import CHECKOUT, Repo

TOOLS = Path(__file__).with_name("suite_tools")
EDITS = 33


def digest_of(*values):
    return sha256(repr(values).encode()).hexdigest()[:12]


def contents(*paths):
    return [path.read_bytes() for path in sorted(paths)]


def configure(repo, **settings):
    name = "baselinekit.toml" if (repo.path / "baselinekit.toml").exists() else "pyproject.toml"
    document = tomlkit.parse(repo.read(name))
    document.get("tool", {}).get("baselinekit", document).update(settings)
    repo.write({name: tomlkit.dumps(document)})


def keys_with_baselines(repo):
    refs = repo.path / "baselines" / "refs"
    return {str(path.relative_to(refs)).removesuffix(".json") for path in refs.rglob("*.json")}


class Library:
    def __init__(self, name, settings, clones, cache):
        self.name, self.tests = name, settings["tests"]
        self.left_out, self.refactors = settings.get("left_out", {}), settings.get("refactors", [])
        self._source = clones / name
        self._packages = [clones / folder / "site-packages" for folder in ("deps", f"deps-{name}")]
        revision = Repo(cache / "git").run("git", "rev-parse", "HEAD", cwd=self._source).stdout
        self._shared = cache / f"{name}-{digest_of(revision, self.tests)}"
        self._own = self._shared / CHECKOUT.name
        self._own.mkdir(parents=True, exist_ok=True)
        self.survivors = self._own / "survivors.json"

    def _repo(self, purpose):
        repo = Repo(self._own / purpose)
        paths = os.pathsep.join(map(str, [repo.path / "src", repo.path, *self._packages]))
        # kornia imports ONNX Runtime, whose reports of usage need a thread, which would rule templates out.
        repo.env |= {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}
        return repo

    def clone(self, purpose):
        repo = self._repo(purpose)
        shutil.rmtree(repo.path, ignore_errors=True)
        repo.path.mkdir()
        repo.git("clone", "-q", "--shared", self._source, ".")
        return repo

    def guard(self, repo, tests, **settings):
        repo.kit("init", "--tests", *tests)
        configure(repo, jobs=int(os.environ.get("JOBS", 0)), **settings)
        (self._own / f"{repo.path.name}.log").write_text(repo.kit("record").text)
        repo.commit_unhooked("Guard the tests")
        return repo

    @cached_property
    def findings(self):
        """The oracle's. They do not depend on baselinekit, so all its versions share them."""
        path = self._shared / "oracle.json"
        if not path.exists():
            repo = self.clone("oracle")
            command = [sys.executable, TOOLS / "oracle.py", path, str(EDITS), *self.tests]
            # Not through the repository, which would give up on it after a quarter of an hour.
            subprocess.run(command, cwd=repo.path, env=repo.env | ONE_THREAD, check=True, capture_output=True)
        return json.loads(path.read_text())

    @cached_property
    def recorded(self):
        """It is recorded again whenever baselinekit's source has changed."""
        stamp = self._own / "recorded.stamp"
        version = digest_of(contents(*(CHECKOUT / "baselinekit").rglob("*.py")))
        if not stamp.exists() or stamp.read_text() != version:
            stamp.unlink(missing_ok=True)
            self.guard(self.clone("recorded"), self.tests)
            stamp.write_text(version)
        repo = self._repo("recorded")
        repo.git("reset", "-q", "--hard")
        return repo

    def times(self, repo, action):
        """The notes that `time_of_tests` makes during the action."""
        path = self._own / "times.jsonl"
        path.write_text("")
        # It must look installed, since a key never sees PYTEST_PLUGINS.
        repo.write(
            {
                "../plugin/time_of_tests-0.dist-info/METADATA": "Name: time_of_tests\nVersion: 0\n",
                "../plugin/time_of_tests-0.dist-info/entry_points.txt": "[pytest11]\ntimes = time_of_tests\n",
                "../plugin/time_of_tests.py": (TOOLS / "time_of_tests.py").read_text(),
            }
        )
        repo.env |= {
            "PYTHONPATH": f"{repo.env['PYTHONPATH']}{os.pathsep}{self._own / 'plugin'}",
            "LATE_IMPORTS": " ".join(self.findings["late_imports"]),
            "TIMES": str(path),
        }
        action()
        return list(map(json.loads, path.read_text().splitlines()))

    @cached_property
    def under_pytest(self):
        repo = self.clone("plain")
        command = (sys.executable, "-m", "pytest", "-q", "--no-cov", *self.tests)
        return self.times(repo, lambda: repo.run(*command, env=ONE_THREAD, code=None))
