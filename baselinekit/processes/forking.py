"""Leaving a template: a copy of a job's process that waits, and forks each job that can go on from there."""

import gc
import os
import random
import select
import signal
import socket
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from os import fork  # By name, since a shadow takes a call of `os.fork` for a worker's start.
from pathlib import Path
from typing import NamedTuple

from baselinekit.worker import devices
from baselinekit.worker.process import has_children

_GPU_DRIVERS = ("/dev/nvidia-uvm", "/dev/kfd", "/dev/dxg")


class Handover(NamedTuple):
    """What a template's child is given."""

    scratch: str
    to_parent: socket.socket


class Template(NamedTuple):
    """What the process that left one is given."""

    session: int
    line: socket.socket


def open_files() -> dict[int, str]:
    files = {}
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            files[int(number)] = os.readlink(f"/proc/self/fd/{number}")
    return files


def holds_a_gpu() -> bool:
    """Any library may have started the driver, and torch would not know."""
    return any(path in _GPU_DRIVERS for path in open_files().values())


def is_safe(own_descriptors: Iterable[int], temporary_paths: Iterable[str], own_threads: set[str]) -> bool:
    """Whether copies of this process would be as separate, and as whole, as processes of their own."""
    if has_children() or _has_other_threads(own_threads) or signal.getitimer(signal.ITIMER_REAL)[0]:
        return False
    own = set(own_descriptors)
    # Copies would share each file's position, and take each other's data out of pipes and sockets.
    if any(
        number not in own and path not in ("/dev/null", "/dev/urandom")
        for number, path in open_files().items()
    ):
        return False
    return b" rw-s " not in Path("/proc/self/maps").read_bytes() and not any(
        map(os.path.lexists, temporary_paths)
    )


def _has_other_threads(own_threads: set[str]) -> bool:
    """That a copy would miss."""

    def count() -> int:
        return len(devices.running_threads() - own_threads)

    if count() > 1 and threading.active_count() == 1:
        # OpenBLAS ends its threads at any fork, and starts them again when it needs them.
        pid = fork()
        if not pid:
            os._exit(0)
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
    return count() > 1


def leave_template(to_parent: socket.socket) -> Template | Handover:
    """Returns in the caller, and again in each child of the template."""
    sys.stdout.flush()
    sys.stderr.flush()
    gc.freeze()  # A collection would touch each page that the copies share.
    draws = random.getstate()  # Python seeds it afresh in each child.
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # Through a process in between, so that the fixture has no child that it does not know of.
    between = fork()
    if between:
        theirs.close()
        with suppress(ChildProcessError):
            os.waitpid(between, 0)
        return Template(between, ours)
    try:
        os.setsid()
        ours.close()
        to_parent.close()
        if fork():
            os._exit(0)
        handover = _serve(theirs)
    except BaseException:
        os._exit(1)
    random.setstate(draws)
    return handover


def _serve(line: socket.socket) -> Handover:
    """Fork for each scratch folder that the parent names, and tell it how that child ended."""
    wakeup, waker = os.pipe()
    os.set_blocking(waker, False)
    earlier_waker = signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    earlier_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    children: dict[int, bytes] = {}
    while True:
        if wakeup in select.select([wakeup, line.fileno()], [], [])[0]:
            os.read(wakeup, 4096)
            for pid in list(children):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    line.send(b"%d %s" % (status, children.pop(pid)))
            continue
        scratch, descriptors, _, _ = socket.recv_fds(line, 8192, 1)
        if not scratch:
            os._exit(0)
        if pid := fork():
            children[pid] = scratch
            os.close(descriptors[0])
            continue
        signal.signal(signal.SIGCHLD, earlier_handler)
        signal.set_wakeup_fd(earlier_waker)
        os.close(wakeup)
        os.close(waker)
        line.close()
        os.set_inheritable(descriptors[0], False)
        return Handover(os.fsdecode(scratch), socket.socket(fileno=descriptors[0]))


def clean_up_after_openmp(pid: int) -> None:
    """Intel's and LLVM's register each process in a file, which only an orderly exit removes."""
    with suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")
