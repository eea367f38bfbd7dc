"""torch.compile's own tuning, without a clock.

Inductor times the candidates for a kernel, and whether padding a product pays. Here each candidate
runs once, so that its faults are found, and all take the same time, so that the first one wins.
"""

from collections.abc import Callable
from typing import Any

from torch._inductor.runtime.benchmarking import benchmarker


def _call_once(candidate: Callable[[], object], *_: Any, **__: Any) -> float:
    candidate()
    return 1.0


def install() -> None:
    benchmarker.benchmark_gpu = benchmarker.benchmark_gpu_with_cuda_graph = _call_once
