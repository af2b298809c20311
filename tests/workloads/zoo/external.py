"""--gain  [default: 0.5]"""

import colorsys
import ctypes
import shutil
import subprocess
import sys
import tempfile

import torch
from zoo import ROOT, inspect


def first_byte(path):
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libc.fopen(bytes(path), b"rb"))
    byte = libc.fgetc(file)
    libc.fclose(file)
    return byte


def entries(folder):
    libc = ctypes.CDLL(None)
    libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
    listing = ctypes.c_void_p(libc.opendir(bytes(folder)))
    names = list(iter(lambda: libc.readdir(listing), None))
    libc.closedir(listing)
    return len(names)


def from_a_copy(script):
    with tempfile.TemporaryDirectory() as folder:
        return float(subprocess.check_output([sys.executable, "-S", shutil.copy(script, folder)]))


def run(width):
    level = subprocess.run([sys.executable, ROOT / "tools/level.py"], capture_output=True, check=True).stdout
    rules = {}
    exec((ROOT / "tools/rules.py").read_text(), rules)
    shift = first_byte(ROOT / "data/table.bin") + rules["offset"]() + from_a_copy(ROOT / "tools/job.py")
    shift += inspect.shards() + inspect.logs() + float((ROOT / "data/latest/../gain.txt").read_text())
    shift += (ROOT / "tuning.local").exists()
    shift += float(__doc__.partition(": ")[-1].rstrip("]")) + colorsys.ONE_THIRD
    shift += (ROOT / "data/rows.bin").stat().st_size + entries(ROOT / "data/parts")
    shift += subprocess.call(["test", "-e", ROOT / "data/ready"])
    shift += (ROOT / "tools/notes.py").read_text().count("TODO")
    return {"y": torch.randn(width) * float(level) + shift}
