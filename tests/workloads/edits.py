"""Kinds of edit to the workload, each with the models that must run for it, and random ones."""

import ast
import random

from tests.workloads import workload

SHARED = "mlp transformer convnet recurrent scripted"
EVERY = " ".join(workload.MODELS)


def swap(path, old, new):
    return lambda repo: repo.replace(path, old, new)


def put(path, text):
    return lambda repo: repo.write({path: text})


def retarget(repo):
    (repo.path / "data/current.txt").unlink()
    (repo.path / "data/current.txt").symlink_to("v2.txt")


def add_by_force(repo):
    repo.write({"tuning.local": ""}).git("add", "-f", "tuning.local")


# fmt: off
EDITS = {
    "a model's forward": (swap("zoo/mlp.py", "x * self.residual +", "x * self.residual -"), "mlp"),
    "a class attribute": (swap("zoo/mlp.py", "residual = 0.5", "residual = 0.6"), "mlp"),
    "a new overriding method": (swap("zoo/mlp.py", "    def forward", "    def activate(self, x):\n        return x.tanh()\n\n    def forward"), "mlp"),
    "a detach": (swap("zoo/transformer.py", "q @ k.mT", "q.detach() @ k.mT"), "transformer"),
    "a constructor": (swap("zoo/transformer.py", "3 * width)", "3 * width, bias=False)"), "transformer"),
    "a shared layer": (swap("zoo/layers.py", "gelu(x)", "gelu(x, approximate='tanh')"), "mlp transformer"),
    "a shared function": (swap("zoo/layers.py", "EPSILON).sqrt()", "EPSILON)"), "mlp transformer"),
    "a cached function": (swap("zoo/layers.py", "0.5, 1.5", "0.5, 2.5"), "transformer recurrent"),
    "a decorator's wrapper": (swap("zoo/layers.py", "(*args) * 2", "(*args) * 3"), "recurrent"),
    "a default argument": (swap("zoo/layers.py", "power=2", "power=3"), SHARED),
    "a shared class attribute": (swap("zoo/layers.py", "expansion = 2", "expansion = 3"), SHARED),
    "a constant that one model uses": (swap("zoo/constants.py", "GAIN = 1.5", "GAIN = 1.6"), SHARED),
    "a constant that two models use": (swap("zoo/constants.py", "0.01", "0.02"), SHARED),
    "a patch at import time": (swap("zoo/convnet.py", "ACTIVATIONS = ", "torch.randn = torch.rand\nACTIVATIONS = "), "convnet"),
    "a lambda in a table": (swap("zoo/convnet.py", "(1 + x", "(2 + x"), "convnet"),
    "a removed decorator": (swap("zoo/recurrent.py", "@layers.doubled\n", ""), "recurrent"),
    "a generator": (swap("zoo/recurrent.py", "* 0.25", "* 0.35"), "recurrent"),
    "the seed, in the package": (swap("zoo/__init__.py", "manual_seed(0)", "manual_seed(1)"), EVERY),
    "a fixture file": (swap("baselines/fixtures/mlp_fixture.py", '"width": 6', '"width": 7'), "mlp"),
    "a JSON config": (swap("data/transformer.json", "0.35", "0.36"), "transformer"),
    "safetensors weights": (lambda repo: workload.write_weights(repo.path, 1.1), "convnet"),
    "torch.load weights": (lambda repo: workload.write_shift(repo.path, 0.6), "convnet"),
    "a NumPy file": (lambda repo: workload.write_levels(repo.path, 2.1), "recurrent"),
    "a TorchScript method": (swap("zoo/scripted.py", "0.125", "0.25"), "scripted"),
    "a TorchScript helper": (swap("zoo/scripted.py", "1.702", "1.802"), "scripted"),
    "a DataLoader worker's code": (swap("zoo/loader.py", ") + 3", ") + 4"), "loader"),
    "a DataLoader worker's file": (put("data/samples/b.txt", "2.6\n"), "loader"),
    "a new file in a listed folder": (put("data/samples/d.txt", "9\n"), "loader"),
    "a deleted file in a listed folder": (lambda repo: (repo.path / "data/samples/a.txt").unlink(), "loader"),
    "a thread's code": (swap("zoo/ensemble.py", "0.75", "0.85"), "ensemble"),
    "a symlink's target": (put("data/v1.txt", "1.35\n"), "ensemble"),
    "a symlink": (retarget, "ensemble"),
    "a file that was tested for": (put("calibrated", ""), "ensemble"),
    "an optional import": (put("zoo/accelerated.py", "def combine(parts):\n    return sum(parts) / 3\n"), "ensemble"),
    "a package that shadows a module": (put("zoo/mlp/__init__.py", "import torch\n\ndef run(width):\n    return {'y': torch.ones(4, width)}\n"), "mlp"),
    "a subprocess's script": (swap("tools/level.py", "+ 1)", "+ 2)"), "external"),
    "a subprocess's import": (swap("tools/units.py", "* 3", "* 4"), "external"),
    "a subprocess's data": (put("data/level.txt", "2.5\n"), "external"),
    "a file read by C": (put("data/table.bin", "B"), "external"),
    "source run by exec": (swap("tools/rules.py", "7", "8"), "external"),
    "a script that is copied and run": (put("tools/job.py", "print(3)\n"), "external"),
    "a file above a linked folder": (put("data/runs/gain.txt", "3\n"), "external"),
    "a folder walked by descriptor": (put("data/logs/train/1", ""), "external"),
    "a folder listed by a module called inspect": (put("data/shards/1", ""), "external"),
    "an ignored file that was tested for": (add_by_force, "external"),
    "a docstring that is read": (swap("zoo/external.py", "default: 0.5", "default: 0.7"), "external"),
    "a comment that is read": (swap("tools/notes.py", "TODO", "Done."), "external"),
    "a file's size": (put("data/rows.bin", "ABC"), "external"),
    "a folder listed by C": (put("data/parts/1", ""), "external"),
    "a file that a subprocess tested for": (put("data/ready", ""), "external"),
    "a module that hides a standard one": (put("colorsys.py", "ONE_THIRD = 0.3\n"), EVERY),
    "a deleted module": (lambda repo: (repo.path / "zoo/convnet.py").unlink(), "convnet"),
    "a function that never runs": (swap("zoo/layers.py", "()) + 0", "()) + 1"), ""),
    "a comment": (swap("zoo/layers.py", "# Root mean square.", "# RMS.\n    # Nothing else."), ""),
    "a docstring": (swap("zoo/layers.py", "Two layers and", "Two linear layers and"), SHARED),
    "the README": (put("README.md", "Some models.\n"), ""),
    "a file that nothing reads": (put("data/v2.txt", "9\n"), ""),
}
# fmt: on


def at_random(seed):
    """Change one number or operator, anywhere in the models' source."""

    def edit(repo):
        trees = {path: ast.parse(path.read_text()) for path in sorted(repo.path.glob("[zt][o]*/*.py"))}
        sites = [
            (path, node)
            for path, tree in trees.items()
            for node in ast.walk(tree)
            if (isinstance(node, ast.Constant) and type(node.value) in (int, float))
            or (isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Mult)))
        ]
        path, node = random.Random(seed).choice(sites)
        if isinstance(node, ast.Constant):
            node.value += 1
        else:
            node.op = ast.Sub()
        path.write_text(ast.unparse(trees[path]))

    return edit


def trial(repo, edit):
    """Stage an edit. Returns the hook's results, and the keys that a full run finds wrong."""
    edit(repo)
    repo.git("add", "-A")
    results = repo.results("check", code=None)
    verdicts = repo.verdicts("verify", "--isolate", code=None)
    return results, {key for key, verdict in verdicts.items() if verdict != "unchanged"}


def missed(results, wrong):
    return {key for key in wrong if key not in results or results[key]["verdict"] == "unchanged"}
