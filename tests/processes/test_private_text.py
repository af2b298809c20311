"""No text of an unedited test reaches the repository, and a change to it is still caught."""

import base64
import re

import pytest

from baselinekit import read_baseline
from baselinekit.model.checks import check_of
from baselinekit.store import quotes, texts
from tests.support import Repo

SECRET = "invented-9c41e07b2"


@pytest.mark.parametrize(
    ("stored", "kind"),
    [
        (f"it raised ConnectionError: {SECRET}", "raised ConnectionError"),
        (f"pytest skipped it: {SECRET}", "pytest skipped it"),
        (f"it does not repeat in a fresh process: {SECRET}", "does not repeat"),
        ("its result call1 is NaN at [0]", "gave NaN or infinity"),
        (SECRET, "failed"),
    ],
)
def test_what_a_release_stored_is_read_as_its_kind(stored, kind):
    assert quotes.kind_of_failure(stored) == quotes.kind_of_failure(kind) == kind
    assert str(quotes.why_no_shadow(f"its shadow failed: {stored}")) == f"its shadow failed: {kind}"


TESTS = """\
import os, pathlib
import pytest, torch

KEY = os.environ.get("HUB_KEY", "none")


class Client(torch.nn.Module):
    def forward(self, x, **more):
        return {"y": x * 2, "label": "a tabby cat", **more}


def test_error():
    raise ConnectionError(KEY)

def test_skip():
    pytest.skip(f"no access with {KEY}")

def test_variable():
    os.path.exists(f"cache/{KEY}.json")
    Client()(torch.randn(3), header=f"Bearer {KEY}")

def test_file():
    file = pathlib.Path(".env")
    Client()(torch.randn(3), header=file.read_text()[4:] if file.exists() else "")

def test_name():
    Client()(torch.randn(3), **({} if KEY == "none" else {KEY: 1.0}))

@pytest.mark.parametrize("key", ["none", KEY] if KEY != "none" else ["none"])
def test_id(key):
    Client()(torch.randn(3))
"""
IN_THE_SHADOW = """
    total = (case.randn(64) / 3).sum().item()
    assert total == float(np.float32(total)), os.environ.get("HUB_KEY")
    return total
"""


def committed(repo):
    return repo.run("sh", "-c", "git cat-file --batch --batch-all-objects | tr -cd '[:print:]'").stdout


@pytest.mark.slow
def test_no_secret_is_committed_and_a_machine_without_it_raises_no_alarm(tmp_path):
    files = {".gitignore": ".env\n", ".env": "KEY=other-77aa31f0", "tests/test_a.py": TESTS}
    repo = Repo.new(tmp_path / "repo", files).fixture("shadowed", IN_THE_SHADOW)
    repo.env["HUB_KEY"] = SECRET
    repo.git("add", "-A")
    repo.kit("init", "--tests", "tests")
    said = repo.kit("record").text
    repo.commit("Guard the tests")
    assert f"it raised ConnectionError: {SECRET}" in said
    assert "some parameters of tests/test_a/test_id get no baseline" in said
    assert "raised ConnectionError\n" in repo.footprint("tests/test_a/test_error")
    assert SECRET not in committed(repo)
    assert "77aa31f0" not in committed(repo)
    assert "a tabby cat" not in "".join(map(str, repo.store().values()))
    elsewhere = repo.clone("elsewhere")
    elsewhere.env["HUB_KEY"] = "another-5d1f88c3a"
    assert "changed" not in elsewhere.verdicts("verify").values()


LOADER = """\
import base64, csv, os, subprocess
import torch

def rows():
    return list(csv.DictReader(open("private/staff.csv")))

def pay():
    return {row["name"]: torch.tensor(float(row["pay"])) for row in rows()}

def login():
    secret = os.environ["DB_PASSWORD"]
    return {"shapes": secret, "encoded": base64.b32encode(secret.encode()), "account": 4111111111111111}

def decode(ids):
    return {"label": "a tabby cat", "scores": ids * 1.5}

def stamp(x):
    commit = subprocess.run("git rev-parse --short HEAD", shell=True, capture_output=True, text=True).stdout
    return x * 2, f"build {commit}"
"""
TESTS_OF_LOADER = {
    "tests/test_a.py": """\
import torch, loader

def test_decode():
    loader.decode(torch.ones(2))

def test_pay():
    loader.pay()

def test_login():
    loader.login()

def test_stamp():
    loader.stamp(torch.ones(2))
""",
    "tests/test_b.py": """\
import pytest, torch, loader

@pytest.mark.parametrize("name", ["nobody", *(row["name"] for row in loader.rows())])
def test_each(name):
    loader.decode(torch.ones(len(name)))
""",
}
PASSWORD, DECODE = "correcthorse", "cpu/tests/test_a/test_decode/default"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    files = {".gitignore": "private/\n__pycache__\n", "loader.py": LOADER, **TESTS_OF_LOADER}
    files["private/staff.csv"] = "name,pay\nQuackenbush,81234.5\nMc.Fizzlewick,70321.25\n"
    files["baselinekit.toml"] = "tests = ['tests']\n"
    repo = Repo.new(tmp_path_factory.mktemp("text") / "repo", files)
    repo.env["DB_PASSWORD"] = PASSWORD
    repo.commit_unhooked("Start")
    repo.kit("record")
    repo.commit("Add baselines")
    return repo


@pytest.fixture
def suite(recorded, tmp_path):
    repo = recorded.copy(tmp_path / "repo")
    repo.env["DB_PASSWORD"] = PASSWORD
    return repo


@pytest.mark.slow
@pytest.mark.xdist_group("text")
class TestChecks:
    def test_no_text_is_stored_and_keys_name_outputs_only_where_nothing_private_was_read(self, suite):
        stored = "".join(map(str, [*suite.store(), *suite.store().values()]))
        encoded = base64.b32encode(PASSWORD.encode()).decode()
        private = [PASSWORD, encoded, "4111111111111111", "Quackenbush", "Fizzlewick", "a tabby cat"]
        assert [text for text in private if text in stored] == []
        outputs = read_baseline(DECODE, path=suite.path)
        assert (sorted(outputs), outputs["loader.decode().label"]) == (
            ["loader.decode().label", "loader.decode().scores"],
            check_of("a tabby cat"),
        )
        assert "cpu/tests/test_b/test_each/nobody" in suite.verdicts("verify")

    def test_later_commits_and_another_password_are_no_change(self, suite):
        suite.replace("loader.py", "ids * 1.5", "1.5 * ids")
        suite.commit_unhooked("Tidy")
        suite.env["DB_PASSWORD"] = "batterystaple"
        assert set(suite.verdicts("verify").values()) == {"unchanged"}

    def test_an_edit_to_the_text_is_stopped_and_the_terminal_alone_shows_both(self, suite, tmp_path):
        suite.replace("loader.py", "a tabby cat", "a tiger")
        suite.replace("loader.py", "b32encode", "b64encode")
        said = suite.kit("verify", "--markdown", tmp_path / "report", code=1).text
        assert "loader.decode().label has other text: was 'a tabby cat', is 'a tiger'" in said
        assert re.search(r"changed +cpu/tests/test_a/test_login/default", said)
        suite.kit("record", "--reason", "Other words")
        for text in ((tmp_path / "report").read_text(), "".join(map(str, suite.store().values()))):
            assert "has other text" in text
            assert "tabby" not in text
            assert "tiger" not in text

    def test_a_number_under_a_hidden_key_is_still_guarded(self, suite):
        suite.replace("loader.py", 'float(row["pay"])', 'float(row["pay"]) * 1.001')
        assert suite.verdicts("verify", "tests/test_a/test_pay", code=1) == {
            "cpu/tests/test_a/test_pay/default": "changed"
        }


def test_keys_with_one_check_keep_names_of_their_own():
    keys = [f"person{number}" for number in range(2000)]
    renamed = texts.names_without(keys, [f"pay.{key}" for key in keys])
    assert len({check_of(key) for key in keys}) < len(set(renamed.values())) == len(keys)


@pytest.mark.parametrize(
    "statement", ["raise ConnectionError(os.environ['HUB_KEY'])", "return os.environ['HUB_KEY']"]
)
def test_a_failing_key_is_quoted_on_the_terminal_alone(repo, tmp_path, statement):
    repo.fixture("c", "return 'a cat'").kit("record")
    repo.commit("Add c")
    repo.env["HUB_KEY"] = SECRET
    repo.fixture("c", statement)
    assert SECRET in repo.commit("Quote", "-a", code=1).text
    repo.commit("Quote", "-a", "--no-verify")
    assert repo.block()["cpu/c/default"] == ("failing", None)
    repo.fixture("d", "return 1", imports="raise ConnectionError(os.environ['HUB_KEY'])")
    reports = {f"--{kind}": tmp_path / kind for kind in ("markdown", "junit", "html")}
    repo.kit("verify", *(word for pair in reports.items() for word in pair), code=1)
    for text in (committed(repo), *(path.read_text() for path in reports.values())):
        assert "cpu/c/default" in text
        assert SECRET not in text
