"""The stand-in for CUDA's libraries, and how a process comes to have it as its CUDA device."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from kernvet import _core
from kernvet_device import library

_PACKAGE = Path(__file__).parents[1]


def calls() -> ctypes.CDLL:
    return library.calls(_PACKAGE / "lib/kernvet/gpu/libcuda.so.1")


def gpu_named(device: str) -> str:
    """Turns emulated:sm_89 into sm_89. Raises ValueError for a GPU that there is not."""
    return _core.emulated_gpu(device)


def is_torchs_device(gpu: str) -> bool:
    import torch

    return library.gpu_of_process() == gpu and bool(torch.cuda.is_available())


_chosen = [(library.gpu_of_process() or "sm_80", library.SEED)]  # the innermost comes last
_watchers: list[Any] = [None]  # likewise


@contextlib.contextmanager
def choosing(gpu: str, seed: int) -> Iterator[None]:
    _chosen.append((gpu, seed))
    calls().kernvet_choose(gpu.encode(), seed, False)
    try:
        yield
    finally:
        _chosen.pop()
        calls().kernvet_choose(_chosen[-1][0].encode(), _chosen[-1][1], len(_chosen) == 1)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Lets Python's signal handlers run during a launch. If one raises, as for Ctrl-C or a timeout,
    the launch ends, and that exception takes the place of the CUDA error that follows."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    raised: list[BaseException] = []

    # ctypes would print and drop an exception. A generator runs the handlers inside its `try`.
    def answers() -> Iterator[int]:
        try:
            while True:
                yield 0
        except GeneratorExit:
            raise
        except BaseException as error:
            raised.append(error)
        while True:
            yield 1

    started = answers()
    next(started)
    _watchers.append(ctypes.CFUNCTYPE(ctypes.c_int)(started.__next__))
    calls().kernvet_watch(_watchers[-1])
    try:
        yield
    finally:
        _watchers.pop()
        calls().kernvet_watch(_watchers[-1])
        if raised:
            raise raised[0] from None


@contextlib.contextmanager
def skimming(inputs: Mapping[str, Any]) -> Iterator[None]:
    """Runs a hollow case, of whose launches and PyTorch ops only a little is done."""
    from kernvet._gpu.hollow import HollowOps

    addresses = (ctypes.c_uint64 * len(inputs))(*(each.data_ptr() for each in inputs.values()))
    calls().kernvet_skim(True, addresses, len(inputs))
    try:
        with HollowOps():
            yield
    finally:
        calls().kernvet_skim(False, None, 0)


def restart_on(gpu: str, seed: int = 1, *, is_watched: bool = False) -> NoReturn:
    """Starts this Python program again, with the emulated GPU as its CUDA device. That cannot be
    done in place, since PyTorch binds to CUDA's libraries when it is imported. A program that
    `is_watched` cannot succeed after a finding, however it ends."""
    sys.stdout.flush()
    flag = "--internal-watched" if is_watched else "--internal-emulated"
    command = [flag, gpu, str(seed), sys.executable, *sys.orig_argv[1:]]
    os.execv(_PACKAGE / "bin/kernvet", ["kernvet", *command])
