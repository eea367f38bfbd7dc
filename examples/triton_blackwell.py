"""A warp-specialized product, and one with block scales. Triton compiles them to tcgen05 for a
B200, and to mma.sync for an RTX 5090. From the repository's root, with no GPU:

kernvet check --backend examples/triton_blackwell.py:linear --device emulated:sm_100
kernvet check scaled_matmul --backend examples/triton_blackwell.py:mxfp4 --device emulated:sm_120
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import kernvet

TILE, DEPTH = tl.constexpr(128), tl.constexpr(64)
BLOCKS = 3  # each takes tile after tile


@triton.jit(do_not_specialize=["m", "n", "k"])  # type: ignore[untyped-decorator]
def multiply(
    x: tl.tensor_descriptor,  # [m, k]
    weight: tl.tensor_descriptor,  # [n, k]
    out: tl.tensor_descriptor,  # [m, n]
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
) -> None:
    across = tl.cdiv(n, TILE)
    tiles = tl.cdiv(m, TILE) * across
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), warp_specialize=True):
        row, column = tile // across * TILE, tile % across * TILE
        sums = tl.zeros((TILE, TILE), tl.float32)
        for first in range(0, k, DEPTH):
            sums = tl.dot(x.load([row, first]), weight.load([column, first]).T, sums)
        out.store([row, column], sums.to(out.dtype))


@kernvet.declare(
    backward=False,
    dtypes=["bf16", "f16"],
    strides=False,
    sizes={"K": range(8, 4097, 8), "N": range(8, 4097, 8)},
)
def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    (n, k), m = weight.shape, x.shape[:-1].numel()
    out = x.new_empty(*x.shape[:-1], n)
    if m > 0:
        operands = (
            TensorDescriptor.from_tensor(each, [TILE.value, DEPTH.value])
            for each in (x.view(m, k), weight)
        )
        tiled = TensorDescriptor.from_tensor(out.view(m, n), [TILE.value] * 2)
        multiply[BLOCKS,](*operands, tiled, m, n, k, num_stages=2)
    return out


@triton.jit  # type: ignore[untyped-decorator]
def tile_of(
    matrix: tl.tensor,
    rows: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    step: tl.tensor,
    width: tl.constexpr,
) -> tl.tensor:
    columns = step * width + tl.arange(0, width)[None, :]
    inside = (rows[:, None] < m) & (columns < n)
    return tl.load(matrix + rows[:, None].to(tl.int64) * n + columns, inside, 0)


@triton.jit(do_not_specialize=["m", "n", "k"])  # type: ignore[untyped-decorator]
def multiply_scaled(
    a: tl.tensor,  # [m, k / 2]
    b: tl.tensor,  # [n, k / 2]
    a_scale: tl.tensor,  # [m, k / 32]
    b_scale: tl.tensor,  # [n, k / 32]
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
) -> None:
    across = tl.cdiv(n, TILE)
    rows = tl.program_id(0) // across * TILE + tl.arange(0, TILE)
    columns = tl.program_id(0) % across * TILE + tl.arange(0, TILE)
    sums = tl.zeros((TILE, TILE), tl.float32)
    for step in range(tl.cdiv(k, TILE)):
        sums = tl.dot_scaled(
            tile_of(a, rows, m, k // 2, step, TILE // 2),
            tile_of(a_scale, rows, m, k // 32, step, TILE // 32),
            "e2m1",
            tile_of(b, columns, n, k // 2, step, TILE // 2).T,
            tile_of(b_scale, columns, n, k // 32, step, TILE // 32),
            "e2m1",
            sums,
        )
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(out + rows[:, None].to(tl.int64) * n + columns[None, :], sums, inside)


@kernvet.declare(
    dtypes=["e2m1"],
    fixed={"a_format": "e2m1", "b_format": "e2m1", "scale_rule": "mx"},
    strides=False,
    sizes={"K": range(32, 4097, 32)},
)
def mxfp4(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor
) -> torch.Tensor:
    m, n, k = len(a), len(b), 2 * a.shape[1]
    out = a_scale.new_empty(m, n)
    exponents = (each.to(torch.float8_e8m0fnu).view(torch.uint8) for each in (a_scale, b_scale))
    multiply_scaled[triton.cdiv(m, TILE.value) * triton.cdiv(n, TILE.value),](
        a, b, *exponents, out, m, n, k
    )
    return out
