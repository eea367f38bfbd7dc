"""A product and flash attention with tensor descriptors. On an H100, Triton makes them into TMA
copies, mbarriers and wgmma. From the repository's root, with no GPU:

kernvet check --backend examples/triton_hopper.py:linear --device emulated:sm_90
kernvet check --backend examples/triton_hopper.py:attention --device emulated:sm_90
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import kernvet

TILE = tl.constexpr(64)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit(do_not_specialize=["depth"])  # type: ignore[untyped-decorator]
def multiply(
    x: tl.tensor_descriptor,  # [m, depth]
    weight: tl.tensor_descriptor,  # [n, depth]
    out: tl.tensor_descriptor,  # [m, n]
    depth: tl.tensor,
) -> None:
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    sums = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, depth, TILE):
        sums = tl.dot(x.load([row, first]), weight.load([column, first]).T, sums)
    out.store([row, column], sums.to(out.dtype))


# A tensor map's rows must be multiples of 16 bytes.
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
        matrices = (x.view(m, k), weight, out.view(m, n))
        tiled = (TensorDescriptor.from_tensor(each, [TILE.value] * 2) for each in matrices)
        multiply[triton.cdiv(m, TILE.value), triton.cdiv(n, TILE.value)](*tiled, k)
    return out


@triton.jit  # type: ignore[untyped-decorator]
def rows_of_head(
    tensor: tl.tensor, head: tl.tensor, rows: tl.tensor, width: tl.constexpr
) -> tl.tensor_descriptor:
    """Made on the device. Rows past the head's last read as zeros, and are not written."""
    return tl.make_tensor_descriptor(
        tensor + head * rows * width, [rows, width], [width, 1], [TILE, width]
    )


@triton.jit(do_not_specialize=["queries", "keys", "group"])  # type: ignore[untyped-decorator]
def attend(
    q: tl.tensor,  # [heads, queries, width], as is out
    k: tl.tensor,  # [heads / group, keys, width], as is v
    v: tl.tensor,
    out: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    group: tl.tensor,
    scale: tl.tensor,
    width: tl.constexpr,
    causal: tl.constexpr,
) -> None:
    tiles = tl.cdiv(queries, TILE)
    head, first_row = (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles * TILE
    own = rows_of_head(q, head, queries, width).load([first_row, 0])
    k_rows = rows_of_head(k, head // group, keys, width)
    v_rows = rows_of_head(v, head // group, keys, width)
    last_seen = first_row + tl.arange(0, TILE)[:, None] + keys - queries if causal else keys
    largest = tl.full((TILE,), -float("inf"), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    sums = tl.zeros((TILE, width), tl.float32)
    for first in range(0, keys, TILE):
        seen = first + tl.arange(0, TILE)[None, :] <= tl.minimum(last_seen, keys - 1)
        scores = tl.dot(own, k_rows.load([first, 0]).T)
        scores = tl.where(seen, scores * (scale * LOG2_E), -float("inf"))
        raised = tl.maximum(largest, tl.max(scores, 1))
        base = tl.where(raised == -float("inf"), 0.0, raised)  # a row may have seen no key yet
        weights, fading = tl.exp2(scores - base[:, None]), tl.exp2(largest - base)
        sums = tl.dot(weights.to(own.dtype), v_rows.load([first, 0]), sums * fading[:, None])
        largest, total = raised, total * fading + tl.sum(weights, 1)
    result = sums / tl.where(total == 0, 1.0, total)[:, None]
    rows_of_head(out, head, queries, width).store([first_row, 0], result.to(own.dtype))


@kernvet.declare(backward=False, dtypes=["bf16", "f16"], head_dims=[32, 64, 128], strides=False)
def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, scale: float
) -> torch.Tensor:
    if v.shape[-1] != q.shape[-1]:
        raise kernvet.Unsupported("v has another head size than q")
    triton.set_allocator(lambda size, *_: q.new_empty(size, dtype=torch.int8))
    batch, heads, queries, width = q.shape
    out = torch.empty_like(q)
    attend[triton.cdiv(queries, TILE.value) * batch * heads,](
        q, k, v, out, queries, k.shape[2], heads // k.shape[1], scale, width, causal
    )
    return out
