"""A Triton driver whose GPU is the executor. Triton compiles for it as it would for a real one."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.driver import ty_to_cpp
from triton.runtime.cache import get_cache_manager

from kernvet import _core
from kernvet._gpu.arguments import Arguments

if TYPE_CHECKING:
    from kernvet._gpu.emulation import Emulation

_WARP = 32
_MOST_THREADS = 1024


@functools.lru_cache(maxsize=256)
def _module_of(cache_key: str, name: str) -> _core.PtxModule:
    # Triton hands a driver only the machine code, but keeps the PTX beside it.
    path = get_cache_manager(cache_key).get_file(f"{name[:150]}.ptx")
    if path is None:
        raise ValueError(f"Triton kept no PTX of {name}; unset TRITON_STORE_BINARY_ONLY")
    return _core.PtxModule(Path(path).read_text())


class _Launcher:
    def __init__(self, emulation: Callable[[], "Emulation"], source: Any, metadata: Any) -> None:
        self.emulation, self.source, self.metadata = emulation, source, metadata

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        """`rest` holds six arguments for streams and profiling, and then the kernel's own."""
        metadata, blocks = self.metadata, x * y * z
        if min(x, y, z) <= 0:
            return
        if metadata.num_ctas > 1:
            self.emulation().lack(f"clusters, which num_ctas={metadata.num_ctas} asks for")
        maps = getattr(metadata, "tensordesc_meta", None) or ()
        if any(each.get("is_im2col") for each in maps):
            self.emulation().lack("im2col tensor descriptors")
        arguments = Arguments(self.source.signature, rest[6:], maps)
        arguments.add_scratch(blocks * getattr(metadata, "global_scratch_size", 0))
        if hasattr(metadata, "profile_scratch_size"):
            arguments.add_scratch(blocks * metadata.profile_scratch_size)
        self.emulation().launch(
            _module_of(metadata.hash, self.source.name),
            metadata.name,
            tuple(min(int(each), 2**32 - 1) for each in (x, y, z)),
            metadata.num_warps * _WARP,
            metadata.shared,
            arguments.packed,
            arguments.buffers(),
        )


def _current_emulation() -> "Emulation":
    """Looked up at each launch, since a compiled kernel outlives the emulation that made it."""
    emulation: Emulation = triton.runtime.driver.active.emulation
    return emulation


class Driver(DriverBase):  # type: ignore[misc]
    def __init__(self, emulation: "Emulation") -> None:
        self.emulation, self.utils = emulation, self
        self.launcher_cls = functools.partial(_Launcher, _current_emulation)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        # Asking for the active driver would make the real one, which fails without a GPU.
        previous = triton.runtime.driver._active
        compile_kernel = triton.JITFunction._do_compile

        def compile_off_the_clock(*arguments: Any, **keywords: Any) -> Any:
            with self.emulation.while_compiling():
                return compile_kernel(*arguments, **keywords)

        triton.runtime.driver.set_active(self)
        triton.JITFunction._do_compile = compile_off_the_clock
        try:
            yield
        finally:
            triton.JITFunction._do_compile = compile_kernel
            triton.runtime.driver.set_active(previous)

    @classmethod
    def is_active(cls) -> bool:
        return False  # Triton never chooses it by itself

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.emulation.executor.arch, _WARP)

    def get_current_device(self) -> int:
        """Triton keeps compiled kernels by device, so each emulated GPU has a number of its own."""
        return -self.emulation.executor.arch

    def set_current_device(self, device: int) -> None:
        pass

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(self.emulation.executor.arch, 10)

    def get_active_torch_device(self) -> Any:
        return torch.device("cpu")

    def map_python_to_cpp_type(self, type_name: str) -> str:
        return str(ty_to_cpp(type_name))

    def get_benchmarker(self) -> Any:
        raise _core.Unsupported("an emulated GPU has no speed to measure")

    get_device_interface = get_empty_cache_for_benchmark = get_benchmarker

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        executor = self.emulation.executor
        return {
            "max_shared_mem": executor.shared_per_block,
            "max_num_regs": 65536,
            "multiprocessor_count": executor.multiprocessors,
            "warpSize": _WARP,
        }

    def load_binary(self, *_: object) -> tuple[None, int, int, int, int]:
        """The module, function, registers, spills and most threads.

        Without a module, Triton has nothing to unload later, when this driver may be gone.
        """
        return None, 0, 32, 0, _MOST_THREADS

    def set_printf_fifo_size(self, size: int) -> None:
        pass
