"""Flash attention's forward pass, with grouped heads. From the repository's root, with no GPU:

kernvet check --backend examples/triton_attention.py:attention --device emulated
"""

import torch
import triton
import triton.language as tl

import kernvet

TILE = tl.constexpr(64)  # queries, and keys
LOG2_E = tl.constexpr(1.4426950408889634)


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
    # Only a grid's first axis may pass 65,535, and offsets may pass 2^31.
    tiles = tl.cdiv(queries, TILE)
    head, tile = (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles
    rows = tile * TILE + tl.arange(0, TILE)
    across = tl.arange(0, width)[None, :]
    of_rows = (head * queries + rows[:, None]) * width + across
    own = tl.load(q + of_rows, rows[:, None] < queries, 0.0)
    largest = tl.full((TILE,), -float("inf"), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    sums = tl.zeros((TILE, width), tl.float32)
    end = tl.minimum(keys, (tile + 1) * TILE + keys - queries) if causal else keys
    for first in range(0, end, TILE):
        columns = first + tl.arange(0, TILE)
        of_columns = (head // group * keys + columns[:, None]) * width + across
        scores = tl.dot(own, tl.load(k + of_columns, columns[:, None] < keys, 0.0).T)
        seen = columns[None, :] < keys
        if causal:
            seen &= columns[None, :] <= rows[:, None] + keys - queries
        scores = tl.where(seen, scores * (scale * LOG2_E), -float("inf"))
        raised = tl.maximum(largest, tl.max(scores, 1))
        base = tl.where(raised == -float("inf"), 0.0, raised)  # a row may have seen no key yet
        weights, fading = tl.exp2(scores - base[:, None]), tl.exp2(largest - base)
        values = tl.load(v + of_columns, columns[:, None] < keys, 0.0)
        sums = tl.dot(weights.to(values.dtype), values, sums * fading[:, None])
        largest, total = raised, total * fading + tl.sum(weights, 1)
    result = sums / tl.where(total == 0, 1.0, total)[:, None]
    tl.store(out + of_rows, result, rows[:, None] < queries)


@kernvet.declare(backward=False, dtypes=["bf16", "f16"], head_dims=[32, 64, 128], strides=False)
def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, scale: float
) -> torch.Tensor:
    if v.shape[-1] != q.shape[-1]:
        raise kernvet.Unsupported("v has another head size than q")
    batch, heads, queries, width = q.shape
    out = torch.empty_like(q)
    attend[triton.cdiv(queries, TILE.value) * batch * heads,](
        q, k, v, out, queries, k.shape[2], heads // k.shape[1], scale, width, causal
    )
    return out
