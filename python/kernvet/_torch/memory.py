"""Allocates outputs. The memory of a large one is used again once nothing refers to it.

Fresh pages would cost more than a row op's arithmetic, and the allocator returns large blocks to
the system.
"""

import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, UntypedStorage

from kernvet import _core

LEAST_POOLED_BYTES = 1 << 20
MOST_POOLED_BYTES = 256 << 20

_pool: list[UntypedStorage] = []  # the latest used comes last
_pool_lock = threading.Lock()
os.register_at_fork(
    before=_pool_lock.acquire, after_in_parent=_pool_lock.release, after_in_child=_pool_lock.release
)


def _holders(storages: list[UntypedStorage], at: int) -> tuple[int, int]:
    return torch._C._storage_Use_Count(storages[at]._cdata), sys.getrefcount(storages[at])


# The CPU builds of PyTorch 2.5 cannot count a storage's holders, so there nothing is used again.
_CAN_POOL = hasattr(torch._C, "_storage_Use_Count")
_POOL_ALONE = _holders([UntypedStorage(1, device="cpu")], 0) if _CAN_POOL else None


def _unused(size: int) -> UntypedStorage | None:
    for at in reversed(range(len(_pool))):
        if _pool[at].nbytes() == size and _holders(_pool, at) == _POOL_ALONE:
            # Shared memory is dropped, since another process may still read it. So is a storage
            # that .numpy() has made unresizable, since a new output must be resizable.
            storage = _pool.pop(at)
            return storage if storage.resizable() and not storage.is_shared() else None
    return None


def _large(shape: Sequence[int], dtype: torch.dtype, size: int) -> Tensor:
    with _pool_lock:
        storage = _unused(size)
        if storage is None:
            storage = UntypedStorage(size, device="cpu")
            _core.prefer_huge_pages(storage.data_ptr(), size)
        if size <= MOST_POOLED_BYTES:
            _pool.append(storage)
        while sum(each.nbytes() for each in _pool) > MOST_POOLED_BYTES:
            del _pool[0]
        return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape)


def allocator(shape: Sequence[int], dtype: torch.dtype) -> Callable[[], Tensor]:
    size = math.prod(shape) * dtype.itemsize
    if size >= LEAST_POOLED_BYTES and _CAN_POOL:
        return partial(_large, shape, dtype, size)
    # empty_like is the cheapest way to make a tensor. From an expanded scalar it makes a dense one.
    # The scalar is cached, so it must not be wrapped by a transform that happens to be active now.
    with torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch():
        model = torch.empty((), dtype=dtype, device="cpu").expand(shape)
    return partial(torch.empty_like, model)
