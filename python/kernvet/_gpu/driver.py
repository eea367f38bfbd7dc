"""A Triton driver that launches on CPU tensors, through the stand-in for CUDA's driver.

Triton's own driver needs PyTorch to see a GPU, and on a machine that has one, it would use that.
"""

import array
import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any, NoReturn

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
_STOPPING_ERRORS = (700, 719, 801)  # of a finding or a gap
_MOST_THREADS, _REGISTERS, _MOST_DYNAMIC_SHARED, _ALLOWS_LARGE_CLUSTERS = 0, 4, 8, 14


def _raise_latest_stop() -> NoReturn:
    stops = triton.runtime.driver.active.ledger.stops()
    raise error_for(stops[-1]) if stops else RuntimeError("the launch was interrupted")


def _refuse(what: str) -> NoReturn:
    stand_in.calls().kernvet_lack(what.encode())
    _raise_latest_stop()


def _answer_of(call: Any, *arguments: Any, kind: Any = ctypes.c_int) -> Any:
    """What a call of CUDA's stores through its first argument."""
    answer = kind()
    call(ctypes.byref(answer), *arguments)
    return answer


@functools.cache
def _loaded(name: str, cubin: bytes, shared_bytes: int) -> tuple[ctypes.c_void_p, int, int]:
    """The kernel's handle, its registers and its most threads."""
    cuda = stand_in.calls()
    with Ledger() as ledger:
        module = _answer_of(cuda.cuModuleLoadData, cubin, kind=ctypes.c_void_p)
        kernel = _answer_of(cuda.cuModuleGetFunction, module, name.encode(), kind=ctypes.c_void_p)
        cuda.cuFuncSetAttribute(kernel, _MOST_DYNAMIC_SHARED, shared_bytes)
        cuda.cuFuncSetAttribute(kernel, _ALLOWS_LARGE_CLUSTERS, 1)
        registers = _answer_of(cuda.cuFuncGetAttribute, _REGISTERS, kernel)
        threads = _answer_of(cuda.cuFuncGetAttribute, _MOST_THREADS, kernel)
    if stops := ledger.stops():
        raise error_for(stops[0])
    return kernel, registers.value, threads.value


def _parameter_sizes(kernel: ctypes.c_void_p) -> list[int]:
    describe, size, sizes = stand_in.calls().cuFuncGetParamInfo, ctypes.c_size_t(), list[int]()
    while describe(kernel, ctypes.c_size_t(len(sizes)), None, ctypes.byref(size)) == 0:
        sizes.append(size.value)
    return sizes


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.signature, self.metadata, self.cuda = source.signature, metadata, stand_in.calls()
        self.maps = getattr(metadata, "tensordesc_meta", None) or ()
        scratch = ("global_scratch_size", "profile_scratch_size")
        self.scratch_sizes = [
            getattr(metadata, each) for each in scratch if hasattr(metadata, each)
        ]
        self.parameter_sizes: list[int] | None = None

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: Any, *rest: Any) -> None:
        """`rest` holds four arguments for profiling, and then the kernel's own."""
        metadata, cuda = self.metadata, self.cuda
        if min(x, y, z) <= 0:
            return
        if self.parameter_sizes is None:
            if any(each.get("is_im2col") for each in self.maps):
                _refuse("im2col tensor descriptors")
            self.parameter_sizes = _parameter_sizes(kernel)
        x *= metadata.num_ctas
        arguments = Arguments(self.signature, rest[4:], self.maps)
        for size in self.scratch_sizes:
            arguments.add_scratch(x * y * z * size)
        if list(map(len, arguments.packed)) != self.parameter_sizes:
            _refuse(f"a way to pass these arguments to {metadata.name}")
        names, extents = arguments.buffers()
        shape = [int(x), int(y), int(z), metadata.num_warps * _WARP, metadata.shared]
        numbers = array.array("Q", [*shape, metadata.num_ctas, *extents])
        status = cuda.kernvet_launch_on_host(
            kernel,
            numbers.tobytes(),
            b"".join(arguments.packed),
            "\0".join(names).encode(),
            len(names),
        )
        if status in _STOPPING_ERRORS:
            _raise_latest_stop()
        if status != 0:
            raise RuntimeError(f"the launch of {metadata.name} ended with CUDA error {status}")


class Driver(DriverBase):  # type: ignore[misc]
    launcher_cls = _Launcher

    def __init__(self, gpu: str, ledger: Ledger) -> None:
        self.arch, self.utils, self.ledger = int(gpu.removeprefix("sm_")), self, ledger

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
