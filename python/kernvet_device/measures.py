"""What PyTorch tells about the device: its use of memory, and its profiler."""

import ctypes
from typing import Any

import torch

from kernvet_device import library


def _memory_use(resets_peak: bool = False) -> tuple[int, int]:
    """The bytes that are allocated now, and the most that have been."""
    now, peak = ctypes.c_int64(), ctypes.c_int64()
    library.calls().kernvet_memory_use(ctypes.byref(now), ctypes.byref(peak), resets_peak)
    return now.value, peak.value


def _reset_peak(device: Any = None) -> None:
    _memory_use(resets_peak=True)


def _refuse_profile(*_: Any) -> None:
    library.lack("PyTorch's profiler")
    raise NotImplementedError("the emulator lacks PyTorch's profiler")


def install() -> None:
    # Without its caching allocator, PyTorch says 0, and so a test of peak memory could not fail.
    answers = {
        "memory_allocated": lambda device=None: _memory_use()[0],
        "memory_reserved": lambda device=None: _memory_use()[0],
        "max_memory_allocated": lambda device=None: _memory_use()[1],
        "max_memory_reserved": lambda device=None: _memory_use()[1],
        "reset_peak_memory_stats": _reset_peak,
    }
    for module in (torch.cuda, torch.cuda.memory):
        vars(module).update(answers)
    if torch.version.cuda:  # CUPTI, which the profiler loads, would end the process
        torch.autograd.profiler.profile._prepare_trace = _refuse_profile
