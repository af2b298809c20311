"""Version 0.2.0 stored tests' text, named outputs by private keys, and left ties to float64's rounding."""

import pytest

from tests.support import CHECKOUT, Repo

KEYS = [f"cpu/tests/test_a/test_{name}/default" for name in ("decode", "login", "pay", "ranks")]
DECODE, LOGIN, PAY, RANKS = KEYS
TOKEN = "invented-9c41e07b2"


@pytest.fixture
def old(empty):
    empty.git("clone", "-q", "-b", "main", CHECKOUT / "tests/release-0.2.0/suite.bundle", "../old")
    repo = Repo(empty.path.with_name("old"))
    repo.env["HUB_KEY"] = TOKEN
    return repo.write({"private/staff.csv": "name,pay\nQuackenbush,81234.5\nFizzlewick,70321.25\n"})


def test_its_store_verifies_also_where_rounding_has_moved_the_bits(old):
    assert old.verdicts("verify") == dict.fromkeys(KEYS, "unchanged")
    old.replace("library.py", "scores * 1.1", "scores * 1.1 + 1 - 1")
    assert old.results("verify", RANKS)[RANKS]["cause"] == "rounding"


def test_it_hides_no_change(old):
    for before, after in (
        ("tabby", "black"),
        ("/ 12", "/ 13"),
        ("x * 2", "x * 3"),
        ("a + b", "a - b"),
    ):
        old.replace("library.py", before, after)
    assert old.verdicts("verify", code=1) == dict.fromkeys(KEYS, "changed")


def test_record_takes_its_text_out_and_needs_no_reason(old):
    old.kit("record", "--all")
    stored = "".join(map(str, old.store().values()))
    assert [text for text in ("tabby", "Quackenbush", TOKEN) if text in stored] == []
    old.git("commit", "-m", "Upgrade")
    assert old.verdicts("verify") == dict.fromkeys(KEYS, "unchanged")
