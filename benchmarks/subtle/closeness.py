"""Prints the keys that fail `torch.testing.assert_close`. The first run saves the clean outputs."""

import json
import os

import torch
from subtle import edits

from baselinekit import Case
from baselinekit.authoring.leaves import leaves

SAVED = "../clean.pt"


def outputs(model, params):
    torch.manual_seed(0)
    named = leaves(edits.run(model, Case("cpu/zoo/default", "cpu", params)))
    return {
        name: torch.tensor(value).float() if name == "losses" else value
        for name, value in named
        if name != "text"
    }


torch.set_num_threads(1)
runs = {
    (model, name): outputs(model, params)
    for model in edits.MODELS
    for name, params in edits.variants_of(model).items()
}
if not os.path.exists(SAVED):
    torch.save(runs, SAVED)
saved, failing = torch.load(SAVED), []
for (model, name), found in runs.items():
    try:
        torch.testing.assert_close(found, saved[model, "clean-" + name.partition("-")[2]])
    except (AssertionError, ValueError):
        failing.append(f"cpu/{model}/{name}")
print(json.dumps(failing))
