"""Triton's benchmarks. An emulated GPU has no speed to measure, and would take hours over them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import triton.testing

from kernvet_device import ledger, library


def _call_once(
    fn: Callable[[], object], *_: Any, quantiles: Sequence[float] | None = None, **options: Any
) -> Any:
    """Stands for do_bench. The function still runs, so that its faults are found."""
    library.record(
        ledger.TIMING, "it timed work on the GPU, and an emulated GPU's times mean nothing"
    )
    start = time.perf_counter()
    fn()
    milliseconds = 1000 * (time.perf_counter() - start)
    if quantiles is not None and len(quantiles) > 1:
        return [milliseconds for _ in quantiles]
    return [milliseconds] if options.get("return_mode") == "all" else milliseconds


def _leave_out(report: Any, *_: Any, **__: Any) -> None:
    library.record(ledger.TIMING, f"the benchmark {report.fn.__name__} was left out")


def install() -> None:
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _call_once
    triton.testing.Mark.run = _leave_out
