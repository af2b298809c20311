import os

from zoo import ROOT


def shards():
    return len(os.listdir(ROOT / "data/shards"))


def logs():
    return sum(len(names) for _, _, names, _ in os.fwalk(ROOT / "data/logs"))
