"""A Triton driver that launches on CPU tensors, through the stand-in for CUDA's driver.

Triton's own driver needs PyTorch to see a GPU, and on a machine that has one, it would use that.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.driver import ty_to_cpp

from kernvet import _core
from kernvet._gpu import stand_in
from kernvet._gpu.arguments import Arguments
from kernvet._gpu.emulation import error_for
from kernvet_device.ledger import Ledger

_WARP = 32
# CUDA's numbers for attributes of the device and of a kernel.
_DEVICE_ATTRIBUTES = {
    "max_shared_mem": 97,
    "max_num_regs": 12,
    "multiprocessor_count": 16,
    "warpSize": 10,
}
_MOST_THREADS, _REGISTERS, _MOST_DYNAMIC_SHARED = 0, 4, 8


@contextlib.contextmanager
def _raising_stops() -> Iterator[None]:
    with Ledger() as ledger:
        yield
    if stops := ledger.stops():
        raise error_for(stops[0])


def _answer_of(call: Any, *arguments: Any, kind: Any = ctypes.c_int) -> Any:
    """What a call of CUDA's stores through its first argument."""
    answer = kind()
    call(ctypes.byref(answer), *arguments)
    return answer


@functools.cache
def _loaded(name: str, cubin: bytes, shared_bytes: int) -> tuple[ctypes.c_void_p, int, int]:
    """The kernel's handle, its registers and its most threads."""
    cuda = stand_in.calls()
    with _raising_stops():
        module = _answer_of(cuda.cuModuleLoadData, cubin, kind=ctypes.c_void_p)
        kernel = _answer_of(cuda.cuModuleGetFunction, module, name.encode(), kind=ctypes.c_void_p)
        cuda.cuFuncSetAttribute(kernel, _MOST_DYNAMIC_SHARED, shared_bytes)
        registers = _answer_of(cuda.cuFuncGetAttribute, _REGISTERS, kernel)
        threads = _answer_of(cuda.cuFuncGetAttribute, _MOST_THREADS, kernel)
    return kernel, registers.value, threads.value


def _parameter_sizes(kernel: ctypes.c_void_p) -> list[int]:
    describe, size, sizes = stand_in.calls().cuFuncGetParamInfo, ctypes.c_size_t(), list[int]()
    while describe(kernel, ctypes.c_size_t(len(sizes)), None, ctypes.byref(size)) == 0:
        sizes.append(size.value)
    return sizes


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.source, self.metadata = source, metadata

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: Any, *rest: Any) -> None:
        """`rest` holds four arguments for profiling, and then the kernel's own."""
        metadata, cuda = self.metadata, stand_in.calls()
        if min(x, y, z) <= 0:
            return
        with _raising_stops(), contextlib.ExitStack() as lent:
            maps = getattr(metadata, "tensordesc_meta", None) or ()
            if metadata.num_ctas > 1:
                cuda.kernvet_lack(b"clusters, which num_ctas=%d asks for" % metadata.num_ctas)
                return
            if any(each.get("is_im2col") for each in maps):
                cuda.kernvet_lack(b"im2col tensor descriptors")
                return
            arguments = Arguments(self.source.signature, rest[4:], maps)
            for scratch in ("global_scratch_size", "profile_scratch_size"):
                if hasattr(metadata, scratch):
                    arguments.add_scratch(x * y * z * getattr(metadata, scratch))
            if list(map(len, arguments.packed)) != _parameter_sizes(kernel):
                cuda.kernvet_lack(f"a way to pass these arguments to {metadata.name}".encode())
                return
            for name, first, size in arguments.buffers():
                cuda.kernvet_lend(name.encode(), first, size)
                lent.callback(cuda.kernvet_take_back, first)
            blocks = (ctypes.c_uint(min(int(each), 2**32 - 1)) for each in (x, y, z))
            threads = (metadata.num_warps * _WARP, 1, 1)
            pointers = (ctypes.c_char_p * len(arguments.packed))(*arguments.packed)
            status = cuda.cuLaunchKernel(
                kernel, *blocks, *threads, metadata.shared, None, pointers, None
            )
        if status != 0:
            raise RuntimeError(f"the launch of {metadata.name} ended with CUDA error {status}")


class Driver(DriverBase):  # type: ignore[misc]
    launcher_cls = _Launcher

    def __init__(self, gpu: str) -> None:
        self.arch, self.utils = int(gpu.removeprefix("sm_")), self

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        # Asking for the active driver would make the real one, which fails without a GPU.
        previous = dict(vars(triton.runtime.driver))
        triton.runtime.driver.set_active(self)
        try:
            yield
        finally:
            vars(triton.runtime.driver).update(previous)

    @classmethod
    def is_active(cls) -> bool:
        return False  # Triton never chooses it by itself

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.arch, _WARP)

    def get_current_device(self) -> int:
        """Triton keeps compiled kernels by device, so each emulated GPU has a number of its own."""
        return -self.arch

    def set_current_device(self, device: int) -> None:
        pass

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(self.arch, 10)

    def get_active_torch_device(self) -> Any:
        return torch.device("cpu")

    def map_python_to_cpp_type(self, type_name: str) -> str:
        return str(ty_to_cpp(type_name))

    def get_benchmarker(self) -> Any:
        raise _core.Unsupported("an emulated GPU has no speed to measure")

    get_device_interface = get_empty_cache_for_benchmark = get_benchmarker

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        ask = stand_in.calls().cuDeviceGetAttribute
        return {name: _answer_of(ask, each, 0).value for name, each in _DEVICE_ATTRIBUTES.items()}

    def load_binary(self, name: str, cubin: bytes, shared_bytes: int, _: int) -> tuple[Any, ...]:
        """The module, function, registers, spills and most threads.

        Without a module, Triton has nothing to unload later, when this driver may be gone.
        """
        kernel, registers, threads = _loaded(name, cubin, shared_bytes)
        return None, kernel, registers, 0, threads

    def set_printf_fifo_size(self, size: int) -> None:
        pass
