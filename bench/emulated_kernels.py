"""The kernels that emulated_speed.py times. Each entry of KERNELS makes the inputs, and returns a
function that launches the kernel and returns its result."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl

EXAMPLES = Path(__file__).parents[1] / "examples"
Launch = Callable[[], torch.Tensor]


def example(file: str, name: str) -> Any:
    return runpy.run_path(str(EXAMPLES / file))[name]


@triton.jit  # type: ignore[untyped-decorator]
def multiply(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, size: tl.tensor, tile: tl.constexpr
) -> None:
    rows = (tl.program_id(0) * tile + tl.arange(0, tile))[:, None]
    columns = (tl.program_id(1) * tile + tl.arange(0, tile))[None, :]
    sums = tl.zeros((tile, tile), tl.float32)
    for first in range(0, size, 32):
        depths = first + tl.arange(0, 32)
        left = tl.load(a + rows * size + depths[None, :])
        right = tl.load(b + columns * size + depths[:, None])
        sums = tl.dot(left, right, sums, input_precision="ieee")
    tl.store(out + rows * size + columns, sums)


@triton.jit  # type: ignore[untyped-decorator]
def attend_backward(
    q: tl.tensor,  # [heads, length, 64], as are k, v, d_out and each of the three gradients
    k: tl.tensor,
    v: tl.tensor,
    d_out: tl.tensor,
    statistics: tl.tensor,  # [2, heads, length]: each row's log2 of its sum, and its out · d_out
    gradients: tl.tensor,
    length: tl.tensor,
) -> None:
    head, all_rows = tl.program_id(1) * length, tl.num_programs(1) * length
    across = tl.arange(0, 64)[None, :]
    of_keys = (head + tl.program_id(0) * 64 + tl.arange(0, 64))[:, None] * 64 + across
    keys, values = tl.load(k + of_keys), tl.load(v + of_keys)
    d_k, d_v = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float32)
    for first in range(0, length, 64):
        rows = head + first + tl.arange(0, 64)
        of_rows = rows[:, None] * 64 + across
        queries, upstream = tl.load(q + of_rows), tl.load(d_out + of_rows)
        weights = tl.exp2(tl.dot(keys, queries.T) * 0.18 - tl.load(statistics + rows)[None, :])
        d_v = tl.dot(weights.to(tl.float16), upstream, d_v)
        d_weights = tl.dot(values, upstream.T) - tl.load(statistics + all_rows + rows)[None, :]
        d_scores = (weights * d_weights * 0.125).to(tl.float16)
        d_k = tl.dot(d_scores, queries, d_k)
        tl.atomic_add(gradients + of_rows, tl.dot(d_scores.T, keys), sem="relaxed")
    tl.store(gradients + all_rows * 64 + of_keys, d_k)
    tl.store(gradients + all_rows * 128 + of_keys, d_v)


@triton.jit  # type: ignore[untyped-decorator]
def softmax_row(x: tl.tensor, out: tl.tensor, width: tl.constexpr) -> None:
    offsets = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(x + offsets)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + offsets, powers / tl.sum(powers))


@triton.jit  # type: ignore[untyped-decorator]
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, count: tl.tensor) -> None:
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    inside = offsets < count
    tl.store(out + offsets, tl.load(x + offsets, inside) + tl.load(y + offsets, inside), inside)


def launching(kernel: Any, grid: tuple[int, ...], out: torch.Tensor, *arguments: Any) -> Launch:
    def launch() -> torch.Tensor:
        kernel[grid](*arguments)
        return out

    return launch


def matmul(dtype: torch.dtype, size: int, tile: int) -> Launch:
    (a, b), out = torch.randn(2, size, size).to(dtype), torch.empty(size, size)
    return launching(multiply, (size // tile,) * 2, out, a, b, out, size, tile)


def hopper_matmul() -> Launch:
    linear, (x, weight) = example("triton_hopper.py", "linear"), torch.randn(2, 512, 512).half()
    return lambda: linear(x, weight)


def attention() -> Launch:
    attend = example("triton_attention.py", "attention")
    q, k, v = torch.randn(3, 1, 4, 512, 64).half()
    return lambda: attend(q, k, v, False, 0.125)


def attention_backward() -> Launch:
    tensors, gradients = torch.randn(4, 4, 256, 64).half(), torch.zeros(3, 4, 256, 64)
    statistics = torch.rand(2, 4, 256) + torch.tensor([8.0, 0.0])[:, None, None]
    return launching(attend_backward, (4, 4), gradients[1:], *tensors, statistics, gradients, 256)


def rmsnorm() -> Launch:
    normalize, x = example("triton_rmsnorm.py", "rmsnorm"), torch.randn(1025, 4096).bfloat16()
    return lambda: normalize(x[1:], x[0], 1e-6)


def softmax() -> Launch:
    x, out = torch.randn(2048, 1024), torch.empty(2048, 1024)
    return launching(softmax_row, (2048,), out, x, out, 1024)


def elementwise(count: int, launches: int = 1) -> Launch:
    x, y, out = torch.randn(count), torch.randn(count), torch.empty(count)
    launch = launching(add, (triton.cdiv(count, 1024),), out, x, y, out, count)
    return lambda: [launch() for _ in range(launches)][-1]


# Each with its emulated GPU.
KERNELS: dict[str, tuple[str, Callable[[], Launch]]] = {
    "matmul bf16": ("sm_80", lambda: matmul(torch.bfloat16, 512, 128)),
    "matmul FP8": ("sm_89", lambda: matmul(torch.float8_e4m3fn, 512, 128)),
    "matmul f32": ("sm_80", lambda: matmul(torch.float32, 384, 64)),
    "attention": ("sm_80", attention),
    "attention backward": ("sm_80", attention_backward),
    "RMSNorm": ("sm_80", rmsnorm),
    "softmax": ("sm_80", softmax),
    "elementwise": ("sm_80", lambda: elementwise(1 << 22)),
    "large matmul": ("sm_80", lambda: matmul(torch.bfloat16, 1024, 128)),
    "Hopper matmul": ("sm_90", hopper_matmul),
    "tiny launches": ("sm_80", lambda: elementwise(64, launches=10_000)),
}
