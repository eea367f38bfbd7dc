"""FlashAttention-4, unmodified, as kernvet's `attention`. After `pip install --pre flash-attn-4`:

kernvet check --backend examples/flash_attention_4.py:attention --device emulated:sm_100

It compiles its kernels for each type, head size, mask and ratio of heads, in about 20 s each.
"""

import torch
from flash_attn.cute import flash_attn_func

import kernvet


@kernvet.declare(fixed={"layout": "bshd"}, dtypes=["bf16"], head_dims=[128], strides=False)
def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    scale: float | None = None,
) -> torch.Tensor:
    if scale is not None and scale <= 0:
        raise kernvet.Unsupported("FlashAttention gives NaN unless the scale is positive")
    out: torch.Tensor = flash_attn_func(q, k, v, softmax_scale=scale, causal=causal)[0]
    return out
