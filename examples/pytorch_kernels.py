"""Checks PyTorch's CPU kernels, with no tolerance given: python examples/pytorch_kernels.py

One of them alone: kernvet check attention --backend examples/pytorch_kernels.py:flash_attention
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kernvet

TOP_LEFT = {"align": "top_left"}  # what is_causal means


def _attend(backend: Any, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)


@kernvet.declare(fixed=TOP_LEFT)
def math_attention(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, dropout_p: float
) -> Tensor:
    return _attend(SDPBackend.MATH, q, k, v, is_causal=causal, scale=scale, dropout_p=dropout_p)


@kernvet.declare(
    fixed=TOP_LEFT,
    head_dims=[8, 40, 64, 128],
    sizes={name: range(1, 1 << 20) for name in ("B", "Sq", "Sk")},
)
def flash_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    """On the CPU it has no dropout, needs D = Dv, and takes no empty tensor."""
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
    return _attend(SDPBackend.FLASH_ATTENTION, q, k, v, is_causal=causal)


def rms_norm(x: Tensor, gamma: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, gamma.shape, gamma, eps)


def layer_norm(x: Tensor, gamma: Tensor | None, beta: Tensor | None, eps: float) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], gamma, beta, eps)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(x, weight, bias)


def main() -> None:
    print(f"PyTorch {torch.__version__}")
    print(kernvet.check("attention", math_attention, seed=1, cases=100))
    print(kernvet.check("attention", flash_attention, seed=1, dtypes=["f32"]))
    print(kernvet.check("attention", flash_attention, seed=1, dtypes=["bf16"], backward=False))
    print(kernvet.check("rmsnorm", rms_norm, seed=1))
    print(kernvet.check("layernorm", layer_norm, seed=1, dtypes=["f32"]))
    print(kernvet.check("linear", linear, seed=1))
    print("\nThis one is expected to fail; see docs/reference/faults.md.")
    print(kernvet.check("attention", flash_attention, seed=1, dtypes=["bf16"]))


if __name__ == "__main__":
    main()
