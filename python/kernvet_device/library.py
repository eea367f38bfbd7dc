"""The stand-in for CUDA's libraries. emulator/runtime/stand_in/control.h has its own calls."""

import ctypes
import functools
import os
from pathlib import Path
from typing import NoReturn

_PROCESS = ctypes.CDLL(None)


def gpu_of_process() -> str | None:
    """The emulated GPU that is this process's CUDA device, such as "sm_80", if it has one."""
    return _FIRST_GPU if hasattr(_PROCESS, "kernvet_choose") else None


_FIRST_GPU = os.environ.get("KERNVET_GPU", "sm_80")
SEED = int(os.environ.get("KERNVET_GPU_SEED", "1"))
_CACHE = os.environ.get("KERNVET_CACHE", "")


@functools.cache
def calls(private_copy: Path | None = None) -> ctypes.CDLL:
    """The process's stand-in. If it has none, `private_copy` is loaded where no other library can
    bind to it, so that a real GPU's libraries go on working."""
    library = _PROCESS if gpu_of_process() else ctypes.CDLL(str(private_copy))
    library.kernvet_choose.argtypes = [ctypes.c_char_p, ctypes.c_uint64, ctypes.c_bool]
    library.kernvet_choose.restype = library.kernvet_has_skipped.restype = ctypes.c_bool
    library.kernvet_lend.argtypes = [ctypes.c_char_p, ctypes.c_uint64, ctypes.c_int64]
    library.kernvet_take_back.argtypes = [ctypes.c_uint64]
    for translate in (library.kernvet_device_address, library.kernvet_host_address):
        translate.argtypes, translate.restype = [ctypes.c_uint64], ctypes.c_uint64
    return library


def lack(what: str) -> None:
    """Records that the emulator lacks something, such as "the op aten::fft"."""
    calls().kernvet_lack(what.encode(errors="backslashreplace"))


def refuse(what: str) -> NoReturn:
    """Records a gap in the emulator, and stops the caller."""
    lack(what)
    raise NotImplementedError(f"the emulator lacks {what}")


def record(kind: str, text: str) -> None:
    calls().kernvet_record(kind.encode(), text.encode(errors="backslashreplace"))


def cache_folder() -> Path:
    """Where compiled code is kept between runs."""
    return Path(_CACHE)
