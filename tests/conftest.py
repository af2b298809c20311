import shutil

import pytest
from hypothesis import settings

from tests import in_process
from tests.support import TWO_MODELS, Repo
from tests.workloads import workload

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
settings.load_profile("repeatable")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever uses a repository is slow."""
    for item in items:
        if {"template", "empty", "warm_zoo"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _commands_in_this_process():
    with in_process.Commands() as Repo.call:
        yield


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    return Repo.new(tmp_path_factory.mktemp("template") / "repo", TWO_MODELS).adopt()


@pytest.fixture
def repo(template, tmp_path):
    """Two NumPy models, `a` and `b`, with committed baselines and the hooks installed."""
    return template.copy(tmp_path / "repo")


@pytest.fixture
def empty(tmp_path):
    """A repository with no commit, and a folder for fixtures."""
    repo = Repo.new(tmp_path / "repo")
    (repo.path / "baselines/fixtures").mkdir(parents=True)
    return repo


@pytest.fixture(scope="session")
def warm_zoo(tmp_path_factory):
    repo = workload.build(Repo.new(tmp_path_factory.mktemp("zoo") / "repo"))
    shutil.copytree(repo.path / ".git/baselinekit/memo", repo.path / "../memo")
    repo.kit("daemon", "start")
    yield repo
    repo.kit("daemon", "stop")


@pytest.fixture
def zoo(warm_zoo):
    """Eight torch models with a daemon. Its users share one repository, and so one xdist group."""
    yield warm_zoo
    warm_zoo.git("reset", "-q", "--hard")
    warm_zoo.git("clean", "-qfdx")
    shutil.copytree(warm_zoo.path / "../memo", warm_zoo.path / ".git/baselinekit/memo", dirs_exist_ok=True)
