"""Readies a Python process for the emulated GPU. It may run in any interpreter that a command under
`kernvet emulate` starts, so it needs neither kernvet nor any other package.

library       the stand-in for CUDA's libraries
smi           the stand-in for nvidia-smi
ledger        the record of launches, findings and gaps
imports       runs a function when a module has been imported
compiler      builds a library that must fit an installed package
aten          runs PyTorch's own ops with their CPU kernels
nvrtc         keeps the PTX of what PyTorch compiles with NVRTC
profiler      refuses PyTorch's profiler
autotune      Triton's autotuners, without a clock
inductor      the same for the tuning in torch.compile
timing        Triton's benchmarks, which an emulated GPU cannot serve
cute_runtime  leads CuTe DSL's calls to the stand-in
cute_ptx      keeps the PTX of what CuTe DSL compiles

This is imported before pytest starts, which warns of that unless it finds PYTEST_DONT_REWRITE.
"""

import functools
import importlib

from kernvet_device.imports import after_import

# When a module on the left has been imported, each of ours on the right is installed.
_ADAPTERS = {
    "torch": ["aten", "profiler", "nvrtc"],
    "triton": ["autotune", "timing"],
    "torch._inductor.runtime.benchmarking": ["inductor"],
    "cutlass._mlir._mlir_libs": ["cute_runtime"],
    "cutlass.base_dsl.dsl": ["cute_ptx"],
}


def _install(adapter: str) -> None:
    importlib.import_module(f"{__name__}.{adapter}").install()


def start() -> None:
    for module, adapters in _ADAPTERS.items():
        for adapter in adapters:
            after_import(module, functools.partial(_install, adapter))
