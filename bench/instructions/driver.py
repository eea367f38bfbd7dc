import ctypes
from typing import Any

import numpy as np

from instructions.trial import Bits, Trial


class Driver:
    """CUDA's driver, or the emulator's stand-in for it, which has the same calls."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self._made_by("cuDevicePrimaryCtxRetain", 0))

    def call(self, name: str, *arguments: Any) -> None:
        if (status := getattr(self._library, name)(*arguments)) != 0:
            raise RuntimeError(f"{name} gave the CUDA error {status}")

    def _made_by(self, name: str, *arguments: Any) -> ctypes.c_uint64:
        made = ctypes.c_uint64()
        self.call(name, ctypes.byref(made), *arguments)
        return made

    def arch(self) -> int:
        major, minor = (self._made_by("cuDeviceGetAttribute", each, 0).value for each in (75, 76))
        return 10 * major + minor

    def results(self, trial: Trial) -> Bits:
        rows = trial.rows
        module, size = self._made_by("cuModuleLoadData", trial.ptx), ctypes.c_size_t(rows.nbytes)
        kernel = self._made_by("cuModuleGetFunction", module, b"one")
        memory, after = self._made_by("cuMemAlloc_v2", size), np.empty_like(rows)
        self.call("cuMemcpyHtoD_v2", memory, rows.ctypes, size)
        shape = len(rows) // trial.threads, 1, 1, trial.threads, 1, 1
        arguments = ctypes.byref(ctypes.pointer(memory))
        self.call("cuLaunchKernel", kernel, *shape, 0, None, arguments, None)
        self.call("cuMemcpyDtoH_v2", after.ctypes, memory, size)
        self.call("cuMemFree_v2", memory)
        self.call("cuModuleUnload", module)
        return after[:, : trial.result_words]
