"""Platforms, shards and bundles."""

import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baselinekit.errors import Damage
from baselinekit.store import bundles
from tests.support import A, B, model_fixture

GPU = "cuda/a/default"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

SPEECH = """\
import torch

import baselinekit
import settings


def speech(case):
    model = case.init_weights(torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)))
    return baselinekit.capture(model, case.randn(8, 64) * settings.GAIN[case.key.split("/")[1]])


variants = {"default": {}, "eager": {}, "bfloat16": {"dtype": "bfloat16"}}
for name in ("control", "prototypes"):
    baselinekit.fixture(f"{name}/speech", platforms=["fast", "plain"], variants={v: variants[v] for v in settings.VARIANTS})(speech)
"""
PLATFORMS = """\
[platforms.fast]
device = "cpu"
image = "ci/fast:1"

[platforms.plain]
device = "cpu"
image = "ci/plain:1"
env = { ATEN_CPU_CAPABILITY = "default" }
"""


def test_two_machines_measure_and_a_laptop_commits_twelve_keys(empty):
    def round_trip(settings, *reason):
        empty.write({"settings.py": settings}).commit_unhooked("Work")
        for name, clone in machines.items():
            clone.git("pull", "-q", "--ff-only")
            clone.kit("verify", "--platform", name, "--bundle", f"../{name}.zip", code=1)
        done = empty.kit(
            "record",
            "--from",
            "../fast.zip",
            "--from",
            "../plain.zip",
            *reason,
            env={"PYTHONPROFILEIMPORTTIME": "1"},
        )
        assert " torch" not in done.stderr
        empty.commit("Review cloud baselines")

    empty.write({"baselinekit.toml": PLATFORMS, "baselines/fixtures/speech.py": SPEECH}).kit("init")
    empty.commit_unhooked("Start")
    machines = {name: empty.clone(name) for name in ("fast", "plain")}
    for name, clone in machines.items():
        clone.env |= {"BASELINEKIT_IMAGE": f"ci/{name}:1", "GITHUB_RUN_ID": "4711"}
    round_trip("GAIN = {'control': 1, 'prototypes': 1}\nVARIANTS = ['default', 'eager']\n")
    round_trip(
        "GAIN = {'control': 2, 'prototypes': 1}\nVARIANTS = ['default', 'eager', 'bfloat16']\n",
        "--reason",
        "upgrade",
    )

    verdicts = [verdict for verdict, _ in empty.block().values()]
    assert sorted(verdicts) == ["changed"] * 4 + ["new"] * 4 + ["unchanged"] * 4
    assert 'image ci/plain:1, run 4711, repeated in a fresh process"' in empty.message()
    assert (
        empty.ref("fast/control/speech/default")["sha256"]
        != empty.ref("plain/control/speech/default")["sha256"]
    )
    for clone in machines.values():
        clone.git("pull", "-q", "--ff-only")
        assert sorted(clone.verdicts("verify").values()) == ["unchanged"] * 6 + ["unmeasured"] * 6
        clone.kit("audit")
    empty.kit("audit")
    empty.kit("verify", "--store-only")
    assert "no key was measured" in empty.kit("verify", code=1).stderr


@pytest.fixture
def bundled(repo):
    repo.scale("a", 3)
    repo.kit("verify", "--bundle", "../one.zip", code=1)
    return repo


def refused(repo, *names):
    before = repo.store()
    said = repo.kit("record", *(f"--from=../{name}" for name in names), "--reason", "try", code=1).stderr
    assert repo.store() == before
    return said


def test_a_bundle_needs_a_reason_and_runs_nothing(bundled):
    assert bundled.verdicts("record", "--from", "../one.zip", code=1) == {A: "changed", B: "unchanged"}
    assert bundled.ran("record", "--from", "../one.zip", "--reason", "three") == set()
    bundled.commit("Triple", "-a")
    assert bundled.block() == {A: ("changed", "three"), B: ("unchanged", None)}
    bundled.assert_true()


def test_a_bundle_of_other_files_is_refused_by_name(bundled):
    bundled.scale("b", 1)
    assert "other files than those checked out: model_b.py" in refused(bundled, "one.zip")


def test_a_bundle_from_the_wrong_image_is_refused(bundled):
    bundled.write({"baselinekit.toml": "[platforms.cpu]\nimage = 'ci:2'\n"})
    assert "pinned to ci:2" in refused(bundled, "one.zip")


def test_bundles_at_odds_are_refused(repo):
    repo.fixture("c", "return float(os.environ['GAIN'])")
    for gain in "12":
        repo.kit("verify", "--bundle", f"../{gain}.zip", env={"GAIN": gain}, code=1)
    assert "disagree on cpu/c/default" in refused(repo, "1.zip", "2.zip")


def test_a_key_that_does_not_repeat_is_not_bundled(repo):
    repo.fixture("c", "return np.random.default_rng().random(9)")
    assert repo.verdicts("verify", "--bundle", "../one.zip", code=1)["cpu/c/default"] == "error"
    assert set(repo.results("record", "--from", "../one.zip")) == {A, B}


@pytest.mark.parametrize(
    ("old", "new"), [(A, "cpu/../../../x/default"), ("model_a.py", "../x"), ('"format": 3', '"format": 9')]
)
def test_a_bundle_cannot_reach_outside_the_store(bundled, old, new):
    folder = bundled.path.parent
    with zipfile.ZipFile(folder / "one.zip") as good, zipfile.ZipFile(folder / "bad.zip", "w") as bad:
        for name in good.namelist():
            bad.writestr(
                name,
                good.read(name).replace(old.encode(), new.encode())
                if name == "manifest.json"
                else good.read(name),
            )
    assert "bundle ../bad.zip" in refused(bundled, "bad.zip")


def test_any_damage_to_a_bundle_is_refused_or_harmless(bundled, tmp_path):
    good, refusals = (tmp_path / "one.zip").read_bytes(), []
    expected = bundles.read(tmp_path / "one.zip", tmp_path, 1e6)
    assert str(tmp_path) not in repr(expected)

    @settings(max_examples=400)
    @given(st.integers(0, len(good) - 1), st.integers(1, 255), st.booleans())
    def damage(at, flipped_bits, keeps_the_rest):
        rest = good[at + 1 :] if keeps_the_rest else b""
        (tmp_path / "bad.zip").write_bytes(good[:at] + bytes([good[at] ^ flipped_bits]) + rest)
        try:
            assert bundles.read(tmp_path / "bad.zip", tmp_path, 1e6) == expected
        except Damage:
            refusals.append(at)

    damage()
    assert len(refusals) > 250


@pytest.mark.parametrize(
    "left", [None, model_fixture("b", options="variants={'other': {}}")], ids=["a fixture", "a variant"]
)
def test_a_bundle_carries_a_removal(repo, left):
    file = "baselines/fixtures/b.py"
    repo.write({file: left}) if left else repo.git("rm", "-q", file)
    repo.kit("verify", B, "--bundle", "../one.zip", code=1)
    repo.git("stash")
    assert f"other files than those checked out: {file}" in refused(repo, "one.zip")
    repo.git("stash", "pop")
    assert repo.verdicts("record", "--from", "../one.zip", "--reason", "obsolete") == {B: "removed"}
    assert (repo.ref(B)["sha256"], repo.ref(B)["reason"]) == (None, "obsolete")
    repo.kit("record")
    repo.commit("Drop b", "-a")
    repo.assert_true()


def test_a_key_that_cannot_run_here_is_never_passed_failed_or_pruned(repo):
    repo.write(
        {
            "baselinekit.toml": "[platforms.ipu]\navailable = 'vendor:present'\nprepare = 'vendor:open_device'\n"
        }
    )
    repo.write(
        {
            "vendor.py": "import os\n\ndef present():\n    return 'IPU' in os.environ\n\ndef open_device():\n    return {'sdk': 3}\n"
        }
    )
    options = "platforms=['cpu', 'ipu'], variants={'default': {}, 'big': {}}, exclude={'ipu': ['big']}"
    repo.write({"baselines/fixtures/a.py": model_fixture("a", options=options)}).git("add", "-A")
    repo.kit("record", env={"IPU": "1"})
    repo.commit("Add the IPU")
    key = "ipu/a/default"
    ref = repo.ref(key)
    assert (ref["environment"]["device"], ref["environment"]["sdk"]) == ("ipu", "3")
    assert "ipu/a/big" not in repo.results("list")

    repo.change("a", 3)
    assert (repo.block()[key], repo.ref(key)) == (("unmeasured", None), ref)
    assert repo.json("status")["left_behind"] == {key: A}
    assert "was not pruned" in repo.kit("record", "--prune").stderr
    assert "no key of the platform ipu was measured" in repo.kit("verify", "--platform", "ipu", code=1).stderr
    repo.edit_ref(key, tolerance={"*": {"atol": 9}})
    repo.follow(repo.commit("Loosen by hand", "-a", code=1))
    assert repo.ref(key) == ref
    repo.kit("record", "ipu", "--reason", "catch up", env={"IPU": "1"})
    repo.commit("Catch up")
    assert repo.json("status")["left_behind"] == {}


def test_verify_for_cuda_fails_without_a_gpu(repo):
    repo.write({"baselines/fixtures/a.py": model_fixture("a", options="platforms=['cpu', 'cuda']")}).kit(
        "record", env=NO_GPU
    )
    assert repo.verdicts("verify", env=NO_GPU)[GPU] == "unmeasured"
    for words in ([], ["--platform", "cpu"], ["--shard", "1/9"]):
        assert "no cuda device" in repo.kit("verify", "--platform", "cuda", *words, env=NO_GPU, code=1).stderr


def test_a_fixture_can_pin_another_image_than_its_platform(repo):
    repo.write({"baselinekit.toml": "[platforms.cpu]\nimage = 'ci:1'\n"}).fixture(
        "c", "return 1", "image='special:2'"
    )
    assert repo.ran("record", "--all", env={"BASELINEKIT_IMAGE": "special:2"}) == {"cpu/c/default"}
    assert repo.ran("verify", env={"BASELINEKIT_IMAGE": "ci:1"}) == {A, B}


def test_shards_are_complete_disjoint_and_stable(repo):
    def shards():
        return [set(repo.results("verify", "--shard", f"{at}/3")) for at in (1, 2, 3)]

    repo.fixture("c", "return 1", "variants=baselinekit.matrix(n=range(12))").kit("record")
    before = shards()
    assert sorted(key for shard in before for key in shard) == sorted(repo.results("list"))
    assert all(before)
    repo.fixture("aa", "return 1").kit("record")
    assert [shard - {"cpu/aa/default"} for shard in shards()] == before


def test_keys_run_side_by_side_but_one_at_a_time_on_each_gpu(empty, tmp_path):
    body = f"""
        import time
        mine = {str(tmp_path)!r} + '/gpu' + os.environ['CUDA_VISIBLE_DEVICES']
        os.mkdir(mine)
        open(mine + '-used', 'w')
        while not all(os.path.exists(mine[:-1] + gpu + '-used') for gpu in '35'):
            time.sleep(0.01)
        time.sleep(0.2)
        os.rmdir(mine)
        raise ValueError('had it alone')
    """
    empty.write({"baselinekit.toml": "[platforms.cuda]\navailable = 'os:getpid'\n"})
    empty.fixture("c", body, "platforms=['cuda'], variants=baselinekit.matrix(n=range(4)), timeout=20")
    results = empty.results("verify", "--jobs", "4", env={"CUDA_VISIBLE_DEVICES": "3,5"}, code=1)
    assert ["had it alone" in result["detail"] for result in results.values()] == [True] * 4
