"""Commands where the disk is full, the lock is taken, or coverage.py's settings lie elsewhere."""

import fcntl
import os
import subprocess

import pytest

from tests.support import MODEL, Repo, model_fixture


def test_a_command_says_that_it_waits_for_the_lock_and_then_goes_on(repo):
    with open(repo.path / ".git/baselinekit/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = repo.start("baselinekit", "gc")
        assert "Waiting for another baselinekit command" in process.stderr.readline()
    process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_full_temporary_folder_is_named_as_the_cause(repo, tmp_path, when):
    (small := tmp_path / "small").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size=1m tmpfs {small} && exec "$@"', "sh"]
    if subprocess.run(["env", *mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs to mount a small file system")
    fill = f"head -c 1040000 /dev/zero > {small}/filler; " if when == "before" else ""
    repo.fixture("c", "return np.ones(4)", imports=f"open('{small}/filler', 'ab').write(bytes(2 << 20))")
    done = repo.run(*mounted, "sh", "-c", f"{fill}baselinekit verify", env={"TMPDIR": str(small)}, code=2)
    assert f"temporary folder {small}: No space left on device" in done.stderr
    assert "set TMPDIR" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "omit"), [("sub/.coveragerc", "old/*"), (".coveragerc", "sub/old/*")])
def test_coverage_goes_by_the_nearest_settings(tmp_path, settings, omit):
    files = {
        settings: f"[run]\nomit = {omit}\n",
        "sub/model_a.py": MODEL,
        "sub/old/model.py": MODEL,
        "sub/baselines/fixtures/a.py": model_fixture("a"),
    }
    repo = Repo.new(tmp_path / "repo[1]", files)
    repo.kit("init", "--no-install", cwd="sub")
    found = repo.json("coverage", "--lcov", "out.lcov", cwd="sub")
    assert [each["file"] for each in found["files"]] == ["sub/model_a.py"]
    assert repo.read("sub/out.lcov").startswith("SF:sub/model_a.py\n")


def test_coverage_py_still_has_the_private_names_that_omit_and_name_files():
    from coverage import Coverage
    from coverage.files import GlobMatcher, relative_directory, set_relative_directory

    settings = Coverage(data_file=None, config_file=False).config
    assert settings.report_omit is None
    assert settings.run_omit == []
    assert GlobMatcher(["/a/*"]).match("/a/b/c.py")
    set_relative_directory()
    assert relative_directory() == os.getcwd() + "/"
