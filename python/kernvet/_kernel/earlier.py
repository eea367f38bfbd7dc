"""Keeps what a kernel's latest calls returned, to see that a later call does not change it.

A kernel that returns the same buffer from every call is right each time that it is looked at, and
wrong for any caller that holds two of its results.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernvet._arrays import is_torch, to_bits
from kernvet_device import library

_MOST_BYTES = 32 << 20  # of the copies; and of the results, apart from those of the last call


class Overwritten(Exception):
    def __init__(self, name: str, calls_ago: int) -> None:
        which = "the call before it" if calls_ago == 1 else f"the call {calls_ago} before it"
        super().__init__(
            f"this call changed {name} as {which} had returned it\n"
            "the kernel reuses the memory of an earlier result; return a new tensor from each call"
        )
        self.calls_ago = calls_ago


def _address_of(array: Any) -> int:
    if is_torch(array) and array.is_cuda and library.gpu_of_process():
        return int(library.calls().kernvet_host_address(array.data_ptr()))
    return int(array.data_ptr() if is_torch(array) else array.ctypes.data)


def _bytes_held_by(array: Any) -> int:
    """A view keeps all the memory of its base alive."""
    if is_torch(array):
        return int(array.untyped_storage().nbytes())
    return int(array.base.nbytes if isinstance(array.base, np.ndarray) else array.nbytes)


def _bits_of(array: Any) -> bytes:
    return np.asarray(to_bits(array)[0]).tobytes()


class _Kept(NamedTuple):
    name: str
    array: Any
    bits: bytes
    held: int

    def is_changed(self) -> bool:
        try:
            return _bytes_held_by(self.array) < self.held or _bits_of(self.array) != self.bits
        except RuntimeError:  # PyTorch refuses to read what a later run of a CUDA graph overwrote
            return True


class EarlierResults:
    def __init__(self) -> None:
        self._by_call: list[list[_Kept]] = []  # the running call's come last
        self._is_on = False

    def begin_call(self, kept_calls: int | None) -> None:
        """Forgets all but so many of the latest calls. With None, this call is not kept either."""
        self._is_on = kept_calls is not None
        self._by_call = [*(self._by_call[-kept_calls:] if kept_calls else []), []]

    def look_again(self) -> None:
        """Raises Overwritten if the running call has changed an earlier result."""
        for calls_ago, results in enumerate(reversed(self._by_call)):
            for each in results:
                if each.is_changed():
                    self._by_call = [[]]
                    raise Overwritten(each.name, calls_ago)

    def keep(self, results: Mapping[str, Any], case_memory: Any) -> None:
        """A result that lies in the case's own memory is left out, since kernvet reuses that."""
        if not self._is_on:
            return
        first, room = _address_of(case_memory), _MOST_BYTES
        for name, result in results.items():
            if not is_torch(result) and not isinstance(result, np.ndarray):
                continue
            # Some kinds of tensor have no memory to look at.
            with contextlib.suppress(RuntimeError, TypeError, ValueError):
                array = result.detach() if is_torch(result) else result.view()
                is_the_cases = 0 <= _address_of(array) - first < case_memory.nbytes
                if 0 < array.nbytes <= room and not is_the_cases:
                    kept = _Kept(name, array, _bits_of(array), _bytes_held_by(array))
                    self._by_call[-1].append(kept)
                    room -= array.nbytes
        total = 0
        for older in reversed(self._by_call):
            total += sum(max(each.held, len(each.bits)) for each in older)
            if total > _MOST_BYTES and older is not self._by_call[-1]:
                older.clear()
