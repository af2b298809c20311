import pytest

from tests.support import CHECKOUT, A, Repo, needs

REF = f"baselines/refs/{A}.json"


def rewrite(change):
    return lambda repo: repo.object(A).write_bytes(change(repo.object(A).read_bytes()))


def pointer(repo):
    repo.object(A).write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{repo.ref(A)['sha256']}\nsize 9\n"
    )


@pytest.mark.parametrize(
    ("damage", "said", "cure"),
    [
        (rewrite(lambda data: data[:-1] + bytes([data[-1] ^ 1])), "is corrupt", "record --all"),
        (rewrite(lambda data: data[:-4]), "is truncated", "record --all"),
        (rewrite(lambda data: data[:20]), "is truncated", "record --all"),
        (lambda repo: repo.object(A).unlink(), "is missing", "record --all"),
        (pointer, "LFS pointer", "git lfs pull"),
        (
            lambda repo: repo.write({REF: "<<<<<<< ours\n{}\n=======\n>>>>>>> theirs\n"}),
            "conflict markers",
            "git checkout",
        ),
        (lambda repo: repo.write({REF: "[" * 100_000}), "not a valid ref", "git checkout"),
        (
            lambda repo: repo.write({"baselines/footprints/a.txt": "<<<<<<< ours\n"}),
            "no fact",
            "baselinekit record",
        ),
        (
            lambda repo: (repo.path / "baselines/footprints/a.txt").unlink(),
            "no footprint",
            "baselinekit record",
        ),
    ],
)
def test_each_kind_of_damage_is_named_with_its_cure_and_record_mends_it(repo, damage, said, cure):
    before = repo.store()
    damage(repo)
    [problem] = repo.json("verify", "--store-only", code=1)["problems"]
    assert said in problem
    assert cure in problem
    repo.kit("verify", code=1)
    repo.kit("record", "--all")
    assert repo.store() == before


@pytest.mark.parametrize(("path", "old"), [(REF, '"format": 4'), ("baselines/footprints/a.txt", "format 3")])
def test_a_newer_format_is_named_and_never_overwritten(repo, path, old):
    repo.replace(path, old, old[:-1] + "9")
    before = repo.store()
    for words in (["verify", "--store-only"], ["record", "--all"]):
        said = repo.kit(*words, code=1).stderr
        assert f"has format 9, and this baselinekit reads format {old[-1]}. Upgrade" in said
    assert repo.store() == before


def test_record_folds_an_older_store_and_says_when_replaced_objects_outnumber_the_rest(repo):
    rules = [
        line for line in repo.read("baselines/.gitattributes").splitlines(True) if "generated" not in line
    ]
    repo.write({"baselines/.gitattributes": "".join(rules)})
    repo.write({f"baselines/objects/{digit * 64}.safetensors": "" for digit in "01"}).commit_unhooked("Older")
    repo.scale("a", 3)
    assert "baselinekit gc" not in repo.kit("record", "--reason", "three").text
    repo.commit_unhooked("Three")
    assert "holds 3 replaced objects" in repo.kit("record").text
    repo.kit("gc")
    assert "replaced" not in repo.kit("record").text
    for path in (REF, repo.object(A), "baselines/footprints/a.txt"):
        assert (
            repo.git("check-attr", "linguist-generated", "gitlab-generated", "--", path).count(": set") == 2
        )
    assert "unspecified" in repo.git("check-attr", "linguist-generated", "baselines/fixtures/a.py")


def test_gc_removes_nothing_while_a_ref_is_unreadable(repo):
    repo.write({REF: "{"}).commit_unhooked("Break")
    before = repo.store()
    assert "nothing was changed" in repo.kit("gc", code=1).stderr
    assert repo.store() == before


def test_a_full_object_past_the_limit_is_refused_with_the_ways_out(empty):
    empty.write({"baselinekit.toml": "max_object_mb = 1\n"}).fixture(
        "c", "return case.draw.normal(300_000)", "store='full'"
    )
    said = empty.kit("record", code=1).stdout
    assert all(words in said for words in ("1.2 MB", "sketches", "max_object_mb", "lfs = true"))
    assert empty.store() == {}


@needs("git-lfs")
def test_lfs_is_an_opt_in_for_full_objects(empty):
    empty.git("lfs", "install", "--skip-repo")
    empty.write({"baselinekit.toml": "lfs = true\n", "model_a.py": "SCALE = 1\n"})
    empty.fixture(
        "a", "return case.draw.normal(300_000) * model_a.SCALE", "store='full'", "import model_a"
    ).adopt()
    empty.change("a", 2)
    assert empty.object(A).stat().st_size > 1_200_000
    assert empty.git("cat-file", "blob", f"HEAD:{empty.object(A).relative_to(empty.path)}").startswith(
        "version https://git-lfs"
    )
    empty.kit("gc")
    assert empty.results("diff", "HEAD~")[A]["tensors"][0]["sketch"] is False
    empty.assert_true()


def test_the_store_and_history_of_format_1_still_open(empty):
    """tests/format1/ is what the first release wrote. It must never be made anew."""
    empty.git("clone", "-q", "-b", "main", CHECKOUT / "tests/format1/history.bundle", "../old")
    old = Repo(empty.path.with_name("old"))
    assert set(old.verdicts("verify", env={"CUDA_VISIBLE_DEVICES": ""}).values()) == {
        "unchanged",
        "unmeasured",
    }
    old.kit("audit")
    log = [(row["key"], row["verdict"], row["reason"]) for row in old.json("log")["results"]]
    assert {
        (A, "changed", 'three, "as in #1"\nand 数'),
        ("cpu/b/default", "removed", "renamed to renamed/b"),
    } <= set(log)
    assert old.json("message", "HEAD~2")[A]["reason"] == 'three, "as in #1"\nand 数'
    tensors = {tensor["name"]: tensor for tensor in old.json("show", "cpu/kinds/default")["tensors"]}
    assert (tensors["large"]["sketch"], tensors["text"]["first_values"]) == (True, "naïve")
    assert old.results("diff", "HEAD~3")[A]["tensors"][0]["relative_error"] == pytest.approx(0.5)
    old.scale("a", 4)
    assert (
        old.verdicts("record", "--from", CHECKOUT / "tests/format1/scale-4.zip", "--reason", "four")[A]
        == "changed"
    )
