"""How often `bench --against` flags a slowdown."""

from statistics import median

from tests.support import Repo

RUNS = 20
KERNEL = "ROUNDS = 10\n\n\ndef kernel(a, b):\n    for _ in range(ROUNDS):\n        c = (a @ b).softmax(-1)\n    return c\n"
BODY = "a, b = case.randn(128, 128), case.randn(128, 128)\nreturn case.timed(lambda: kernel.kernel(a, b))"


def rows(folder):
    repo = (
        Repo.new(folder / "repo", {"kernel.py": KERNEL}).fixture("k", BODY, imports="import kernel").adopt()
    )
    yield "Change", "Runs", "`slower`", "`faster`", "Median ratio"
    for name, rounds in (("20% more work", "12"), ("None", "10  # The same.")):
        repo.write({"kernel.py": KERNEL.replace("10", rounds)})
        found = [repo.json("bench", "--against", "HEAD", code=None)["results"][0] for _ in range(RUNS)]
        verdicts = [row["verdict"] for row in found]
        yield (
            name,
            RUNS,
            verdicts.count("slower"),
            verdicts.count("faster"),
            f"{median(row['ratio'] for row in found):.2f}",
        )
