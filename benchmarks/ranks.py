"""Parallel layouts, held to one device by `agree=True`.

No bug has a baseline. Each runs on two ranks, in the same code as a correct layout that raises no alarm.
"""

import re
import sys
from pathlib import Path
from statistics import median

from baselinekit.processes.hardware import other_kernels
from benchmarks.measuring import ONE_THREAD, Edits, all_hooks, seconds
from tests.support import CHECKOUT, Repo

DTYPES = ("float32", "bfloat16")
LAYOUTS = ("ddp", "ddp_with_hook", "fsdp", "dtensor", "by_hand", "pipeline")
BUGS = [
    ("DDP", "ddp", "divided twice", "The gradients are divided by the number of ranks twice"),
    ("DDP", "ddp", "mean of ranks", "A mean of the ranks' means, which have different numbers of tokens"),
    ("DDP", "ddp", "around the wrapper", "The forward pass calls `.module`, so nothing is reduced"),
    ("DDP", "ddp", "same rows", "Every rank reads the same rows"),
    ("DDP", "ddp_with_hook", "hook sums", "A communication hook sums and does not average"),
    ("Accumulation", "ddp", "mean of micro-batches", "A mean of the micro-batches' means"),
    ("Accumulation", "ddp", "never synced", "`no_sync` also covers the last micro-batch"),
    ("Accumulation", "fsdp", "zeroed between", "The gradients are zeroed between micro-batches"),
    ("FSDP", "fsdp", "root not sharded", "A parameter outside every `fully_shard` is not reduced"),
    ("FSDP", "fsdp", "divide factor", "One block has a wrong divide factor"),
    ("FSDP", "fsdp", "mean of ranks", "A mean of the ranks' means"),
    ("Tensor", "by_hand", "input not reduced", "The gradient of a column-parallel input is not reduced"),
    ("Tensor", "by_hand", "reduced twice", "A row-parallel output is reduced again on the way back"),
    ("Tensor", "by_hand", "bias on each", "A row-parallel bias is added on every rank"),
    ("Tensor", "by_hand", "norms not reduced", "The gradients of sequence-parallel norms are not reduced"),
    ("Pipeline", "pipeline", "tied not reduced", "Tied embeddings are not reduced between the stages"),
    ("Pipeline", "pipeline", "other order", "One stage takes the backward passes in another order"),
    ("Pipeline", "pipeline", "not scaled", "The loss is not scaled by the number of micro-batches"),
    ("Clipping", "ddp", "clipped early", "Gradients are clipped before they are complete"),
    ("Clipping", "fsdp", "norm of shard", "Each rank clips by the norm of its own shards"),
    ("Clipping", "by_hand", "copies counted", "The norm counts a replicated parameter once for each rank"),
    ("Clipping", "pipeline", "norm of stage", "Each stage clips by its own norm"),
]
ROUNDS = 3
SMALL_KEY = """\
import baselinekit
from parallel import Net, ddp


@baselinekit.fixture(ranks=2)
def step(case):
    return ddp(case.init_weights(Net()), case.randn(4, 6, 8), case.randn(4, 6, 8), case.randint(0, 2, (4, 6)))
"""
SAME_STEP = """\
import torch
from parallel import Net, ddp

torch.distributed.init_process_group("gloo")
ddp(Net(), torch.randn(4, 6, 8), torch.randn(4, 6, 8), torch.randint(0, 2, (4, 6)))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""
# torchrun's own store listens on every interface, so its launcher is given one on loopback.
TORCHRUN = """\
import socket, torch.distributed as dist
from torch.distributed.elastic.rendezvous import static_tcp_rendezvous
from torch.distributed.run import main

listener = socket.create_server(("127.0.0.1", 0))
port, descriptor = listener.getsockname()[1], listener.detach()
static_tcp_rendezvous.TCPStore = lambda *args, **kwargs: dist.TCPStore(*args, **kwargs, master_listen_fd=descriptor)
main(["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1", "step.py"])
"""


def variant_of(layout, bug):
    return f"{layout}-{bug.replace(' ', '-')}"


def project(folder, variants, ranks):
    """A fixture for each dtype, whose first variant runs without ranks."""
    lines = ["import baselinekit", "from layouts import step"]
    for dtype in DTYPES:
        typed = {
            name: {**each, "dtype": dtype}
            for name, each in {"single": {"layout": "single"}, **variants}.items()
        }
        lines.append(f"baselinekit.fixture({dtype!r}, variants={typed!r}, ranks={ranks!r}, agree=True)(step)")
    files = {"layouts.py": Path(__file__).with_name("layouts.py").read_text()}
    repo = Repo.new(folder / "repo", {**files, "baselines/fixtures/steps.py": "\n".join(lines) + "\n"})
    repo.git("add", "-A")
    repo.kit("init")
    return repo


def disagreeing(answer):
    errors = [each for each in answer["results"] if each["verdict"] in ("error", "unmeasured")]
    assert not errors, errors
    return set(re.findall(r"(cpu/\S+) does not agree", str(answer["problems"])))


def of_bugs(folder):
    variants = {variant_of(layout, bug): {"layout": layout, "bug": bug} for _, layout, bug, _ in BUGS}
    repo = project(folder, variants, dict.fromkeys(variants, 2))
    stopped = disagreeing(repo.json("verify", "--jobs", "6", code=None))  # Three keys side by side.
    for area, layout, bug, what in BUGS:
        keys = [f"cpu/{dtype}/{variant_of(layout, bug)}" for dtype in DTYPES]
        yield f"{area}: {what}", *("stopped" if key in stopped else "MISSED" for key in keys)


def of_correct_layouts(folder):
    ranks = {f"{layout}-{count}": count for layout in LAYOUTS for count in (1, 2, 4)}
    repo = project(folder, {name: {"layout": name.partition("-")[0]} for name in ranks}, ranks)
    recorded = repo.json("record", code=None)
    elsewhere = repo.json("verify", code=None, env=other_kernels())
    keys = [each["key"] for each in recorded["results"]]
    for what, among in (
        ("alarms", disagreeing(recorded)),
        ("without a shadow", {key for key in keys if not repo.ref(key).get("shadow")}),
        (
            "alarms under other kernels",
            disagreeing(elsewhere)
            | {each["key"] for each in elsewhere["results"] if each["verdict"] != "unchanged"},
        ),
        ("other bits under other kernels", {each["key"] for each in elsewhere["results"] if each["drift"]}),
    ):
        counts = (
            f"{sum(f'/{dtype}/' in key for key in among)} of {len(keys) // len(DTYPES)}" for dtype in DTYPES
        )
        yield f"Correct layouts on 1, 2 and 4 ranks: {what}", *counts


def of_the_hook(folder):
    files = {"parallel.py": (CHECKOUT / "examples/parallel.py").read_text(), "step.py": SAME_STEP}
    repo = Repo.new(folder / "repo", {**files, "baselines/fixtures/small.py": SMALL_KEY}).adopt()
    edit, ours, theirs = Edits(repo, "parallel.py", "data_parallel_step"), [], []
    for _ in range(ROUNDS):
        edit()
        ours.append(seconds(all_hooks, repo))
        theirs.append(
            seconds(repo.run, sys.executable, "-c", TORCHRUN, env={**ONE_THREAD, "GLOO_SOCKET_IFNAME": "lo"})
        )
    edit()
    assert repo.ran("check") == {"cpu/step/default"}
    hook, torchrun = median(ours), median(theirs)
    yield "The cold hook, against `torchrun`", f"{hook:.1f} s and {torchrun:.1f} s: {hook / torchrun:.2f}", ""


def rows(folder):
    yield "Case", *DTYPES
    for part in (of_correct_layouts, of_bugs, of_the_hook):
        yield from part(folder / part.__name__)
