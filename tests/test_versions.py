"""The oldest versions that we declare, and what happens on older ones."""

import re

import pluggy
import pytest

from baselinekit import versions
from tests.support import CHECKOUT, Repo


def test_the_metadata_and_the_manual_state_the_versions_that_are_checked():
    for package, version in versions.OLDEST.items():
        assert f'"{package}>={version}"' in (CHECKOUT / "pyproject.toml").read_text()
        assert f"| {package} | {version} |" in (CHECKOUT / "docs/reference/compatibility.md").read_text()


@pytest.mark.parametrize(
    ("version", "will_do"),
    [("2.3.1+cpu", False), ("1.13", False), ("2.4.0a0+git1", True), ("2.10.0", True), ("unknown", True)],
)
def test_versions_are_compared_as_numbers(version, will_do):
    assert (versions.why_too_old("it", "torch", version) == "") is will_do


def older(repo, package, version):
    """The variables under which the installer's record says that this version is installed."""
    repo.write(
        {f"../{package}/{package}-{version}.dist-info/METADATA": f"Name: {package}\nVersion: {version}\n"}
    )
    return {"PYTHONPATH": str(repo.path.parent / package)}


def test_a_command_says_which_feature_needs_which_version(empty):
    empty.fixture("a", "return 1.5")
    said = empty.kit("record", env=older(empty, "torch", "2.3.1"), code=2).stderr
    assert "measuring fixtures needs torch 2.4 or newer, and this environment has 2.3.1" in said
    empty.write({"baselinekit.toml": "tests = ['tests']\n", "tests/test_a.py": "def test_a():\n    pass\n"})
    for package, version in (("torch", "2.3.1"), ("pytest", "6.2.5"), ("pluggy", "1.0.0")):
        said = empty.kit("record", env=older(empty, package, version), code=2).stderr
        assert re.search(f"running tests as keys needs {package} .* has {version}", said)


@pytest.mark.slow
@pytest.mark.skipif(not pluggy.__version__.startswith("1.0."), reason="`make versions` runs it on pluggy 1.0")
def test_the_plugin_switches_itself_off_under_an_old_pluggy(tmp_path):
    tests = "def test_plain():\n    pass\n\n\ndef test_named(baseline):\n    baseline(y=1)\n"
    repo = Repo.new(tmp_path / "repo", {"test_a.py": tests, "baselinekit.toml": "tests = ['test_a.py']\n"})
    said = repo.run("python", "-m", "pytest", code=1).stdout
    assert "1 passed, 1 error" in said
    assert "the `baseline` fixture needs pluggy 1.2 or newer" in said
    assert "--baselines needs pluggy 1.2" in repo.run("python", "-m", "pytest", "--baselines", code=4).stderr
    assert "running tests as keys needs pluggy 1.2" in repo.kit("record", code=2).stderr
