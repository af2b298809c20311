"""Shadows in the loop, and in every command that handles objects."""

import pytest

from tests.support import Repo, needs

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("shadow loop")]
KEY, HALF = "cpu/m/default", "cpu/m/half"
MODEL = """\
def rms_norm(x):
    wide = x.float()
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def chaos(x):
    for _ in range(9):
        x = (3 * x).sin() * 1.5
    return x
"""
BODY = "y = model.rms_norm(case.randn(8, 64))\nreturn {'logits': y, 'state': model.chaos(case.randint(1, 99, 64) / 32)}"
VARIANTS = 'variants={"default": {}, "half": {"dtype": "bfloat16"}}'
REFACTOR = ("model.py", "(3 * x).sin()", "(x + 0.7 * x + 1.3 * x).sin()")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    repo = Repo.new(tmp_path_factory.mktemp("loop") / "repo", {"model.py": MODEL})
    return repo.fixture("m", BODY, VARIANTS, "import model").adopt()


@pytest.fixture
def repo(recorded, tmp_path):
    return recorded.copy(tmp_path / "repo")


def shadow(repo, key=KEY):
    return repo.path / f"baselines/objects/{repo.ref(key)['shadow']}.safetensors"


def judged(repo, *words, **options):
    result = repo.results("verify", *words, code=None, **options)[words[0] if words else KEY]
    return result["verdict"], result["cause"], result["judged_by"]


def test_equal_bits_run_no_shadow_and_variants_share_one(repo, tmp_path):
    assert repo.ref(KEY)["precision"]["errors"]
    assert shadow(repo) == shadow(repo, HALF)
    noting = f"def rms_norm(x):\n    print(file=open('{tmp_path}/runs', 'a'))"
    repo.replace("model.py", "def rms_norm(x):", noting)
    assert judged(repo, KEY) == ("unchanged", None, "bits")
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_refactor_that_the_rule_fails_commits_as_rounding(repo):
    before = repo.store()
    repo.replace(*REFACTOR)
    assert "same logic, other rounding" in repo.commit("Tidy", "-a").text
    assert repo.block() == dict.fromkeys([KEY, HALF], ("unchanged", None))
    assert "same logic, other rounding" in repo.message()
    repo.kit("record", "--all")
    assert repo.store() == before
    repo.write({"baselinekit.toml": "shadow = false\n"})
    assert judged(repo, KEY) == ("changed", None, "rule")


def test_a_change_of_logic_goes_through_the_loop_and_the_history(repo):
    old = shadow(repo)
    repo.replace("model.py", "1e-6", "1e-5")
    blocked = repo.commit("Epsilon", "-a", code=1)
    assert "the logic changed" in blocked.text
    assert "TF32" not in blocked.text
    repo.follow(blocked)
    repo.commit("Epsilon", "-a")
    assert "the logic changed" in repo.message()
    assert repo.results("diff", "HEAD~1", "--html", "../page.html")[KEY]["cause"] == "logic"
    repo.kit("gc")
    assert not old.exists()
    assert shadow(repo).exists()
    repo.commit("Collect")
    repo.assert_true()


def test_a_loss_of_precision_names_the_function(repo):
    repo.replace("model.py", "wide = x.float()", "wide = x.bfloat16()")
    said = repo.kit("verify", code=1).stdout
    assert said.count("less precise: `rms_norm` now runs in bfloat16") == 2
    assert "x less precise" in said
    assert judged(repo, KEY) == ("changed", "precision", "shadow")


def test_a_stated_tolerance_outranks_the_shadow(repo):
    repo.fixture("m", BODY, "tolerance=baselinekit.Tolerance(atol=9)", "import model")
    repo.kit("record", "--reason", "loose")
    repo.replace("model.py", "1e-6", "1e-5")
    assert judged(repo) == ("unchanged", "logic", "tolerance")


def test_an_edit_that_brings_rounding_into_the_shadow_loses_it_and_is_not_called_logic(repo):
    repo.fixture(
        "m", "return model.rms_norm(case.randn(8, 64)) * 1.1", imports="import model, safetensors.torch as st"
    )
    repo.kit("record", "--reason", "short")
    repo.replace(
        "baselines/fixtures/m.py",
        "* 1.1",
        "* 1.1 + st.load(st.save({'x': (x := case.randn(8, 64) * 9.9)}))['x'] - x",
    )
    assert judged(repo) == ("changed", None, "rule")


def test_a_ref_gains_its_shadow_without_a_reason(empty):
    empty.write({"model.py": MODEL, "baselinekit.toml": "shadow = false\n"})
    empty.fixture("m", BODY, imports="import model").adopt()
    before = empty.ref(KEY)
    assert "shadow" not in before
    assert "switched off" in empty.kit("status").stdout
    empty.write({"baselinekit.toml": ""})
    assert "1 shadow recorded" in empty.kit("record", "--all").stdout
    empty.kit("record")
    assert ("shadow" in empty.ref(KEY), empty.ref(KEY)["sha256"]) == (True, before["sha256"])
    empty.commit("Add shadows", "-a")
    assert empty.block() == {KEY: ("unchanged", None)}
    empty.assert_true()


def test_a_shadow_cannot_be_dropped_by_hand_and_a_lost_one_is_named_and_restored(repo):
    shadow(repo).unlink()
    assert shadow(repo).name in repo.kit("verify", "--store-only", code=1).text
    repo.kit("record", "--all")
    assert repo.git("status", "--porcelain") == ""
    repo.edit_ref(KEY, format=1, shadow=None, precision=None)
    assert "without a reason" in repo.commit("Drop", "-a", code=1).text


def test_a_bundle_carries_shadows_and_mv_keeps_them(repo):
    old = shadow(repo)
    repo.kit("verify", "--bundle", "../same.zip")
    repo.kit("record", "--from", "../same.zip", "--force", "--reason", "again")
    assert shadow(repo) == old
    repo.replace("model.py", "1e-6", "1e-3")
    repo.kit("verify", "--bundle", "../b.zip", code=1)
    assert repo.results("record", "--from", "../b.zip", "--reason", "far")[KEY]["cause"] == "logic"
    assert shadow(repo) != old
    repo.kit("mv", "m", "n")
    repo.replace("baselines/fixtures/m.py", '"m"', '"n"')
    repo.replace(*REFACTOR)
    assert judged(repo, "cpu/n/default") == ("unchanged", "rounding", "shadow")


@pytest.mark.parametrize("factor", [1, 1.0001])
def test_a_new_platform_is_compared_with_its_siblings(repo, factor):
    repo.write({"baselinekit.toml": "[platforms.cpu-plain]\nenv = {ATEN_CPU_CAPABILITY = 'default'}\n"})
    body = BODY.replace("8, 64)", f"8, 64, mean=0 if case.platform == 'cpu' else {factor - 1})")
    repo.fixture("m", body, f"{VARIANTS}, platforms=['cpu', 'cpu-plain']", "import model")
    assert any("their shadows differ" in each for each in repo.json("record")["warnings"]) == (factor != 1)


@needs("git-lfs")
def test_a_shadow_goes_into_lfs(empty):
    empty.git("lfs", "install", "--local", "--skip-repo")
    empty.write({"model.py": MODEL, "baselinekit.toml": "lfs = true\n"})
    empty.fixture("m", BODY, imports="import model").adopt()
    assert shadow(empty).name in empty.git("lfs", "ls-files")
    empty.replace(*REFACTOR)
    assert "other rounding" in empty.commit("Tidy", "-a").text


def test_a_device_without_float64_says_so():
    from baselinekit.worker import devices

    assert not devices.has_float64("mps")
    assert devices.has_float64("cuda:1")


def test_record_renews_the_shadow_of_a_variant_whose_bits_did_not_move(repo):
    before = repo.ref(HALF)
    repo.replace("model.py", "1e-6", "1e-5")
    assert judged(repo, HALF) == ("changed", "logic", "shadow")
    assert repo.verdicts("record", "--reason", "epsilon") == {KEY: "changed", HALF: "changed"}
    assert repo.ref(HALF)["sha256"] == before["sha256"]
    assert shadow(repo, HALF) == shadow(repo)
    repo.replace("model.py", "1e-5", "1e-6")
    repo.kit("record")
    assert repo.ref(HALF) == before
