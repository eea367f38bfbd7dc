"""Gives PyTorch the stand-in's allocator, which knows each tensor's bounds and its streams."""

import ctypes
from typing import Any

import torch

from kernvet_device import library


def _memory_use(resets_peak: bool = False) -> dict[str, int]:
    now, peak = ctypes.c_int64(), ctypes.c_int64()
    library.calls().kernvet_memory_use(ctypes.byref(now), ctypes.byref(peak), resets_peak)
    return {"current": now.value, "peak": peak.value}


def _statistics(_device: Any) -> dict[str, Any]:
    """PyTorch keeps none for an allocator that is not its own."""
    kinds = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
    return {kind: {"all": _memory_use()} for kind in kinds}


def _address_of(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def install(on_host: ctypes.CDLL) -> None:
    allocator = torch._C._cuda_customAllocator(
        _address_of(on_host.kernvet_make_tensor_or_throw),
        _address_of(library.calls().kernvet_free_tensor),
    )
    allocator.set_record_stream_fn(_address_of(library.calls().kernvet_record_stream))
    # On a GPU, empty_cache frees memory, and that waits for the whole device.
    allocator.set_reset_fn(_address_of(library.calls().cuCtxSynchronize))
    torch._C._cuda_changeCurrentAllocator(allocator)
    vars(torch._C).update(
        _cuda_memoryStats=_statistics,
        _accelerator_getDeviceStats=_statistics,
        _cuda_resetPeakMemoryStats=lambda _: _memory_use(resets_peak=True),
        _accelerator_resetPeakStats=lambda _: _memory_use(resets_peak=True),
        _cuda_resetAccumulatedMemoryStats=lambda _: None,
        _accelerator_resetAccumulatedStats=lambda _: None,
        _cuda_memorySnapshot=lambda *_: library.refuse("PyTorch's memory snapshots"),
        _cuda_record_memory_history=lambda *_: library.refuse("PyTorch's memory history"),
    )
    torch.cuda.MemPool.__init__ = lambda *_, **__: library.refuse("PyTorch's memory pools")
    for module in (torch.cuda, torch.cuda.memory):
        module.memory_summary = lambda *_, **__: f"bytes on the emulated GPU: {_memory_use()}"
