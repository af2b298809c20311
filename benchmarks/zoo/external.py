import ctypes
import subprocess
import sys

import torch
from zoo import ROOT


def first_byte(path):
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libc.fopen(bytes(path), b"rb"))
    byte = libc.fgetc(file)
    libc.fclose(file)
    return byte


def run(width):
    level = subprocess.run([sys.executable, ROOT / "tools/level.py"], capture_output=True, check=True).stdout
    rules = {}
    exec((ROOT / "tools/rules.py").read_text(), rules)
    return {"y": torch.randn(width) * float(level) + first_byte(ROOT / "data/table.bin") + rules["offset"]()}
