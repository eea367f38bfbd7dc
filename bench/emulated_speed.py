"""How fast the emulated GPU runs, with every check on. It says nothing about a real GPU.

PYTHONPATH=build/python .venv/bin/python bench/emulated_speed.py
"""

import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import torch

import kernvet

EXAMPLES = Path(__file__).parents[1] / "examples"
SIZE, REPEATS = 1024, 7


def matmul_gflops() -> list[float]:
    """Of the example's first configuration, on one core."""
    linear = runpy.run_path(str(EXAMPLES / "triton_matmul.py"))["linear"]
    x, weight = torch.randn(2, SIZE, SIZE).bfloat16()
    rates = []
    with kernvet.emulate("sm_80"):
        linear(x, weight)  # compiles
        for _ in range(REPEATS):
            start = time.perf_counter()
            linear(x, weight)
            rates.append(2 * SIZE**3 / (time.perf_counter() - start) / 1e9)
    return rates


def rmsnorm_check_seconds() -> float:
    """In a new process on all cores, with nothing in Triton's cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "TRITON_CACHE_DIR": cache}
        del environment["OMP_NUM_THREADS"]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, EXAMPLES / "triton_rmsnorm.py"], env=environment, check=True
        )
        return time.perf_counter() - start


if __name__ == "__main__":
    rates = matmul_gflops()
    print(
        f"bf16 matmul of size {SIZE}: {statistics.median(rates):.2f} GFLOP/s on one core "
        f"({min(rates):.2f} to {max(rates):.2f})",
        flush=True,
    )
    print(f"a default check of a Triton RMSNorm: {rmsnorm_check_seconds():.0f} s, with compiling")
