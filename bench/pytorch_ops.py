"""The ops that PyTorch has no single function for, as people write them in eager mode."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional


def rope_tables(tokens: int, width: int) -> tuple[Tensor, Tensor]:
    angles = torch.outer(torch.arange(tokens), 1e4 ** -torch.linspace(0, 1, width // 2))
    return angles.cos(), angles.sin()


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat((a * cos - b * sin, a * sin + b * cos), -1)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu2": lambda gate: functional.relu(gate).square(),
}


def swiglu(gate: Tensor, up: Tensor, activation: str = "silu") -> Tensor:
    return ACTIVATIONS[activation](gate) * up


def quantize(x: Tensor) -> Tensor:
    return (x / (x.abs().amax() / 448)).to(torch.float8_e4m3fn)


def layer_weights(
    embedding: int, heads: int, kv_heads: int, width: int, hidden: int, dtype: torch.dtype
) -> dict[str, Tensor]:
    shapes = {
        "ln1_gamma": (embedding,),
        "wq": (heads * width, embedding),
        "wk": (kv_heads * width, embedding),
        "wv": (kv_heads * width, embedding),
        "wo": (embedding, heads * width),
        "ln2_gamma": (embedding,),
        "w1": (2 * hidden, embedding),
        "w2": (embedding, hidden),
    }
    return {
        name: (torch.randn(shape, dtype=dtype) * shape[-1] ** -0.5).requires_grad_()
        for name, shape in shapes.items()
    }


def layer(x: Tensor, w: Mapping[str, Tensor], cos: Tensor, sin: Tensor) -> Tensor:
    normed = functional.rms_norm(x, x.shape[-1:], w["ln1_gamma"], 1e-6)
    q, k, v = (
        functional.linear(normed, w[name]).unflatten(-1, (-1, 2 * cos.shape[-1])).transpose(1, 2)
        for name in ("wq", "wk", "wv")
    )
    mixed = functional.scaled_dot_product_attention(
        rope(q, cos, sin), rope(k, cos, sin), v, is_causal=True, enable_gqa=True
    )
    residual = x + functional.linear(mixed.transpose(1, 2).flatten(2), w["wo"])
    normed = functional.rms_norm(residual, x.shape[-1:], w["ln2_gamma"], 1e-6)
    gate, up = functional.linear(normed, w["w1"]).chunk(2, -1)
    return residual + functional.linear(swiglu(gate, up), w["w2"])
