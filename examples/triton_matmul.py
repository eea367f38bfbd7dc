"""A tiled, autotuned product on tensor cores. From the repository's root, with no GPU:

kernvet check --backend examples/triton_matmul.py:linear --device emulated
"""

import torch
import triton
import triton.language as tl

import kernvet

CONFIGS = [
    triton.Config({"tile_m": 128, "tile_n": 128, "tile_k": 32}, num_warps=4, num_stages=3),
    triton.Config({"tile_m": 32, "tile_n": 64, "tile_k": 64}, num_warps=2, num_stages=2),
]


@triton.autotune(CONFIGS, key=["m", "n", "k"])  # type: ignore[untyped-decorator]
@triton.jit(do_not_specialize=["m"])  # type: ignore[untyped-decorator]
def multiply(
    x: tl.tensor,  # [m, k]
    weight: tl.tensor,  # [n, k]
    out: tl.tensor,  # [m, n]
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    rows = (tl.program_id(0).to(tl.int64) * tile_m + tl.arange(0, tile_m))[:, None]
    columns = (tl.program_id(1).to(tl.int64) * tile_n + tl.arange(0, tile_n))[None, :]
    sums = tl.zeros((tile_m, tile_n), tl.float32)
    for first in range(0, k, tile_k):
        depths = first + tl.arange(0, tile_k)
        a = tl.load(x + rows * k + depths[None, :], (rows < m) & (depths[None, :] < k), 0.0)
        b = tl.load(
            weight + columns * k + depths[:, None], (columns < n) & (depths[:, None] < k), 0.0
        )
        sums = tl.dot(a, b, sums)
    tl.store(out + rows * n + columns, sums, (rows < m) & (columns < n))


@kernvet.declare(backward=False, dtypes=["bf16", "f16"], strides=False)
def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    (n, k), m = weight.shape, x.shape[:-1].numel()
    out = x.new_empty(*x.shape[:-1], n)

    def grid(tiles: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(m, tiles["tile_m"]), triton.cdiv(n, tiles["tile_n"])

    multiply[grid](x, weight, out, m, n, k)
    return out
